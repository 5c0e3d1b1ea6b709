import type { ChurnMap } from '../../base/churn-map.js';
import type { Grant } from '../store.js';
import { Hold, type HoldParts, type HoldQueue } from './hold.js';
import { LocalClaim } from './local-claim.js';
import type { Terms } from './options.js';
import type { Place, Waiter } from './waiter.js';

/** How many readers or semaphore callers of one process ask the store at once. */
const MAX_CLAIMS = 16;

const fits = (claim: Pick<LocalClaim, 'permits' | 'leaseMs'>, terms: Terms): boolean =>
  claim.permits === terms.permits && claim.leaseMs === terms.leaseMs;

/**
 * This process's queue for one key. Its claims in the store belong to no particular waiter: a grant goes to whoever
 * is first. So the order is exact, and when a waiter gives up, the next one inherits its place in the store.
 */
export class LocalQueue implements HoldQueue {
  readonly key: string;
  /** How many wait. */
  size = 0;
  readonly #storeKey: string;
  readonly #parts: HoldParts;
  readonly #queues: ChurnMap<LocalQueue>;
  #first: Place | undefined;
  #last: Place | undefined;
  #claims: LocalClaim[] = [];
  #tries = 0;
  #holders = 0;
  #exclusiveHolders = 0;

  /** The queue stays in `queues` for as long as it is in use. */
  constructor(key: string, storeKey: string, parts: HoldParts, queues: ChurnMap<LocalQueue>) {
    this.key = key;
    this.#storeKey = storeKey;
    this.#parts = parts;
    this.#queues = queues;
    queues.set(key, this);
  }

  get isBlocked(): boolean {
    return this.#claims[0]?.refused === true;
  }

  get failure(): Error | undefined {
    return this.#claims[0]?.failure;
  }

  /** Waiters that the store does not know of. */
  get unseen(): number {
    return this.size - this.#claims.length;
  }

  join(waiter: Waiter): void {
    waiter.contended ||= this.#excludes(waiter.terms);
    const place: Place = { waiter, queue: this, previous: this.#last, next: undefined };
    if (this.#last) this.#last.next = place;
    else this.#first = place;
    this.#last = place;
    this.size++;
    waiter.places.push(place);
    this.advance();
  }

  /** Asks once, unless it is clear that the lock is taken. */
  try(waiter: Waiter): void {
    if (this.#excludes(waiter.terms)) {
      waiter.contended = true;
      waiter.finish(undefined);
      return;
    }
    this.#askOnce(waiter, (claim) => claim.run(this.#parts));
  }

  /** Takes the place of the detached claim that has this token. The waiters are behind it already. */
  resume(waiter: Waiter, token: string): void {
    this.#askOnce(waiter, async (claim) => {
      claim.askedAt = this.#parts.clock.now();
      return this.#parts.store.transfer?.(new LocalClaim(this.#storeKey, claim, false, token), claim);
    });
  }

  #askOnce(waiter: Waiter, ask: (claim: LocalClaim) => Promise<Grant | undefined>): void {
    const claim = new LocalClaim(this.#storeKey, waiter.terms, false);
    const end = (): void => {
      this.#tries--;
      this.advance();
    };
    this.#tries++;
    this.#parts.claims.add();
    ask(claim).then(
      (grant) => {
        if (!grant) {
          this.#parts.claims.forget();
          waiter.contended = true;
          waiter.finish(undefined);
        } else if (waiter.settled) this.#withdraw(claim);
        else this.#admit(waiter, claim, grant);
        end();
      },
      (error) => {
        waiter.fail(error);
        this.#withdraw(claim);
        end();
      },
    );
  }

  leave({ previous, next }: Place): void {
    if (previous) previous.next = next;
    else this.#first = next;
    if (next) next.previous = previous;
    else this.#last = previous;
    this.size--;
  }

  onHolderLeft(permits: number, staysAsReader: boolean): void {
    if (permits === 1) this.#exclusiveHolders--;
    if (!staysAsReader) this.#holders--;
    this.advance();
  }

  /** Fails every waiter. From the back, so that no new claim is made for one that is about to fail. */
  failAll(error: unknown): void {
    while (this.#last) this.#last.waiter.fail(error);
  }

  /** Keeps one claim for each waiter at the front who could hold the lock together with the first. */
  advance(): void {
    const terms = this.#first?.waiter.terms;
    const claims = this.#claims;
    let wanted = 0;
    if (terms) {
      const most = Math.min(terms.permits, MAX_CLAIMS);
      for (let at = this.#first; at && wanted < most && fits(at.waiter.terms, terms); at = at.next) wanted++;
    }
    const kept = terms && claims[0] && fits(claims[0], terms) ? wanted : 0;
    while (claims.length > kept) claims.pop()?.cancel();
    // While this process holds the lock exclusively, its next caller does not queue in the store. It asks after the
    // release, and so lands behind the other processes, which would otherwise wait for all of this queue.
    if (terms && this.#exclusiveHolders === 0) while (claims.length < wanted) this.#ask(terms);
    if (!terms && this.#holders === 0 && this.#tries === 0) this.#queues.delete(this.key);
  }

  #excludes({ permits }: Terms): boolean {
    if (permits === 1) return this.size + this.#holders + this.#tries > 0;
    return this.#exclusiveHolders > 0 || this.#holders >= permits || this.isBlocked;
  }

  #ask(terms: Terms): void {
    const claim = new LocalClaim(this.#storeKey, terms, true);
    this.#claims.push(claim);
    this.#parts.claims.add();
    claim.run(this.#parts).then(
      (grant) => {
        if (!grant || claim.cancelled) return this.#withdraw(claim);
        this.#claims.splice(this.#claims.indexOf(claim), 1);
        this.#admit((this.#first as Place).waiter, claim, grant);
      },
      (error) => {
        if (!claim.cancelled) this.failAll(error);
        this.#withdraw(claim);
      },
    );
  }

  #admit(waiter: Waiter, claim: LocalClaim, grant: Grant): void {
    this.#holders++;
    if (claim.permits === 1) this.#exclusiveHolders++;
    waiter.contended ||= claim.refused;
    waiter.finish(new Hold(this.#parts, this, claim, grant, waiter.terms));
  }

  #withdraw(claim: LocalClaim): void {
    this.#parts.claims.release(claim, claim.leaseMs);
  }
}
