import { StoreUnavailableError, UsageError } from '../../base/errors.js';
import { escapeKey } from '../../base/escape.js';
import { applyOptions, type Checks, checkFunction, checkKey, milliseconds } from '../../base/options.js';
import type { Desk } from '../core/desk.js';
import type { HeldLease, Lease } from '../core/held-lease.js';
import type { Hold } from '../core/hold.js';
import { type Terms, WAIT_CHECKS, type WaitOptions } from '../core/options.js';
import { backoffMs } from '../lease/sleeper.js';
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

/** `done`: the run was completed before. `running`: another caller has it now. */
export type JobResult<T> = { ran: true; value: T } | { ran: false; reason: 'done' | 'running' };

/** Names one run of a job, such as the time of its tick. */
export type RunId = string | number | bigint | Date;

type JobTerms = Terms & { retainMs: number };

const DAY_MS = 86_400_000;
/** About half a minute of retries. */
const MAX_FAILURES = 80;
const CHECKS: Partial<Checks<JobTerms>> = { ...WAIT_CHECKS, retainMs: milliseconds(1, 3660 * DAY_MS) };

function runName(runId: RunId): string {
  if (typeof runId === 'bigint' || Number.isFinite(runId)) return String(runId);
  if (!(runId instanceof Date)) return checkKey(runId, 'run id');
  if (Number.isNaN(runId.getTime())) throw new UsageError('INVALID_KEY', 'The run id is an invalid Date');
  return runId.toISOString();
}

export async function runOnce<T>(
  desk: Desk,
  defaults: Terms,
  job: string,
  runId: RunId,
  work: (run: JobRun) => T,
  options: JobOptions | undefined,
): Promise<JobResult<Awaited<T>>> {
  // With no @ in the id, no two pairs of job and id give one key.
  const key = `${checkKey(job, 'job name')}@${escapeKey(runName(runId)).replaceAll('@', '%0040')}`;
  checkFunction(work, 'callback');
  const terms = applyOptions<JobTerms>({ ...defaults, kind: 'job', waitMs: 0, retainMs: DAY_MS }, options, CHECKS);
  const read = (): Promise<JobRecord | undefined> => desk.ledger.store.readJob(desk.storeKey(key));

  const acquiring = desk.acquire([key], terms);
  if (typeof (await acquiring) === 'string') return { ran: false, reason: (await read())?.done ? 'done' : 'running' };
  return desk.run(acquiring, terms, async (lease): Promise<JobResult<Awaited<T>>> => {
    const earlier = await read();
    if (earlier?.done) return { ran: false, reason: 'done' };
    const attempt = (earlier?.attempts ?? 0) + 1;
    // The mark of a start has to outlive the lease of a node that crashes.
    await record(lease, key, { attempts: attempt, done: false }, Math.max(terms.retainMs, DAY_MS));
    const value = await work({ attempt, takeover: attempt > 1, lease, signal: lease.signal });
    await record(lease, key, { attempts: attempt, done: true }, terms.retainMs);
    return { ran: true, value };
  });
}

/** Sits out a failing store while the lease stands: a finished run that is not recorded would be run again. */
async function record(lease: HeldLease, key: string, job: JobRecord, retainMs: number): Promise<void> {
  for (let failures = 0; ; failures++) {
    lease.assertHeld();
    const hold = lease.find(key) as Hold;
    try {
      if (await hold.ledger.store.writeJob(hold.claim, job, retainMs)) return;
      hold.lose();
    } catch (error) {
      if (!(error instanceof StoreUnavailableError) || failures === MAX_FAILURES) throw error;
      await new Promise((resolve) => setTimeout(resolve, backoffMs(failures, 20, 500)));
    }
  }
}
