import type { Claim, Grant, JobRecord, LockStore, Refusal, StoredLock } from '../../store.js';
import { ClaimQueue, grantOf } from '../claim-queue.js';

const FIRST_SWEEP_SIZE = 64;

/** Looks like the wall clock, but never steps. */
const clock = (): number => performance.timeOrigin + performance.now();

class MemoryStore implements LockStore {
  readonly name = 'memory';
  readonly #queues = new Map<string, ClaimQueue>();
  readonly #waiting = new Map<string, Claim>();
  readonly #jobs = new Map<string, { record: JobRecord; expiresAt: number }>();
  #sweepSize = FIRST_SWEEP_SIZE;
  /** Starts from the time, so that fences also grow across a restart. */
  #fence = Date.now() * 1000;

  async acquire(claim: Claim): Promise<Grant | Refusal> {
    const answer = this.#change(claim.key, (queue, now) => queue.acquire(claim, now, ++this.#fence));
    if (!answer.granted && claim.waits) this.#waiting.set(claim.token, claim);
    return answer;
  }

  async renew(claim: Claim): Promise<boolean> {
    return this.#change(claim.key, (queue, now) => queue.renew(claim, now));
  }

  async release({ key, token }: Claim): Promise<void> {
    this.#waiting.delete(token);
    this.#change(key, (queue, now) => queue.release(token, now));
  }

  async downgrade({ key, token }: Claim): Promise<boolean> {
    return this.#change(key, (queue, now) => queue.downgrade(token, now));
  }

  async inspect(key: string): Promise<StoredLock> {
    return this.#change(key, (queue, now) => queue.inspect(now));
  }

  async readJob(key: string): Promise<JobRecord | undefined> {
    const job = this.#jobs.get(key);
    return job && job.expiresAt > clock() ? job.record : undefined;
  }

  async writeJob({ key, token }: Claim, record: JobRecord, retainMs: number): Promise<boolean> {
    if (!this.#change(key, (queue, now) => queue.holds(token, now))) return false;
    this.#jobs.set(key, { record, expiresAt: clock() + retainMs });
    if (this.#jobs.size >= this.#sweepSize) this.#sweepJobs();
    return true;
  }

  close(): void {}

  #change<T>(key: string, change: (queue: ClaimQueue, now: number) => T): T {
    const queue = this.#queues.get(key) ?? new ClaimQueue();
    const result = change(queue, clock());
    if (queue.size > 0) this.#queues.set(key, queue);
    else this.#queues.delete(key);
    for (const entry of queue.takeAdmitted()) this.#waiting.get(entry.token)?.handOver(grantOf(entry), entry.askedAt);
    return result;
  }

  #sweepJobs(): void {
    const now = clock();
    for (const [key, { expiresAt }] of this.#jobs) if (expiresAt <= now) this.#jobs.delete(key);
    this.#sweepSize = Math.max(FIRST_SWEEP_SIZE, this.#jobs.size * 2);
  }
}

/** Locks within one process: the default. Give one to several `createLocks` calls to have them share locks. */
export function memoryStore(): LockStore {
  return new MemoryStore();
}
