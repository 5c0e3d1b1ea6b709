import type { Transaction } from '../../base/ambient.js';
import { HeldLease } from './held-lease.js';
import type { Hold } from './hold.js';
import type { Waiter } from './waiter.js';

/**
 * The locks that one transaction keeps until it ends, after their callbacks have ended.
 *
 * A later call of that transaction would wait for such a lock in vain. So the lock is lent to it, and to one call at a
 * time: the transaction's parallel branches still exclude each other.
 */
export class KeptLocks {
  readonly #transaction: Transaction;
  /** Called when the first lock is kept. What it returns is called once all are released. */
  readonly #onKeeping: () => () => void;
  /** Is in every kept lock, which so outlives the leases of the callbacks. */
  #keeper: HeldLease | undefined;
  readonly #kept = new Set<Hold>();
  /** By key: the kept locks that no call is in. */
  readonly #idle = new Map<string, Hold[]>();
  /** By key: the transaction's waiters in order, some of them settled. */
  readonly #waiters = new Map<string, Waiter[]>();

  constructor(transaction: Transaction, onKeeping: () => () => void) {
    this.#transaction = transaction;
    this.#onKeeping = onKeeping;
  }

  has(hold: Hold): boolean {
    return this.#kept.has(hold);
  }

  isIdle(key: string): boolean {
    return Boolean(this.#idle.get(key)?.length);
  }

  /** Call before the lease of a callback is released. */
  keep(lease: HeldLease): void {
    const holds = lease.liveHolds().filter((hold) => !this.#kept.has(hold));
    if (holds.length === 0 || !this.#transaction.isOpen) return;
    this.#keeper ??= this.#startKeeping();
    if (!this.#keeper) return;
    for (const hold of holds) {
      this.#kept.add(hold);
      this.#keeper.add(hold);
    }
  }

  /** Settles the waiter if one of `keys` is kept and idle. Otherwise it is settled when one becomes so, if still waiting. */
  serve(waiter: Waiter, keys: readonly string[]): void {
    for (const key of keys) {
      append(this.#waiters, key, waiter);
      this.#lend(key);
    }
  }

  /** A lease of the transaction has left this hold. */
  readonly onLeft = (hold: Hold): void => {
    if (!this.#kept.has(hold) || hold.leases > 1) return;
    append(this.#idle, hold.key, hold);
    this.#lend(hold.key);
  };

  #lend(key: string): void {
    const idle = this.#idle.get(key) ?? [];
    const waiters = this.#waiters.get(key) ?? [];
    while (this.#transaction.isOpen && idle.length > 0 && waiters.length > 0) {
      const waiter = waiters.shift() as Waiter;
      if (waiter.settled) continue;
      const hold = idle[0] as Hold;
      hold.check();
      const refusal = hold.lost ?? hold.upgradeError(waiter.terms.permits);
      if (refusal) waiter.fail(refusal);
      else waiter.finish(idle.shift());
    }
  }

  /** Gives nothing in a transaction that holds no locks. */
  #startKeeping(): HeldLease | undefined {
    const keeper = new HeldLease();
    const release = async (): Promise<void> => {
      await keeper.release();
      onReleased();
      keeper.throwIfLost();
    };
    if (!this.#transaction.holdUntilEnd(release)) return undefined;
    const onReleased = this.#onKeeping();
    return keeper;
  }
}

function append<T>(lists: Map<string, T[]>, key: string, item: T): void {
  lists.get(key)?.push(item) ?? lists.set(key, [item]);
}
