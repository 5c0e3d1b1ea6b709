import type { ChurnMap } from '../../base/churn-map.js';
import type { Grant } from '../store.js';
import { Bid } from './bid.js';
import { Hold, type Seat } from './hold.js';
import type { Ledger } from './ledger.js';
import type { Terms } from './options.js';
import type { Place, Waiter } from './waiter.js';

/** How many readers or semaphore callers of one process ask the store at once. */
const MAX_BIDS = 16;

const fits = (bid: Pick<Bid, 'permits' | 'leaseMs'>, terms: Terms): boolean =>
  bid.permits === terms.permits && bid.leaseMs === terms.leaseMs;

/**
 * This process's queue for one key. Bids belong to the line, and a grant goes to whoever is first. So the order is
 * exact, and when a waiter gives up, the next one inherits its place in the store.
 */
export class Line implements Seat {
  readonly key: string;
  /** How many wait. */
  size = 0;
  readonly #storeKey: string;
  readonly #ledger: Ledger;
  readonly #lines: ChurnMap<Line>;
  #first: Place | undefined;
  #last: Place | undefined;
  #bids: Bid[] = [];
  #tries = 0;
  #holders = 0;
  #exclusiveHolders = 0;

  /** The line stays in `lines` for as long as it is in use. */
  constructor(key: string, storeKey: string, ledger: Ledger, lines: ChurnMap<Line>) {
    this.key = key;
    this.#storeKey = storeKey;
    this.#ledger = ledger;
    this.#lines = lines;
    lines.set(key, this);
  }

  get isBlocked(): boolean {
    return this.#bids[0]?.refused === true;
  }

  get failure(): Error | undefined {
    return this.#bids[0]?.failure;
  }

  /** Waiters that the store does not know of. */
  get unseen(): number {
    return this.size - this.#bids.length;
  }

  join(waiter: Waiter): void {
    waiter.contended ||= this.#excludes(waiter.terms);
    const place: Place = { waiter, line: this, previous: this.#last, next: undefined };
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
    const bid = new Bid(this.#storeKey, waiter.terms, false);
    const end = (): void => {
      this.#tries--;
      this.advance();
    };
    this.#tries++;
    this.#ledger.openClaims++;
    bid.run(this.#ledger.store).then(
      (grant) => {
        if (!grant) {
          this.#ledger.openClaims--;
          waiter.contended = true;
          waiter.finish(undefined);
        } else if (waiter.settled) this.#withdraw(bid);
        else this.#seat(waiter, bid, grant);
        end();
      },
      (error) => {
        waiter.fail(error);
        this.#withdraw(bid);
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

  vacate(permits: number, stays: boolean): void {
    if (permits === 1) this.#exclusiveHolders--;
    if (!stays) this.#holders--;
    this.advance();
  }

  /** Fails every waiter. From the back, so that no new bid is made for one that is about to fail. */
  failAll(error: unknown): void {
    while (this.#last) this.#last.waiter.fail(error);
  }

  /** Keeps one bid for each waiter at the front who could hold the lock together with the first. */
  advance(): void {
    const terms = this.#first?.waiter.terms;
    const bids = this.#bids;
    let wanted = 0;
    if (terms) {
      const most = Math.min(terms.permits, MAX_BIDS);
      for (let at = this.#first; at && wanted < most && fits(at.waiter.terms, terms); at = at.next) wanted++;
    }
    const kept = terms && bids[0] && fits(bids[0], terms) ? wanted : 0;
    while (bids.length > kept) bids.pop()?.cancel();
    // Behind an exclusive holder of this process there is nothing to ask. Asking after it lets other processes in.
    if (terms && this.#exclusiveHolders === 0) while (bids.length < wanted) this.#bid(terms);
    if (!terms && this.#holders === 0 && this.#tries === 0) this.#lines.delete(this.key);
  }

  #excludes({ permits }: Terms): boolean {
    if (permits === 1) return this.size + this.#holders + this.#tries > 0;
    return this.#exclusiveHolders > 0 || this.#holders >= permits || this.isBlocked;
  }

  #bid(terms: Terms): void {
    const bid = new Bid(this.#storeKey, terms, true);
    this.#bids.push(bid);
    this.#ledger.openClaims++;
    bid.run(this.#ledger.store).then(
      (grant) => {
        if (!grant || bid.cancelled) return this.#withdraw(bid);
        this.#bids.splice(this.#bids.indexOf(bid), 1);
        this.#seat((this.#first as Place).waiter, bid, grant);
      },
      (error) => {
        if (!bid.cancelled) this.failAll(error);
        this.#withdraw(bid);
      },
    );
  }

  #seat(waiter: Waiter, bid: Bid, grant: Grant): void {
    this.#holders++;
    if (bid.permits === 1) this.#exclusiveHolders++;
    waiter.contended ||= bid.refused;
    waiter.finish(new Hold(this.#ledger, this, bid, grant, waiter.terms));
  }

  #withdraw(bid: Bid): void {
    this.#ledger.release(bid, bid.leaseMs);
  }
}
