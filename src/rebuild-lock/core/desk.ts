import { setTimeout as sleep } from 'node:timers/promises';
import { ChurnMap } from '../../base/churn-map.js';
import { ClosedError, UsageError } from '../../base/errors.js';
import { escapeKey, escapeNamespace } from '../../base/escape.js';
import { LockTimeoutError } from '../errors.js';
import type { LockStore, StoredLock } from '../store.js';
import { HeldLease } from './held-lease.js';
import { Ledger } from './ledger.js';
import { Line } from './line.js';
import type { LockStats } from './monitor.js';
import type { Terms } from './options.js';
import { Waiter } from './waiter.js';

/** How long `close` waits for the store to confirm the releases. */
const CLOSE_RELEASE_MS = 2000;
/** How many open `Locks` use each store. */
const users = new WeakMap<LockStore, number>();

/** Hands out the locks of one namespace. Every kind of lock goes through here. */
export class Desk {
  readonly ledger: Ledger;
  readonly #prefix: string;
  readonly #lines = new ChurnMap<Line>();
  #running = 0;
  #closing: Promise<void> | undefined;

  constructor(store: LockStore, namespace: string) {
    if (users.get(store) === 0) {
      throw new UsageError('INVALID_OPTION', `This ${store.name} store was closed with its last locks. Make a new one`);
    }
    this.ledger = new Ledger(store);
    this.#prefix = `${escapeNamespace(namespace)}:`;
    users.set(store, (users.get(store) ?? 0) + 1);
  }

  storeKey(key: string): string {
    return this.#prefix + escapeKey(key);
  }

  /** Whether a caller of this process holds the lock, or is after it. */
  isInUse(key: string): boolean {
    return this.#lines.get(key) !== undefined;
  }

  /** Waits for the first free lock of `keys`, until `waitMs` after `since`. */
  queue(keys: readonly string[], terms: Terms, since: number): Waiter {
    const waiter = this.#waiter(keys[0], terms, since + terms.waitMs);
    for (const key of keys) this.#line(key).join(waiter);
    return waiter;
  }

  /** Asks once. With a `waitMs` of 0 the answer is awaited however long it takes. */
  try(key: string, terms: Terms, since: number): Waiter {
    const waiter = this.#waiter(key, terms, since + (terms.waitMs || Number.POSITIVE_INFINITY));
    this.#line(key).try(waiter);
    return waiter;
  }

  /**
   * Acquires all of `keys`, in their order and within one deadline, or none of them. Resolves to the lease, or to
   * the key that stayed taken. `search` replaces the plain wait for a key.
   */
  async acquire(
    keys: readonly string[],
    terms: Terms,
    search?: (since: number) => Promise<Waiter>,
  ): Promise<HeldLease | string> {
    const { monitor } = this.ledger;
    const lease = new HeldLease(terms.owner);
    const since = performance.now();
    try {
      if (terms.owner) this.#checkReentry(keys, terms, terms.owner);
      for (const key of keys) {
        let hold = terms.owner?.find(key);
        if (!hold) {
          const askedAt = key === keys[0] ? since : performance.now();
          let waiter: Waiter | undefined;
          try {
            if (search) waiter = await search(since);
            else waiter = terms.waitMs === 0 ? this.try(key, terms, since) : this.queue([key], terms, since);
            hold = await waiter.result;
          } catch (error) {
            const outcome = terms.signal?.aborted && error === terms.signal.reason ? 'aborted' : 'error';
            monitor.waited(key, terms, outcome, askedAt, waiter?.contended ?? false, error);
            throw error;
          }
          const outcome = hold ? 'acquired' : terms.waitMs === 0 ? 'busy' : 'timeout';
          monitor.waited(key, terms, outcome, askedAt, waiter.contended);
          if (!hold) {
            await lease.release();
            return key;
          }
        }
        lease.add(hold);
      }
      this.#checkOpen(keys[0]);
      // The first lock can be lost during the wait for the last.
      lease.throwIfLost();
      return lease;
    } catch (error) {
      await lease.release();
      throw error;
    }
  }

  /** Runs `work` under a lease that is being acquired, and releases it. */
  async run<T>(
    acquiring: Promise<HeldLease | string>,
    terms: Terms,
    work: (lease: HeldLease) => T,
  ): Promise<Awaited<T>> {
    const lease = await acquiring;
    if (typeof lease === 'string') throw new LockTimeoutError(lease, terms.waitMs);
    let result: Awaited<T>;
    this.#running++;
    try {
      result = await work(lease);
    } finally {
      this.#running--;
      await lease.release();
    }
    lease.throwIfLost();
    return result;
  }

  async inspect(key: string): Promise<StoredLock> {
    this.#checkOpen(key);
    const { holders, waiters } = await this.ledger.store.inspect(this.storeKey(key));
    return { holders, waiters: waiters + (this.#lines.get(key)?.unseen ?? 0) };
  }

  stats(): LockStats {
    return this.ledger.monitor.stats(this.ledger.holds.size, this.ledger.waiters.size);
  }

  close(graceMs: number): Promise<void> {
    this.#closing ??= this.#close(graceMs);
    return this.#closing;
  }

  async #close(graceMs: number): Promise<void> {
    const { ledger } = this;
    const { store } = ledger;
    for (const line of this.#lines.values()) line.failAll(new ClosedError('lock manager', line.key));
    for (const trying of ledger.waiters.toArray()) trying.fail(new ClosedError('lock manager'));
    await waitUntil(() => this.#running === 0, graceMs);
    for (const hold of ledger.holds.toArray()) hold.lose('close() was called');
    await waitUntil(() => ledger.openClaims === 0, CLOSE_RELEASE_MS);
    ledger.closed = true;
    users.set(store, (users.get(store) as number) - 1);
    if (users.get(store) === 0) await store.close();
  }

  #waiter(key: string | undefined, terms: Terms, deadline: number): Waiter {
    this.#checkOpen(key);
    terms.signal?.throwIfAborted();
    return new Waiter(this.ledger, terms, deadline);
  }

  #checkOpen(key: string | undefined): void {
    if (this.#closing) throw new ClosedError('lock manager', key);
  }

  #checkReentry(keys: readonly string[], terms: Terms, owner: HeldLease): void {
    owner.assertHeld();
    for (const key of keys) {
      const hold = owner.find(key);
      if (hold && hold.ledger !== this.ledger) {
        throw new UsageError('INVALID_OPTION', 'Option owner is a lease from another createLocks()', { key });
      }
      if (hold && hold.permits !== 1 && hold.permits !== terms.permits) {
        const held = Number.isFinite(hold.permits) ? `one of ${hold.permits} permits` : 'a read lock';
        const message = `The owner holds ${held}, which cannot be upgraded: two that tried would wait for each other. Release it first`;
        throw new UsageError('UNSUPPORTED', message, { key });
      }
    }
  }

  #line(key: string): Line {
    return this.#lines.get(key) ?? new Line(key, this.storeKey(key), this.ledger, this.#lines);
  }
}

async function waitUntil(isDone: () => boolean, limitMs: number): Promise<void> {
  const deadline = performance.now() + limitMs;
  // Lets calls that were just granted or refused take their next step.
  await new Promise(setImmediate);
  while (!isDone() && performance.now() < deadline) await sleep(2);
}
