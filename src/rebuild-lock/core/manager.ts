import { setTimeout as sleep } from 'node:timers/promises';
import { ambient, type Transaction } from '../../base/ambient.js';
import { ChurnMap } from '../../base/churn-map.js';
import type { Clock } from '../../base/clock.js';
import { ClosedError, UsageError } from '../../base/errors.js';
import { escapeKey, escapeNamespace, unescapeKey } from '../../base/escape.js';
import { IndexedSet } from '../../base/indexed-set.js';
import type { Log } from '../../base/logger.js';
import { Postponer } from '../../base/postponer.js';
import { currentTransaction } from '../../base/transaction.js';
import { LockTimeoutError } from '../errors.js';
import type { ListedLock, LockStore, StoredLock } from '../store.js';
import { HeldLease } from './held-lease.js';
import type { HoldParts } from './hold.js';
import { KeptLocks } from './kept-locks.js';
import { LocalQueue } from './local-queue.js';
import { type LockStats, Monitor } from './monitor.js';
import { OpenClaims } from './open-claims.js';
import type { Terms } from './options.js';
import { Waiter, type WaiterParts } from './waiter.js';

/** How long `close` waits for the store to confirm the releases. */
const CLOSE_RELEASE_MS = 2000;
/** How many open `Locks` use each store. */
const users = new WeakMap<LockStore, number>();

/** Hands out the locks of one namespace. Every kind of lock goes through here. */
export class LockManager {
  readonly store: LockStore;
  readonly clock: Clock;
  readonly monitor: Monitor;
  readonly #parts: HoldParts & WaiterParts;
  readonly #prefix: string;
  readonly #queues = new ChurnMap<LocalQueue>();
  readonly #kept = new WeakMap<Transaction, KeptLocks>();
  #running = 0;
  #closing: Promise<void> | undefined;

  constructor(store: LockStore, namespace: string, clock: Clock, log: Log) {
    if (users.get(store) === 0) {
      throw new UsageError('INVALID_OPTION', `This ${store.name} store was closed with its last locks. Make a new one`);
    }
    this.store = store;
    this.clock = clock;
    this.monitor = new Monitor(store.name, clock, log);
    this.#parts = {
      store,
      clock,
      monitor: this.monitor,
      claims: new OpenClaims(store, clock),
      postponer: new Postponer(),
      holds: new IndexedSet(),
      waiters: new IndexedSet(),
    };
    this.#prefix = `${escapeNamespace(namespace)}:`;
    users.set(store, (users.get(store) ?? 0) + 1);
  }

  storeKey(key: string): string {
    return this.#prefix + escapeKey(key);
  }

  /** Whether a caller of this process holds the lock, or waits for it. */
  isInUse(key: string): boolean {
    return this.#queues.get(key) !== undefined;
  }

  /** The locks of the transaction that the caller runs in, if it runs in one. */
  get kept(): KeptLocks | undefined {
    const transaction = currentTransaction();
    if (!transaction) return undefined;
    if (!this.#kept.has(transaction)) this.#kept.set(transaction, new KeptLocks(transaction, this.#countAsRunning));
    return this.#kept.get(transaction);
  }

  /** Waits for the first free lock of `keys`, until `waitMs` after `since`. */
  queue(keys: readonly string[], terms: Terms, since: number): Waiter {
    const waiter = this.#waiter(keys[0], terms, since + terms.waitMs);
    this.kept?.serve(waiter, keys);
    if (!waiter.settled) for (const key of keys) this.#queueOf(key).join(waiter);
    return waiter;
  }

  /** Asks once. With a `waitMs` of 0 the answer is awaited however long it takes. */
  try(key: string, terms: Terms, since: number): Waiter {
    const waiter = this.#waiter(key, terms, since + (terms.waitMs || Number.POSITIVE_INFINITY));
    this.kept?.serve(waiter, [key]);
    if (!waiter.settled) this.#queueOf(key).try(waiter);
    return waiter;
  }

  /** Asks for the place of the detached claim that has this token. */
  resume(key: string, terms: Terms, token: string): Waiter {
    this.#require('transfer', 'resume');
    const waiter = this.#waiter(key, terms, Number.POSITIVE_INFINITY);
    this.#queueOf(key).resume(waiter, token);
    return waiter;
  }

  /**
   * Acquires all of `keys`, in their order and within one deadline, or none of them. Resolves to the lease, or to
   * the key that stayed taken. `search` replaces the plain wait for a key.
   */
  async acquire(
    keys: readonly string[],
    terms: Terms,
    search?: (since: number, key: string) => Waiter | Promise<Waiter>,
  ): Promise<HeldLease | string> {
    const { monitor, clock, kept } = this;
    const lease = new HeldLease(terms.owner, kept?.onLeft);
    const since = clock.now();
    try {
      terms.owner?.checkReentry(keys, terms.permits, this.#parts);
      for (const key of keys) {
        let hold = terms.owner?.find(key);
        if (!hold) {
          const askedAt = key === keys[0] ? since : clock.now();
          let waiter: Waiter | undefined;
          try {
            if (search) waiter = await search(since, key);
            else waiter = terms.waitMs === 0 ? this.try(key, terms, since) : this.queue([key], terms, since);
            hold = await waiter.result;
          } catch (error) {
            const outcome = terms.signal?.aborted && error === terms.signal.reason ? 'aborted' : 'error';
            monitor.waited(key, terms, outcome, askedAt, waiter?.contended ?? false, error);
            throw error;
          }
          const outcome = hold ? 'acquired' : terms.waitMs === 0 ? 'busy' : 'timeout';
          if (!hold || !kept?.has(hold)) monitor.waited(key, terms, outcome, askedAt, waiter.contended);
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

  /** Runs `work` under a lease that is being acquired, and releases it, or leaves that to an enclosing transaction. */
  async run<T>(
    acquiring: Promise<HeldLease | string>,
    terms: Terms,
    work: (lease: HeldLease) => T,
  ): Promise<Awaited<T>> {
    const lease = await acquiring;
    if (typeof lease === 'string') throw new LockTimeoutError(lease, terms.waitMs);
    let result: Awaited<T>;
    const lock = { isOpen: false };
    this.#running++;
    try {
      result = await ambient.enterLock(lock, work, lease);
    } finally {
      ambient.leaveLock(lock);
      this.kept?.keep(lease);
      await lease.release();
      this.#running--;
    }
    lease.throwIfLost();
    return result;
  }

  async inspect(key: string): Promise<StoredLock> {
    this.#checkOpen(key);
    return this.#withLocalWaiters(key, await this.store.inspect(this.storeKey(key)));
  }

  async list(prefix: string, limit: number): Promise<ListedLock[]> {
    this.#checkOpen(undefined);
    const found = await this.#require('list', 'list').list(this.storeKey(prefix), limit);
    const named = found.map((lock) => {
      const key = unescapeKey(lock.key.slice(this.#prefix.length));
      return { key, ...this.#withLocalWaiters(key, lock) };
    });
    return named.sort((a, b) => (a.key < b.key ? -1 : 1));
  }

  async forceRelease(key: string): Promise<boolean> {
    this.#checkOpen(key);
    const ownHolds = this.#parts.holds.toArray().filter((hold) => hold.key === key);
    const wasHeld = await this.#require('forceRelease', 'forceRelease').forceRelease(this.storeKey(key));
    // Only now: their release would let the next waiter in, and the store would then remove that one.
    for (const hold of ownHolds) hold.lose('forceRelease() was called');
    return wasHeld;
  }

  stats(): LockStats {
    return this.monitor.stats(this.#parts.holds.size, this.#parts.waiters.size, this.#running);
  }

  close(graceMs: number): Promise<void> {
    this.#closing ??= this.#close(graceMs);
    return this.#closing;
  }

  async #close(graceMs: number): Promise<void> {
    const { store, claims, holds, waiters } = this.#parts;
    for (const queue of this.#queues.values()) queue.failAll(new ClosedError('lock manager', queue.key));
    for (const trying of waiters.toArray()) trying.fail(new ClosedError('lock manager'));
    await this.#waitUntil(() => this.#running === 0, graceMs);
    for (const hold of holds.toArray()) hold.abort('close() was called');
    await this.#waitUntil(() => claims.size === 0, CLOSE_RELEASE_MS);
    claims.close();
    users.set(store, (users.get(store) as number) - 1);
    if (users.get(store) === 0) await store.close();
  }

  #waiter(key: string | undefined, terms: Terms, deadline: number): Waiter {
    this.#checkOpen(key);
    terms.signal?.throwIfAborted();
    return new Waiter(this.#parts, terms, deadline);
  }

  /** So that `close` gives a transaction's locks the same grace as a callback's. */
  readonly #countAsRunning = (): (() => void) => {
    this.#running++;
    return () => this.#running--;
  };

  #withLocalWaiters(key: string, { holders, waiters }: StoredLock): StoredLock {
    return { holders, waiters: waiters + (this.#queues.get(key)?.unseen ?? 0) };
  }

  /** The store, if it has this optional method, which `call` needs. */
  #require(method: keyof LockStore, call: string): Required<LockStore> {
    if (this.store[method]) return this.store as Required<LockStore>;
    throw new UsageError(
      'UNSUPPORTED',
      `The ${this.store.name} store has no ${call}(). Use one that has, such as Redis`,
    );
  }

  #checkOpen(key: string | undefined): void {
    if (this.#closing) throw new ClosedError('lock manager', key);
  }

  #queueOf(key: string): LocalQueue {
    return this.#queues.get(key) ?? new LocalQueue(key, this.storeKey(key), this.#parts, this.#queues);
  }

  async #waitUntil(isDone: () => boolean, limitMs: number): Promise<void> {
    const deadline = this.clock.now() + limitMs;
    // Lets calls that were just granted or refused take their next step.
    await new Promise(setImmediate);
    while (!isDone() && this.clock.now() < deadline) await sleep(2);
  }
}
