import { UsageError } from '../base/errors.js';
import { applyOptions, checkFunction, checkKey, label, milliseconds, refuseUnset } from '../base/options.js';
import { Desk } from './core/desk.js';
import type { Lease } from './core/held-lease.js';
import type { LockEvents, LockStats } from './core/monitor.js';
import {
  checkStore,
  DEFAULT_CHECKS,
  DEFAULT_TERMS,
  isStore,
  type LockOptions,
  type LocksOptions,
  lockTerms,
  type Terms,
} from './core/options.js';
import { LockTimeoutError } from './errors.js';
import { type JobOptions, type JobResult, type JobRun, type RunId, runOnce } from './kinds/job.js';
import { retryOnConflict } from './kinds/optimistic.js';
import { type SegmentOptions, withSegment } from './kinds/segments.js';
import { memoryStore } from './stores/memory/index.js';

/** One lock's name, or several to hold together. Any string is a name. */
export type LockKeys = string | readonly string[];

/** Who holds a lock. */
export interface LockHolder {
  host: string;
  pid: number;
  since: Date;
  /** How many may hold it at once: 1 for an exclusive holder, `Infinity` for a reader. */
  permits: number;
}

/** A snapshot of one lock. */
export interface LockInfo {
  holders: LockHolder[];
  /** Every waiter of this process, and those of other processes that are at the front of their local queue. */
  waiters: number;
}

/** Locks on one store, in one namespace. They fail closed: without the store's word, nobody enters. */
export interface Locks {
  readonly namespace: string;
  /**
   * Runs `work` under the lock, and releases it however `work` ends. Several keys are taken in sorted order, all or
   * none. Rejects with `work`'s own error, with `LockTimeoutError` or `StoreUnavailableError` if it never ran, or
   * with `LockLostError` if the lease ended while it ran.
   */
  withLock<T>(keys: LockKeys, work: (lease: Lease) => T, options?: LockOptions): Promise<Awaited<T>>;
  /** Waits for the lock. It is renewed until you release it, by `await using` or `lease.release()`. */
  acquire(keys: LockKeys, options?: LockOptions): Promise<Lease>;
  /** Like `acquire`, but gives `null` if the lock is taken. It waits only if this call gives `waitMs`. */
  tryAcquire(keys: LockKeys, options?: LockOptions): Promise<Lease | null>;
  /** Runs `work` under any free one of `segments` locks, which are numbered from 0 and named `key#number`. */
  withSegment<T>(
    key: string,
    segments: number,
    work: (segment: number, lease: Lease) => T,
    options?: SegmentOptions,
  ): Promise<Awaited<T>>;
  /**
   * Runs `work` unless this run of the job is under way or was completed within `retainMs`. A run that threw or
   * crashed is open to the next caller.
   */
  runOnce<T>(job: string, runId: RunId, work: (run: JobRun) => T, options?: JobOptions): Promise<JobResult<Awaited<T>>>;
  /** The same as the exported `retryOnConflict`. */
  readonly retryOnConflict: typeof retryOnConflict;
  /** Who holds the lock, and how many wait. */
  inspect(key: string): Promise<LockInfo>;
  /** Returns a function that removes the listener. A listener that throws breaks no call. */
  on<Name extends keyof LockEvents>(name: Name, listener: (event: LockEvents[Name]) => unknown): () => void;
  stats(): LockStats;
  /**
   * Rejects the waiters with `ClosedError`, and gives running callbacks `graceMs` (default 5 000) to finish. Then it
   * aborts and frees every lease, and closes what the store opened. Your own client stays open.
   */
  close(options?: { graceMs?: number | undefined }): Promise<void>;
}

const MAX_KEYS = 1000;

/** Every caller takes locks in the same order, so that no two wait for each other. */
function sortedKeys(keys: LockKeys): string[] {
  if (!Array.isArray(keys)) return [checkKey(keys, 'lock name')];
  if (keys.length === 0 || keys.length > MAX_KEYS) {
    throw new UsageError('INVALID_KEY', `A multi-lock takes 1 to ${MAX_KEYS} names, but this one has ${keys.length}`);
  }
  return Array.from(new Set(keys), (key) => checkKey(key, 'lock name')).sort();
}

/** Creates locks on `options.store`, or in this process's memory if there is none. */
export function createLocks(options?: LocksOptions): Locks {
  // A store's only visible field can be `name`, which is an option too: the locks would silently live in memory.
  if (isStore(options)) throw new UsageError('INVALID_OPTION', 'Pass the store as an option: createLocks({ store })');
  const { store, namespace, ...given } = applyOptions(
    { ...DEFAULT_TERMS, store: memoryStore(), namespace: 'default' },
    options,
    { ...DEFAULT_CHECKS, store: checkStore, namespace: label },
  );
  refuseUnset(options, 'store');
  const defaults: Terms = given;
  const tryDefaults: Terms = { ...defaults, waitMs: 0 };
  const desk = new Desk(store, namespace);

  return {
    namespace,
    withLock(keys, work, options) {
      try {
        checkFunction(work, 'callback');
        const terms = lockTerms(defaults, options, store);
        return desk.run(desk.acquire(sortedKeys(keys), terms), terms, work);
      } catch (error) {
        return Promise.reject(error);
      }
    },
    async acquire(keys, options) {
      const terms = lockTerms(defaults, options, store);
      const lease = await desk.acquire(sortedKeys(keys), terms);
      if (typeof lease === 'string') throw new LockTimeoutError(lease, terms.waitMs);
      return lease;
    },
    async tryAcquire(keys, options) {
      const lease = await desk.acquire(sortedKeys(keys), lockTerms(tryDefaults, options, store));
      return typeof lease === 'string' ? null : lease;
    },
    withSegment: (key, segments, work, options) => withSegment(desk, defaults, key, segments, work, options),
    runOnce: (job, runId, work, options) => runOnce(desk, defaults, job, runId, work, options),
    retryOnConflict,
    async inspect(key) {
      const { holders, waiters } = await desk.inspect(checkKey(key, 'lock name'));
      return { holders: holders.map((holder) => ({ ...holder, since: new Date(holder.since) })), waiters };
    },
    on: (name, listener) => desk.ledger.monitor.events.on(name, listener),
    stats: () => desk.stats(),
    close: async (options) => desk.close(applyOptions({ graceMs: 5000 }, options, { graceMs: milliseconds() }).graceMs),
  };
}
