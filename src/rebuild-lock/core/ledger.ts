import { Postponer } from '../../base/postponer.js';
import { Roster } from '../../base/roster.js';
import { backoffMs } from '../lease/sleeper.js';
import type { Claim, LockStore } from '../store.js';
import type { Hold } from './hold.js';
import { Monitor } from './monitor.js';
import type { Waiter } from './waiter.js';

/** What one `Locks` has in its store: every claim from its first request until the store has let go of it. */
export class Ledger {
  readonly store: LockStore;
  readonly monitor = new Monitor();
  readonly holds = new Roster<Hold>();
  readonly waiters = new Roster<Waiter>();
  readonly postponer = new Postponer();
  /** Claims that the store may know, and whose release it has not answered yet. */
  openClaims = 0;
  closed = false;

  constructor(store: LockStore) {
    this.store = store;
  }

  /** Resolves after the first attempt, and never rejects. */
  release(claim: Claim, leaseMs: number, onFailure?: (error: unknown) => void): Promise<void> {
    return this.store.release(claim).then(this.#settled, (error) => {
      this.#settled();
      this.#retry(claim, 0, performance.now() + leaseMs);
      onFailure?.(error);
    });
  }

  readonly #settled = (): void => {
    this.openClaims--;
  };

  /** Without this, a blip at the wrong moment would block the key for a whole lease. */
  #retry(claim: Claim, attempt: number, until: number): void {
    if (performance.now() > until) return;
    const again = (): void => {
      if (!this.closed) this.store.release(claim).catch(() => this.#retry(claim, attempt + 1, until));
    };
    setTimeout(again, Math.ceil(backoffMs(attempt, 50, 1000))).unref();
  }
}
