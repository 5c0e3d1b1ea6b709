import { type Clock, systemClock } from '../../../base/clock.js';
import type { Claim, Grant, JobRecord, ListedLock, LockStore, Refusal, StoredLock } from '../../store.js';
import { ClaimQueue, grantOf } from '../claim-queue.js';

const FIRST_SWEEP_SIZE = 64;

class MemoryStore implements LockStore {
  readonly name = 'memory';
  readonly #queues = new Map<string, ClaimQueue>();
  /** By token: the claims that hold or wait. */
  readonly #claims = new Map<string, Claim>();
  readonly #jobs = new Map<string, { record: JobRecord; expiresAt: number }>();
  #sweepSize = FIRST_SWEEP_SIZE;
  /** Starts from the time, so that fences also grow across a restart. */
  #fence = Date.now() * 1000;

  readonly #clock: Clock;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  async acquire(claim: Claim): Promise<Grant | Refusal> {
    const answer = this.#change(claim.key, (queue, now) => queue.acquire(claim, now, ++this.#fence));
    if (answer.granted || claim.waits) this.#claims.set(claim.token, claim);
    return answer;
  }

  async renew(claim: Claim): Promise<boolean> {
    return this.#change(claim.key, (queue, now) => queue.renew(claim, now));
  }

  async release({ key, token }: Claim): Promise<void> {
    this.#claims.delete(token);
    this.#change(key, (queue, now) => queue.release(token, now));
  }

  async downgrade({ key, token }: Claim): Promise<boolean> {
    return this.#change(key, (queue, now) => queue.downgrade(token, now));
  }

  async transfer(from: Claim, to: Claim): Promise<Grant | undefined> {
    this.#sweepIfGrown();
    return this.#change(to.key, (queue, now) => queue.transfer(from.token, to, now));
  }

  /** A resumed claim has not come through `acquire`. */
  watch(claim: Claim): void {
    this.#claims.set(claim.token, claim);
    if (!this.#change(claim.key, (queue, now) => queue.holds(claim.token, now))) claim.wake();
  }

  async list(prefix: string, limit: number): Promise<ListedLock[]> {
    const found: ListedLock[] = [];
    for (const key of this.#queues.keys()) {
      const lock = key.startsWith(prefix) && this.#change(key, (queue, now) => queue.inspect(now));
      if (lock && lock.holders.length > 0 && found.push({ key, ...lock }) === limit) break;
    }
    return found;
  }

  async forceRelease(key: string): Promise<boolean> {
    const tokens = this.#change(key, (queue, now) => queue.holderTokens(now));
    for (const token of tokens) {
      this.#claims.get(token)?.lose(new Error('forceRelease() was called'));
      this.#change(key, (queue, now) => queue.release(token, now));
    }
    return tokens.length > 0;
  }

  async inspect(key: string): Promise<StoredLock> {
    return this.#change(key, (queue, now) => queue.inspect(now));
  }

  async readJob(key: string): Promise<JobRecord | undefined> {
    const job = this.#jobs.get(key);
    return job && job.expiresAt > this.#now() ? job.record : undefined;
  }

  async writeJob({ key, token }: Claim, record: JobRecord, retainMs: number): Promise<boolean> {
    if (!this.#change(key, (queue, now) => queue.holds(token, now))) return false;
    this.#jobs.set(key, { record, expiresAt: this.#now() + retainMs });
    this.#sweepIfGrown();
    return true;
  }

  close(): void {}

  /** In milliseconds since 1970, but it never steps back. */
  #now(): number {
    return performance.timeOrigin + this.#clock.now();
  }

  #change<T>(key: string, change: (queue: ClaimQueue, now: number) => T): T {
    const queue = this.#queues.get(key) ?? new ClaimQueue();
    const result = change(queue, this.#now());
    if (queue.size > 0) this.#queues.set(key, queue);
    else this.#queues.delete(key);
    for (const entry of queue.takeAdmitted()) this.#claims.get(entry.token)?.handOver(grantOf(entry), entry.askedAt);
    return result;
  }

  /** Job records, and locks that were detached and never resumed, have nobody to remove them. */
  #sweepIfGrown(): void {
    const size = (): number => this.#jobs.size + this.#queues.size;
    if (size() < this.#sweepSize) return;
    for (const key of this.#queues.keys()) this.#change(key, (queue, now) => queue.holderTokens(now));
    const now = this.#now();
    for (const [key, { expiresAt }] of this.#jobs) if (expiresAt <= now) this.#jobs.delete(key);
    this.#sweepSize = Math.max(FIRST_SWEEP_SIZE, size() * 2);
  }
}

/** Locks within one process: the default. Give one to several `createLocks` calls to have them share locks. */
export function memoryStore(): LockStore {
  return new MemoryStore(systemClock);
}
