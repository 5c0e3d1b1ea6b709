import { StoreUnavailableError } from '../../base/errors.js';
import { backoffMs } from '../../rebuild-lock/lease/sleeper.js';
import { newToken } from '../../rebuild-lock/lease/token.js';
import { Batcher } from '../../rebuild-lock/redis-link/batcher.js';
import { EVERYTHING } from '../keys.js';
import type { Write } from '../tiers/journal.js';
import type { Committed } from './claims.js';
import type { Connection } from './connection.js';
import { CLAIM, type Draft, ENTRY, formatTail, STAMP, type Stamp } from './format.js';
import { INVALIDATE, SET } from './scripts/writes.js';
import { versionsOf } from './stamps.js';

interface SetRequest {
  write: Write;
  lifeMs: number;
  tail: string;
  /** Redis's clock minus ours. */
  offset: number;
  isOvertaken(): boolean;
}

/** A write that Redis has not confirmed. */
interface Debt extends Omit<Write, 'holdMs'> {
  holdUntil: number;
}

/** Past this many unconfirmed writes, one `clear` stands for them all. */
const MAX_DEBTS = 10_000;
/**
 * The network can deliver a `set` long after its connection was replaced, and so after later writes. Redis ignores
 * one that took longer than this, which is less than the link waits before it gives up on a connection.
 */
const SET_DELIVERY_MS = 1500;
const SET_ATTEMPTS = 3;

/** Sends writes to Redis. One that Redis did not confirm is repeated, as an invalidation, until it does. */
export class Writer {
  readonly #connection: Connection;
  readonly #invalidations: Batcher<Write, undefined>;
  readonly #sets: Batcher<SetRequest, Committed | undefined>;
  readonly #debts = new Map<string, Debt>();
  #replayTimer: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(connection: Connection) {
    const { link } = connection;
    this.#connection = connection;
    this.#invalidations = new Batcher<Write, undefined>(link, {
      keyOf: (write) => this.#keysOf(write)[0],
      send: (writes) => {
        const keys = writes.flatMap((write) => this.#keysOf(write));
        const args = writes.flatMap(({ target, keepStale, holdMs }) => [target, keepStale ? 1 : 0, holdMs]);
        return link.run(INVALIDATE, keys, [connection.channel, connection.notice(writes), newToken(), ...args]);
      },
    });
    this.#sets = new Batcher<SetRequest, Committed | undefined>(link, {
      keyOf: ({ write }) => this.#keysOf(write)[0],
      bytesOf: ({ tail }) => tail.length,
      send: (requests) => this.#sendSets(requests, (requests[0] as SetRequest).offset, SET_ATTEMPTS),
    });
  }

  /** While there are any, Redis may hold values that this process knows to be old. */
  get unconfirmed(): number {
    return this.#debts.size;
  }

  invalidate(write: Write): Promise<void> {
    return this.#invalidations.add(write).catch((error) => this.#owe(write, error));
  }

  /** Resolves to `undefined` if the key was only removed: it is on hold, or a later write has overtaken this one. */
  async set(write: Write, draft: Draft, isOvertaken: () => boolean): Promise<Committed | undefined> {
    const lifeMs = draft.ttlMs + draft.keepMs;
    try {
      const stamps = await this.#connection.stamps.secure(draft.tags, lifeMs);
      const versions = versionsOf(stamps);
      const tail = versions ? formatTail(draft, versions) : '';
      const { offset } = stamps[0] as Stamp;
      return await this.#sets.add({ write, lifeMs: versions ? lifeMs : 0, tail, offset, isOvertaken });
    } catch (error) {
      return this.#owe(write, error);
    }
  }

  /** Tries once more to deliver what is unconfirmed. */
  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#replayTimer);
    await this.#replay();
  }

  async #sendSets(requests: SetRequest[], offset: number, attempts: number): Promise<(Committed | undefined)[]> {
    const connection = this.#connection;
    const keys = requests.flatMap(({ write }) => this.#keysOf(write));
    const notice = connection.notice(requests.map(({ write }) => write));
    const values = requests.flatMap(({ lifeMs, tail, isOvertaken }) => (isOvertaken() ? [0, ''] : [lifeMs, tail]));
    const sentAt = connection.journal.moment();
    const args = [connection.channel, notice, Math.ceil(sentAt + offset + SET_DELIVERY_MS), ...values];
    const [version, replies] = await connection.link.run<[string, number[]?]>(SET, keys, args);
    if (replies) return replies.map((stored) => (Number(stored) === 1 ? { version, sentAt } : undefined));
    if (attempts === 1) throw new StoreUnavailableError('The write took too long to reach Redis');
    // This offset includes the time that the delivery took, so a link that is only slow gets through.
    return this.#sendSets(requests, Number(version) / 1000 - sentAt, attempts - 1);
  }

  #keysOf({ target, id }: Write): [string, string] {
    const stem = this.#connection.layout.stem(id);
    return target === 'key' ? [stem + ENTRY, stem + CLAIM] : [stem + STAMP, stem + STAMP];
  }

  #owe({ target, id, keepStale, holdMs }: Write, error: unknown): never {
    let debt: Debt = { target, id, keepStale, holdUntil: performance.now() + holdMs };
    const absorbs = this.#debts.size >= MAX_DEBTS ? [...this.#debts.values()] : [this.#debts.get(target + id) ?? debt];
    if (absorbs.length > 1) {
      debt = { ...debt, target: 'tag', id: EVERYTHING };
      this.#debts.clear();
    }
    for (const earlier of absorbs) {
      debt.keepStale &&= earlier.keepStale;
      debt.holdUntil = Math.max(debt.holdUntil, earlier.holdUntil);
    }
    this.#debts.set(debt.target + debt.id, debt);
    if (this.#replayTimer === undefined) this.#replayLater(0);
    throw error;
  }

  #replayLater(attempt: number): void {
    if (this.#closed) return;
    const replay = async (): Promise<void> => {
      await this.#replay();
      this.#replayTimer = undefined;
      if (this.#debts.size > 0) this.#replayLater(attempt + 1);
    };
    this.#replayTimer = setTimeout(replay, backoffMs(attempt, 20, 400)).unref();
  }

  async #replay(): Promise<void> {
    await Promise.allSettled(
      [...this.#debts].map(async ([name, debt]) => {
        await this.#invalidations.add({ ...debt, holdMs: Math.max(0, Math.ceil(debt.holdUntil - performance.now())) });
        // A write that failed while this one was under way has replaced the debt, and is still owed.
        if (this.#debts.get(name) === debt) this.#debts.delete(name);
      }),
    );
  }
}
