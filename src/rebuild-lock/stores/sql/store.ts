import type { Clock } from '../../../base/clock.js';
import { backoffMs } from '../../../base/lease/sleeper.js';
import type { Claim, Grant, JobRecord, ListedLock, LockStore, Refusal, StoredLock } from '../../store.js';
import { parseHandOver } from '../encoding.js';
import type { Edit } from './batch.js';
import type { Database } from './database.js';
import { LockRow, nameRange } from './lock-row.js';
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

const LIST_PAGE = 256;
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

  constructor(database: Database, clock: Clock, timeoutMs: number, openListener?: (waiters: Waiters) => Listener) {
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
    this.#table = new LockTable(database, clock, timeoutMs, waiters.handOver);
    this.#listener = openListener?.(waiters);
  }

  async acquire(claim: Claim): Promise<Grant | Refusal> {
    const { token } = claim;
    if (claim.waits) this.#waiting.set(token, claim);
    const { answer, askedAt, pollMs } = await this.#add(claim, (row, firstNow) => ask(claim, row, firstNow));
    if (!answer.granted) {
      const sleeps = !claim.waits || this.#listener?.listen();
      return sleeps ? answer : { granted: false, retryMs: Math.min(answer.retryMs ?? pollMs, pollMs) };
    }
    this.#waiting.delete(token);
    if (askedAt === claim.askedAt) return answer;
    // This poll did not extend the claim, so its lease counts from an earlier request. A grant would be counted from
    // this one, and the holder would trust it for too long. A hand-over carries the earlier time.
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
    return this.#table.edit(claim.key, (row) => {
      row.queue.release(claim.token, row.now);
      // A new version turns away the late write, which would bring the claim back.
      row.mustWrite ||= this.#unsure.has(claim);
    });
  }

  downgrade({ key, token }: Claim): Promise<boolean> {
    return this.#table.edit(key, ({ queue, now }) => queue.downgrade(token, now));
  }

  inspect(key: string): Promise<StoredLock> {
    return this.#table.edit(key, ({ queue, now }) => queue.inspect(now));
  }

  transfer(from: Claim, to: Claim): Promise<Grant | undefined> {
    return this.#add(to, ({ queue, now }, firstNow) =>
      queue.transfer(from.token, until(to, firstNow + to.leaseMs, now), now),
    );
  }

  async list(prefix: string, limit: number): Promise<ListedLock[]> {
    const found: ListedLock[] = [];
    for (let { from, to } = nameRange(prefix); found.length < limit; ) {
      const { micros, rows } = await this.#table.readHeld(from, to, LIST_PAGE);
      for (const row of rows) {
        const { key, queue, now } = new LockRow(row.name, row, micros);
        const lock = queue.inspect(now);
        if (key?.startsWith(prefix) && lock.holders.length > 0) found.push({ key, ...lock });
        from = `${row.name}\x01`;
      }
      if (rows.length < LIST_PAGE) break;
    }
    return found.slice(0, limit);
  }

  forceRelease(key: string): Promise<boolean> {
    // The edit is repeated if its write was not confirmed. By then the successor may hold, so the first read decides.
    let tokens: string[] | undefined;
    return this.#table.edit(key, ({ queue, now }) => {
      tokens ??= queue.holderTokens(now);
      for (const token of tokens) queue.release(token, now);
      return tokens.length > 0;
    });
  }

  readJob(key: string): Promise<JobRecord | undefined> {
    return this.#table.edit(key, ({ job }) => job && { attempts: job.attempts, done: job.done });
  }

  writeJob({ key, token }: Claim, record: JobRecord, retainMs: number): Promise<boolean> {
    return this.#table.edit(key, (row, firstNow) => {
      if (!row.queue.holds(token, row.now)) return false;
      row.job = { ...record, expiresAt: firstNow + retainMs };
      return true;
    });
  }

  close(): void {
    this.#listener?.close();
  }

  /** Applies an edit that can put the claim in its row. */
  #add<T>(claim: Claim, edit: Edit<T>): Promise<T> {
    return this.#table.edit(claim.key, edit).catch((error) => {
      this.#unsure.add(claim);
      throw error;
    });
  }
}

/** The claim with a lease that ends at `expiresAt`. */
const until = (claim: Claim, expiresAt: number, now: number): Claim => ({ ...claim, leaseMs: expiresAt - now });

/** Puts the claim in the row's queue. `askedAt` is the request from which its stored lease counts. */
function ask(
  claim: Claim,
  row: LockRow,
  firstNow: number,
): { answer: Grant | Refusal; askedAt: number; pollMs: number } {
  row.rememberKey(claim.key);
  const stored = row.found.get(claim.token);
  // A waiter that was extended a moment ago is left as it is, so that a poll is a read.
  const { askedAt, expiresAt } =
    stored && claim.waits && claim.askedAt - stored.askedAt < claim.leaseMs / 4
      ? stored
      : { askedAt: claim.askedAt, expiresAt: firstNow + claim.leaseMs };
  const asked = { ...until(claim, expiresAt, row.now), askedAt };
  const answer = row.queue.acquire(asked, row.now, row.nextVersion());
  return { answer, askedAt, pollMs: answer.granted || !claim.waits ? 0 : pollDelay(claim, row) };
}

/**
 * The lock stands idle until the next in line asks. So the delay grows with how long the queue has stood still and
 * with the claim's place in it, rather than with how long the claim has waited.
 */
function pollDelay({ token, permits }: Claim, { queue, now }: LockRow): number {
  let movedAt = 0;
  let ahead = 0;
  for (const entry of queue.toJSON()) {
    if (entry.token === token) break;
    if (entry.since === undefined) ahead++;
    else movedAt = Math.max(movedAt, entry.since);
  }
  return backoffMs(0, Math.max(MIN_POLL_MS, (now - movedAt) / 4) * (1 + ahead / permits), MAX_POLL_MS);
}
