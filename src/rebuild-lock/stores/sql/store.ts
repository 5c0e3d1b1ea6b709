import { backoffMs } from '../../lease/sleeper.js';
import type { Claim, Grant, JobRecord, LockStore, Refusal, StoredLock } from '../../store.js';
import { parseHandOver } from '../encoding.js';
import type { Database } from './database.js';
import type { Draft } from './draft.js';
import { LockTable } from './table.js';

/** The claims of one store that wait, as a listener sees them. */
export interface Waiters {
  any(): boolean;
  /** Takes one of a change's `handOvers`, whichever process it is for. */
  handOver(message: string): void;
  wakeAll(): void;
}

/** Hears the hand-overs that other processes write. */
export interface Listener {
  /** Starts to listen if need be, and says whether hand-overs arrive. */
  listen(): boolean;
  close(): void;
}

const MIN_POLL_MS = 2;
const MAX_POLL_MS = 200;

/** Locks in a SQL table: each row holds the queue of one lock, and its job record. */
export class SqlStore implements LockStore {
  readonly name: string;
  readonly #table: LockTable;
  readonly #listener: Listener | undefined;
  /** By token, from before the first request: a hand-over can overtake its reply. */
  readonly #waiting = new Map<string, Claim>();
  /** Claims with a write that was given up on, and may still arrive. */
  readonly #unsure = new WeakSet<Claim>();

  constructor(database: Database, timeoutMs: number, openListener?: (waiters: Waiters) => Listener) {
    const waiters: Waiters = {
      any: () => this.#waiting.size > 0,
      handOver: (message) => {
        const { token, grant, askedAt } = parseHandOver(message);
        this.#waiting.get(token)?.handOver(grant, askedAt);
        this.#waiting.delete(token);
      },
      wakeAll: () => {
        for (const claim of this.#waiting.values()) claim.wake();
      },
    };
    this.name = database.name;
    this.#table = new LockTable(database, timeoutMs, waiters.handOver);
    this.#listener = openListener?.(waiters);
  }

  async acquire(claim: Claim): Promise<Grant | Refusal> {
    const { token } = claim;
    if (claim.waits) this.#waiting.set(token, claim);
    const { answer, askedAt, pollMs } = await this.#table
      .edit(claim.key, (draft, firstNow) => ask(claim, draft, firstNow))
      .catch((error) => {
        this.#unsure.add(claim);
        throw error;
      });
    if (!answer.granted) {
      const sleeps = !claim.waits || this.#listener?.listen();
      return sleeps ? answer : { granted: false, retryMs: Math.min(answer.retryMs ?? pollMs, pollMs) };
    }
    this.#waiting.delete(token);
    if (askedAt === claim.askedAt) return answer;
    // The lease counts from the earlier request that is stored, and only a hand-over can say so.
    claim.handOver(answer, askedAt);
    return { granted: false };
  }

  renew(claim: Claim): Promise<boolean> {
    return this.#table.edit(claim.key, ({ queue, now }, firstNow) =>
      queue.renew(until(claim, firstNow + claim.leaseMs, now), now),
    );
  }

  release(claim: Claim): Promise<void> {
    this.#waiting.delete(claim.token);
    return this.#table.edit(claim.key, (draft) => {
      draft.queue.release(claim.token, draft.now);
      // A new version turns away the late write, which would bring the claim back.
      draft.mustWrite ||= this.#unsure.has(claim);
    });
  }

  downgrade({ key, token }: Claim): Promise<boolean> {
    return this.#table.edit(key, ({ queue, now }) => queue.downgrade(token, now));
  }

  inspect(key: string): Promise<StoredLock> {
    return this.#table.edit(key, ({ queue, now }) => queue.inspect(now));
  }

  readJob(key: string): Promise<JobRecord | undefined> {
    return this.#table.edit(key, ({ job }) => job && { attempts: job.attempts, done: job.done });
  }

  writeJob({ key, token }: Claim, record: JobRecord, retainMs: number): Promise<boolean> {
    return this.#table.edit(key, (draft, firstNow) => {
      if (!draft.queue.holds(token, draft.now)) return false;
      draft.job = { ...record, expiresAt: firstNow + retainMs };
      return true;
    });
  }

  close(): void {
    this.#listener?.close();
  }
}

/** The claim with a lease that ends at `expiresAt`. */
const until = (claim: Claim, expiresAt: number, now: number): Claim => ({ ...claim, leaseMs: expiresAt - now });

/** Puts the claim in the draft's queue. `askedAt` is the request from which its stored lease counts. */
function ask(
  claim: Claim,
  draft: Draft,
  firstNow: number,
): { answer: Grant | Refusal; askedAt: number; pollMs: number } {
  const stored = draft.found.get(claim.token);
  // A waiter that was extended a moment ago is left as it is, so that a poll is a read.
  const { askedAt, expiresAt } =
    stored && claim.waits && claim.askedAt - stored.askedAt < claim.leaseMs / 4
      ? stored
      : { askedAt: claim.askedAt, expiresAt: firstNow + claim.leaseMs };
  const asked = { ...until(claim, expiresAt, draft.now), askedAt };
  const answer = draft.queue.acquire(asked, draft.now, draft.nextVersion());
  return { answer, askedAt, pollMs: answer.granted || !claim.waits ? 0 : pollDelay(claim, draft) };
}

/**
 * The lock stands idle until the next in line asks. So the delay grows with how long the queue has stood still and
 * with the claim's place in it, rather than with how long the claim has waited.
 */
function pollDelay({ token, permits }: Claim, { queue, now }: Draft): number {
  let movedAt = 0;
  let ahead = 0;
  for (const entry of queue.toJSON()) {
    if (entry.token === token) break;
    if (entry.since === undefined) ahead++;
    else movedAt = Math.max(movedAt, entry.since);
  }
  return backoffMs(0, Math.max(MIN_POLL_MS, (now - movedAt) / 4) * (1 + ahead / permits), MAX_POLL_MS);
}
