import { types } from 'node:util';
import { StoreUnavailableError, UsageError } from '../../base/errors.js';
import { escapeKey } from '../../base/escape.js';
import { backoffMs } from '../../base/lease/sleeper.js';
import type { Log } from '../../base/logger.js';
import { abortSignal, applyOptions, type Checks, checkFunction, milliseconds } from '../../base/options.js';
import type { HeldLease, Lease } from '../core/held-lease.js';
import type { Hold } from '../core/hold.js';
import type { LockManager } from '../core/manager.js';
import { checkName } from '../core/names.js';
import { HOLD_CHECKS, type Terms, WAIT_CHECKS, type WaitOptions } from '../core/options.js';
import type { JobRecord } from '../store.js';

/** Options of `runOnce`. */
export interface JobOptions extends WaitOptions {
  /** How long to stand by while another node runs the job, ready to take over. Default 0. */
  waitMs?: number | undefined;
  /** How long a run is remembered. Default: a day. */
  retainMs?: number | undefined;
}

/** What the job's function is told. */
export interface JobRun {
  /** 1 for the first start of this run. */
  attempt: number;
  /** An earlier attempt threw or crashed, and may have done part of the work. */
  takeover: boolean;
  lease: Lease;
  /** The lease's signal. */
  signal: AbortSignal;
}

/** `done`: the run was completed before or, with `everyMs`, began a moment ago. `running`: another caller has it now. */
export type JobResult<T> = { ran: true; value: T } | { ran: false; reason: 'done' | 'running' };

/** Names one run of a job, alike on all nodes. A Date must be a whole second. */
export type RunId = string | number | bigint | Date;

/** In place of a run id, for a scheduler's callback that fires on every node. */
export interface Schedule extends Omit<WaitOptions, 'waitMs'> {
  /** The time from one tick to the next. If it varies, the shortest. */
  everyMs: number;
}

type JobTerms = Terms & { retainMs: number };
type ScheduleTerms = Terms & { everyMs: number };

const DAY_MS = 86_400_000;
/** About half a minute of retries. */
const MAX_FAILURES = 80;
const CHECKS: Partial<Checks<JobTerms>> = { ...WAIT_CHECKS, retainMs: milliseconds(1, 3660 * DAY_MS) };
/** Anything shorter than 100 is nearly always seconds given by mistake. */
export const checkEveryMs = milliseconds(100, 3660 * DAY_MS);
const SCHEDULE_CHECKS: Partial<Checks<ScheduleTerms>> = {
  ...HOLD_CHECKS,
  signal: abortSignal,
  everyMs: checkEveryMs,
};
/** Stands for the run id in the name of a scheduled job's lock. No id can give it, since their `%` is escaped. */
const EVERY = '%every';

export async function runOnce<T>(
  manager: LockManager,
  defaults: Terms,
  job: string,
  run: RunId | Schedule,
  work: (run: JobRun) => T,
  options: JobOptions | undefined,
): Promise<JobResult<Awaited<T>>> {
  const { log } = manager.monitor;
  checkName(job, 'job name', log);
  checkFunction(work, 'callback');
  const jobDefaults: Terms = { ...defaults, kind: 'job', waitMs: 0 };
  if (typeof run === 'object' && run !== null && !types.isDate(run)) {
    const terms = applyOptions<ScheduleTerms>({ ...jobDefaults, everyMs: 0 }, run, SCHEDULE_CHECKS);
    return runTick(manager, `${job}@${EVERY}`, applyOptions(terms, options, SCHEDULE_CHECKS), work);
  }
  // With no @ in the id, no two pairs of job and id give one key.
  const key = `${job}@${escapeKey(runName(run, log)).replaceAll('@', '%0040')}`;
  return runById(manager, key, applyOptions<JobTerms>({ ...jobDefaults, retainMs: DAY_MS }, options, CHECKS), work);
}

function runName(runId: RunId, log: Log): string {
  const fix = 'For a scheduler, write runOnce(job, { everyMs }, fn)';
  if (types.isDate(runId)) {
    if (Number.isNaN(runId.getTime())) throw new UsageError('INVALID_KEY', 'The run id is an invalid Date');
    if (runId.getMilliseconds() === 0) return runId.toISOString();
    const message = `The run id is a Date with milliseconds, as from new Date(), so every node would run the job. ${fix}`;
    throw new UsageError('INVALID_KEY', `${message}. If all nodes are given the same Date, pass its toISOString()`);
  }
  // A shared id, such as a tick's due time, can be the present by chance. So this cannot be refused.
  const time = typeof runId === 'string' && runId.endsWith('Z') ? Date.parse(runId) : Number(runId);
  if (time % 1000 !== 0 && Math.abs(Date.now() - time) <= 1) {
    log.once('run id from the clock', `A run id is the present millisecond, so every node may run the job. ${fix}`);
  }
  return typeof runId === 'bigint' || Number.isFinite(runId) ? String(runId) : checkName(runId, 'run id', log);
}

/** Each run has a lock and a record of its own. The record says that it has started, and then that it is done. */
async function runById<T>(
  manager: LockManager,
  key: string,
  terms: JobTerms,
  work: (run: JobRun) => T,
): Promise<JobResult<Awaited<T>>> {
  const read = (): Promise<JobRecord | undefined> => manager.store.readJob(manager.storeKey(key));

  const acquiring = manager.acquire([key], terms);
  if (typeof (await acquiring) === 'string') return { ran: false, reason: (await read())?.done ? 'done' : 'running' };
  return manager.run(acquiring, terms, async (lease): Promise<JobResult<Awaited<T>>> => {
    const earlier = await read();
    if (earlier?.done) return { ran: false, reason: 'done' };
    const attempt = (earlier?.attempts ?? 0) + 1;
    // If this node crashes, its successor comes after the lease, and must still find the record to know that it takes over.
    await record(lease, key, { attempts: attempt, done: false }, Math.max(terms.retainMs, DAY_MS));
    const value = await work({ attempt, takeover: attempt > 1, lease, signal: lease.signal });
    await record(lease, key, { attempts: attempt, done: true }, terms.retainMs);
    return { ran: true, value };
  });
}

/**
 * All ticks share one lock, which shows that a run is going, and one record, which is written as a run begins. The store
 * forgets the record after half a period by its own clock, so no node's clock is read.
 */
async function runTick<T>(
  manager: LockManager,
  key: string,
  terms: ScheduleTerms,
  work: (run: JobRun) => T,
): Promise<JobResult<Awaited<T>>> {
  const { store } = manager;
  const everyMs = checkEveryMs(terms.everyMs || undefined, 'everyMs');
  if (everyMs < (store.shortestEveryMs ?? 0)) {
    const message = `The ${store.name} store needs an everyMs of ${store.shortestEveryMs} or more. Use one such as Redis`;
    throw new UsageError('UNSUPPORTED', message, { key });
  }
  const acquiring = manager.acquire([key], terms);
  if (typeof (await acquiring) === 'string') return { ran: false, reason: 'running' };
  return manager.run(acquiring, terms, async (lease): Promise<JobResult<Awaited<T>>> => {
    if (await store.readJob(manager.storeKey(key))) return { ran: false, reason: 'done' };
    await record(lease, key, { attempts: 1, done: false }, Math.ceil(everyMs / 2));
    return { ran: true, value: await work({ attempt: 1, takeover: false, lease, signal: lease.signal }) };
  });
}

/** Retries while the store fails and the lease stands: a finished run that is not recorded would be run again. */
async function record(lease: HeldLease, key: string, job: JobRecord, retainMs: number): Promise<void> {
  for (let failures = 0; ; failures++) {
    lease.assertHeld();
    const hold = lease.find(key) as Hold;
    try {
      if (await hold.parts.store.writeJob(hold.claim, job, retainMs)) return;
      hold.lose();
    } catch (error) {
      if (!(error instanceof StoreUnavailableError) || failures === MAX_FAILURES) throw error;
      await new Promise((resolve) => setTimeout(resolve, backoffMs(failures, 20, 500)));
    }
  }
}
