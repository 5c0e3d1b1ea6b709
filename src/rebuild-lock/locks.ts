import { systemClock } from '../base/clock.js';
import { UsageError } from '../base/errors.js';
import { checkLogger, Log } from '../base/logger.js';
import {
  applyOptions,
  checkFunction,
  checkKey,
  label,
  milliseconds,
  refuseUnset,
  wholeNumber,
} from '../base/options.js';
import type { Lease } from './core/held-lease.js';
import { LockManager } from './core/manager.js';
import type { LockEvents, LockStats } from './core/monitor.js';
import { sortedNames } from './core/names.js';
import {
  checkStore,
  DEFAULT_CHECKS,
  DEFAULT_TERMS,
  isStore,
  type LockOptions,
  type LocksOptions,
  lockTerms,
  type ResumeOptions,
  type Terms,
} from './core/options.js';
import { LockTimeoutError } from './errors.js';
import { type JobOptions, type JobResult, type JobRun, type RunId, runOnce, type Schedule } from './kinds/job.js';
import { retryOnConflict } from './kinds/optimistic.js';
import { resume } from './kinds/resume.js';
import { type SegmentOptions, withSegment } from './kinds/segments.js';
import type { StoredLock } from './store.js';
import { defaultStore } from './stores/memory/unasked.js';

/** One lock's name, or several to hold together. Any string is a name, unless it holds the likes of `[object Object]`. */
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

/** A lock that `list` found. */
export interface HeldLock extends LockInfo {
  key: string;
}

/** Locks on one store, in one namespace. They fail closed: without the store's word, nobody enters. */
export interface Locks {
  readonly namespace: string;
  /**
   * Runs `work` under the lock, and releases it however `work` ends. Several keys are taken in sorted order, all or
   * none. Rejects with `work`'s own error, with `LockTimeoutError` or `StoreUnavailableError` if it never ran, or
   * with `LockLostError` if the lease ended while it ran. Inside `transactional`, the lock is held until that ends.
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
  /**
   * For a scheduler's callback on every node. Runs `work` unless a run is still going, or began within half of
   * `everyMs` by the store's clock. A run that threw or crashed is not repeated: the next tick is the next run.
   */
  runOnce<T>(job: string, schedule: Schedule, work: (run: JobRun) => T): Promise<JobResult<Awaited<T>>>;
  /**
   * Takes over a lock from `lease.detach()`, with its fence. Rejects with `LockLostError` if the token was resumed
   * before, has expired or is forged, and then frees nothing.
   */
  resume(token: string, options?: ResumeOptions): Promise<Lease>;
  /** The same as the exported `retryOnConflict`. */
  readonly retryOnConflict: typeof retryOnConflict;
  /** Who holds the lock, and how many wait. */
  inspect(key: string): Promise<LockInfo>;
  /** The held locks of this namespace whose names start with `prefix`, sorted. At most `limit` (default 100). */
  list(prefix?: string, options?: { limit?: number | undefined }): Promise<HeldLock[]>;
  /**
   * For an operator: takes the lock from its holders, and lets the next waiter in. Resolves to whether it was held.
   * A live holder's signal aborts at once on Redis, and otherwise at its next renewal.
   */
  forceRelease(key: string): Promise<boolean>;
  /** Returns a function that removes the listener. A listener that throws breaks no call. */
  on<Name extends keyof LockEvents>(name: Name, listener: (event: LockEvents[Name]) => unknown): () => void;
  stats(): LockStats;
  /**
   * Rejects the waiters with `ClosedError`, and gives running callbacks `graceMs` (default 5 000) to finish. Then it
   * aborts and frees every lease, and closes what the store opened. Your own client stays open.
   */
  close(options?: { graceMs?: number | undefined }): Promise<void>;
}

const LIST_CHECKS = { limit: wholeNumber(1, 10_000) };

function toInfo({ holders, waiters }: StoredLock): LockInfo {
  return {
    holders: holders.map(({ host, pid, since, permits }) => ({ host, pid, since: new Date(since), permits })),
    waiters,
  };
}

/** Creates locks on `options.store`. Without one they live in this process's memory, which a worker has to ask for. */
export function createLocks(options?: LocksOptions): Locks {
  // A store's only visible field can be `name`, which is an option too: the locks would silently live in memory.
  if (isStore(options)) throw new UsageError('INVALID_OPTION', 'Pass the store as an option: createLocks({ store })');
  const given = applyOptions<Terms & Pick<LocksOptions, 'store' | 'namespace' | 'logger'>>(
    { ...DEFAULT_TERMS },
    options,
    { ...DEFAULT_CHECKS, store: checkStore, namespace: label, logger: checkLogger },
  );
  refuseUnset(options, 'store');
  const { store: givenStore, namespace = 'default', logger, ...defaults } = given;
  const log = new Log(logger, `locks ${namespace}`, systemClock);
  const store = givenStore ?? defaultStore(log);
  const tryDefaults: Terms = { ...defaults, waitMs: 0 };
  const manager = new LockManager(store, namespace, systemClock, log);

  return {
    namespace,
    withLock(keys, work, options) {
      try {
        checkFunction(work, 'callback');
        const terms = lockTerms(defaults, options, store);
        return manager.run(manager.acquire(sortedNames(keys, log), terms), terms, work);
      } catch (error) {
        return Promise.reject(error);
      }
    },
    async acquire(keys, options) {
      const terms = lockTerms(defaults, options, store);
      const lease = await manager.acquire(sortedNames(keys, log), terms);
      if (typeof lease === 'string') throw new LockTimeoutError(lease, terms.waitMs);
      return lease;
    },
    async tryAcquire(keys, options) {
      const lease = await manager.acquire(sortedNames(keys, log), lockTerms(tryDefaults, options, store));
      return typeof lease === 'string' ? null : lease;
    },
    withSegment: (key, segments, work, options) => withSegment(manager, defaults, key, segments, work, options),
    runOnce: <T>(job: string, run: RunId | Schedule, work: (run: JobRun) => T, options?: JobOptions) =>
      runOnce(manager, defaults, job, run, work, options),
    resume: (token, options) => resume(manager, defaults, token, options),
    retryOnConflict,
    inspect: async (key) => toInfo(await manager.inspect(checkKey(key, 'lock name'))),
    async list(prefix = '', options) {
      const { limit } = applyOptions({ limit: 100 }, options, LIST_CHECKS);
      const found = await manager.list(checkKey(prefix, 'prefix'), limit);
      return found.map((lock) => ({ key: lock.key, ...toInfo(lock) }));
    },
    forceRelease: async (key) => manager.forceRelease(checkKey(key, 'lock name')),
    on: (name, listener) => manager.monitor.events.on(name, listener),
    stats: () => manager.stats(),
    close: async (options) =>
      manager.close(applyOptions({ graceMs: 5000 }, options, { graceMs: milliseconds() }).graceMs),
  };
}
