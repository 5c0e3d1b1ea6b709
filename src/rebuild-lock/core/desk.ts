import { setTimeout as sleep } from 'node:timers/promises';
import { ClosedError, describe, UsageError } from '../../base/errors.js';
import { escapeKey } from '../../base/escape.js';
import { LockTimeoutError } from '../errors.js';
import type { LockStore, StoredLock } from '../store.js';
import { HeldLease } from './held-lease.js';
import type { Hold } from './hold.js';
import { Ledger } from './ledger.js';
import { Line } from './line.js';
import type { LockStats } from './monitor.js';
import type { Terms } from './options.js';
import { Waiter } from './waiter.js';

/** How long `close` waits for the store to confirm the releases. */
const CLOSE_RELEASE_MS = 2000;
/** How many open `Locks` use each store. */
const users = new WeakMap<LockStore, number>();

export const remainingMs = (terms: Terms, since: number): number =>
  Math.max(0, Math.ceil(since + terms.waitMs - performance.now()));

/** Hands out the locks of one namespace. Every kind of lock goes through here. */
export class Desk {
  readonly ledger: Ledger;
  readonly #prefix: string;
  readonly #lines = new Map<string, Line>();
  #waiting = 0;
  #running = 0;
  #closing: Promise<void> | undefined;

  constructor(store: LockStore, namespace: string) {
    this.ledger = new Ledger(store);
    this.#prefix = `${escapeKey(namespace).replaceAll(':', '%003a')}:`;
    users.set(store, (users.get(store) ?? 0) + 1);
  }

  storeKey(key: string): string {
    return this.#prefix + escapeKey(key);
  }

  /** Whether a caller of this process holds the lock, or is after it. */
  isInUse(key: string): boolean {
    return this.#lines.has(key);
  }

  /** Starts one wait for the first free lock of `keys`. A `waitMs` of 0 tries the first key only. */
  request(keys: readonly string[], terms: Terms, waitMs: number): Waiter {
    this.#checkOpen(keys[0]);
    terms.signal?.throwIfAborted();
    const waiter = new Waiter(terms, waitMs);
    if (waitMs === 0) this.#line(keys[0] as string).try(waiter);
    else for (const key of keys) this.#line(key).join(waiter);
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
          const first = key === keys[0];
          const askedAt = first ? since : performance.now();
          let waiter: Waiter | undefined;
          this.#waiting++;
          try {
            const waitMs = first ? terms.waitMs : remainingMs(terms, since);
            waiter = search ? await search(since) : this.request([key], terms, waitMs);
            hold = await waiter.result;
          } catch (error) {
            const outcome = terms.signal?.aborted && error === terms.signal.reason ? 'aborted' : 'error';
            monitor.waited(key, terms, outcome, askedAt, waiter?.contended ?? false, error);
            throw error;
          } finally {
            this.#waiting--;
          }
          const outcome = hold ? 'acquired' : terms.waitMs === 0 ? 'busy' : 'timeout';
          monitor.waited(key, terms, outcome, askedAt, waiter.contended);
          if (!hold) {
            if (!first) await lease.release();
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
    return this.ledger.monitor.stats(this.ledger.holds.size, this.#waiting);
  }

  close(graceMs: number): Promise<void> {
    this.#closing ??= this.#close(graceMs);
    return this.#closing;
  }

  async #close(graceMs: number): Promise<void> {
    const { ledger } = this;
    const { store } = ledger;
    for (const line of this.#lines.values()) line.failAll(new ClosedError('lock manager', line.key));
    await waitUntil(() => this.#running === 0, graceMs);
    for (const hold of ledger.holds) hold.lose('close() was called');
    await waitUntil(() => ledger.openClaims === 0, CLOSE_RELEASE_MS);
    ledger.closed = true;
    users.set(store, (users.get(store) as number) - 1);
    if (users.get(store) === 0) await store.close();
  }

  #checkOpen(key: string | undefined): void {
    if (this.#closing) throw new ClosedError('lock manager', key);
  }

  #checkReentry(keys: readonly string[], terms: Terms, owner: HeldLease): void {
    owner.assertHeld();
    for (const key of keys) {
      const hold: Hold | undefined = owner.find(key);
      if (hold && hold.ledger !== this.ledger) {
        throw new UsageError('INVALID_OPTION', 'Option owner is a lease from another createLocks()', { key });
      }
      if (hold && hold.permits !== 1 && hold.permits !== terms.permits) {
        const held = Number.isFinite(hold.permits) ? `one of ${describe(hold.permits)} permits` : 'a read lock';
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
