import { hostname } from 'node:os';
import type { Clock } from '../../base/clock.js';
import { StoreUnavailableError } from '../../base/errors.js';
import { backoffMs, Sleeper } from '../../base/lease/sleeper.js';
import { newToken } from '../../base/lease/token.js';
import type { Claim, Grant, LockStore } from '../store.js';
import type { Monitor } from './monitor.js';

const HOST = hostname();
/** A grant that has used up half of its lease on the way is asked for again, this many times in a row at most. */
const MAX_LATE_GRANTS = 3;

/** A claim of this process, and the loop that asks the store until it is granted. */
export class LocalClaim implements Claim {
  readonly key: string;
  readonly token: string;
  readonly permits: number;
  readonly leaseMs: number;
  readonly waits: boolean;
  readonly host = HOST;
  readonly pid = process.pid;
  askedAt = 0;
  /** Whether the store has said that others are ahead. */
  refused = false;
  /** Why the latest request failed, if it did. */
  failure: StoreUnavailableError | undefined;
  cancelled = false;
  /** Set once the claim holds. */
  holder: { lose(reason: string, cause: Error): void; recheck(): void } | undefined;
  readonly #sleeper = new Sleeper();
  #handed: { grant: Grant; askedAt: number } | undefined;

  constructor(
    key: string,
    { permits, leaseMs }: Pick<Claim, 'permits' | 'leaseMs'>,
    waits: boolean,
    token = newToken(),
  ) {
    this.key = key;
    this.token = token;
    this.permits = permits;
    this.leaseMs = leaseMs;
    this.waits = waits;
  }

  wake(): void {
    if (this.holder) this.holder.recheck();
    else this.#sleeper.wake();
  }

  handOver(grant: Grant, askedAt: number): void {
    this.#handed = { grant, askedAt };
    this.wake();
  }

  lose(cause: Error): void {
    this.#handed = undefined;
    if (this.holder) this.holder.lose('the store dropped it', cause);
    else this.wake();
  }

  cancel(): void {
    this.cancelled = true;
    this.wake();
  }

  /**
   * Resolves to the grant, whose lease counts from `askedAt`, or to nothing if the claim is cancelled or does not wait.
   * It never settles while a request is pending, so a release cannot overtake one.
   */
  async run({
    store,
    clock,
    monitor,
  }: {
    store: LockStore;
    clock: Clock;
    monitor: Monitor;
  }): Promise<Grant | undefined> {
    for (let failures = 0, lateGrants = 0; !this.cancelled; ) {
      let sleepMs = this.leaseMs / 3;
      this.#sleeper.reset();
      this.askedAt = clock.now();
      try {
        const answer = await store.acquire(this);
        monitor.storeAnswered();
        if (answer.granted) {
          if (this.#isFresh(answer, clock.now() - this.askedAt)) return answer;
          if (++lateGrants < MAX_LATE_GRANTS) continue;
          throw new StoreUnavailableError(`The ${store.name} store takes over half of leaseMs to answer`);
        }
        this.refused = true;
        if (!this.waits) return undefined;
        this.failure = undefined;
        failures = lateGrants = 0;
        sleepMs = Math.min(sleepMs, answer.retryMs ?? sleepMs);
      } catch (error) {
        monitor.storeFailed(error);
        if (!this.waits || !(error instanceof StoreUnavailableError)) throw error;
        this.failure = error;
        sleepMs = Math.min(sleepMs, backoffMs(failures++, 20, 500));
      }
      await this.#sleeper.sleep(sleepMs);
      const handed = this.#handed;
      this.#handed = undefined;
      if (handed && this.#isFresh(handed.grant, clock.now() - handed.askedAt)) {
        this.askedAt = handed.askedAt;
        return handed.grant;
      }
    }
    return undefined;
  }

  #isFresh(grant: Grant, ageMs: number): boolean {
    return ageMs < (grant.leaseMs ?? this.leaseMs) / 2;
  }
}
