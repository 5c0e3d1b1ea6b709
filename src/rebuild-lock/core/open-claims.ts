import type { Clock } from '../../base/clock.js';
import { backoffMs } from '../../base/lease/sleeper.js';
import type { Claim, LockStore } from '../store.js';

/** Counts the claims that the store may know, from their first request on, and sees to their release. */
export class OpenClaims {
  /** How many have had no answer to their release yet. `close` waits for those. */
  size = 0;
  readonly #store: LockStore;
  readonly #clock: Clock;
  #closed = false;

  constructor(store: LockStore, clock: Clock) {
    this.#store = store;
    this.#clock = clock;
  }

  add(): void {
    this.size++;
  }

  /** For a claim of which the store has kept nothing. */
  readonly forget = (): void => {
    this.size--;
  };

  /** Resolves after the first attempt, and never rejects. */
  release(claim: Claim, leaseMs: number, onFailure?: (error: unknown) => void): Promise<void> {
    return this.#store.release(claim).then(this.forget, (error) => {
      this.forget();
      this.#retry(claim, 0, this.#clock.now() + leaseMs);
      onFailure?.(error);
    });
  }

  /** Stops repeating the releases that failed. */
  close(): void {
    this.#closed = true;
  }

  /** Without this, one failed release would block the key for a whole lease. */
  #retry(claim: Claim, attempt: number, until: number): void {
    if (this.#clock.now() > until) return;
    const again = (): void => {
      if (!this.#closed) this.#store.release(claim).catch(() => this.#retry(claim, attempt + 1, until));
    };
    setTimeout(again, Math.ceil(backoffMs(attempt, 50, 1000))).unref();
  }
}
