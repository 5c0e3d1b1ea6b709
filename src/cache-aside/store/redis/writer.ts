import { setTimeout as sleep } from 'node:timers/promises';
import { StoreUnavailableError } from '../../../base/errors.js';
import { backoffMs } from '../../../base/lease/sleeper.js';
import { newToken } from '../../../base/lease/token.js';
import { Batcher } from '../../../redis/batcher.js';
import { EVERYTHING } from '../../keys.js';
import type { Write } from '../../local/write-log.js';
import type { Committed, Draft } from '../store.js';
import type { Connection } from './connection.js';
import { CLAIM, DEPENDENTS, ENTRY, formatTail, SCOPES, STAMP, type Stamp } from './format.js';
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
interface UnconfirmedWrite extends Omit<Write, 'holdMs'> {
  holdUntil: number;
}

/** Past this many unconfirmed writes, one `clear` stands for them all. */
const MAX_UNCONFIRMED = 10_000;
/**
 * The network can deliver a `set` long after its connection was replaced, and so after later writes. Redis ignores
 * one that took longer than this, which is less than the link waits before it gives up on a connection.
 */
const SET_DELIVERY_MS = 1500;
const SET_ATTEMPTS = 3;
/** How long `close` and `waitUntil` wait for Redis to take the unconfirmed writes. */
const REPLAY_PATIENCE_MS = 2500;
const REPLAY_POLL_MS = 50;

/** Sends writes to Redis. One that Redis did not confirm is repeated, as an invalidation, until it does. */
export class WriteSender {
  readonly #connection: Connection;
  readonly #invalidations: Batcher<Write, undefined>;
  readonly #sets: Batcher<SetRequest, Committed | undefined>;
  readonly #unconfirmed = new Map<string, UnconfirmedWrite>();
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
    return this.#unconfirmed.size;
  }

  invalidate(write: Write): Promise<void> {
    return this.#invalidations.add(write).catch((error) => this.#keepForReplay(write, error));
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
      return this.#keepForReplay(write, error);
    }
  }

  /** Tries for a while to deliver what is unconfirmed. */
  async replayed(giveUpAt = this.#connection.link.clock.now() + REPLAY_PATIENCE_MS): Promise<void> {
    await this.#replay();
    if (this.#unconfirmed.size === 0 || this.#connection.link.clock.now() >= giveUpAt) return;
    await sleep(REPLAY_POLL_MS);
    await this.replayed(giveUpAt);
  }

  /** Resolves to the number of writes that Redis never got. */
  async close(askedAt: number): Promise<number> {
    this.#closed = true;
    clearTimeout(this.#replayTimer);
    await this.replayed(askedAt + REPLAY_PATIENCE_MS);
    return this.#unconfirmed.size;
  }

  async #sendSets(requests: SetRequest[], offset: number, attempts: number): Promise<(Committed | undefined)[]> {
    const connection = this.#connection;
    const keys = requests.flatMap(({ write }) => this.#keysOf(write).slice(0, 3));
    const notice = connection.notice(requests.map(({ write }) => write));
    const values = requests.flatMap(({ lifeMs, tail, isOvertaken }) => (isOvertaken() ? [0, ''] : [lifeMs, tail]));
    const sentAt = connection.link.clock.now();
    const args = [connection.channel, notice, Math.ceil(sentAt + offset + SET_DELIVERY_MS), ...values];
    const [version, replies] = await connection.link.run<[string, number[]?]>(SET, keys, args);
    if (replies)
      return replies.map((stored) => (Number(stored) === 1 ? { version: Number(version), sentAt } : undefined));
    if (attempts === 1) throw new StoreUnavailableError('The write took too long to reach Redis');
    // This offset includes the time that the delivery took, so a link that is only slow gets through.
    return this.#sendSets(requests, Number(version) / 1000 - sentAt, attempts - 1);
  }

  #keysOf({ target, id }: Write): [string, ...string[]] {
    const stem = this.#connection.layout.stem(id);
    return target === 'key' ? [stem + ENTRY, stem + CLAIM, stem + DEPENDENTS, stem + SCOPES] : [stem + STAMP];
  }

  #keepForReplay({ target, id, keepStale, holdMs }: Write, error: unknown): never {
    let missed: UnconfirmedWrite = { target, id, keepStale, holdUntil: this.#connection.link.clock.now() + holdMs };
    const absorbs =
      this.#unconfirmed.size >= MAX_UNCONFIRMED
        ? [...this.#unconfirmed.values()]
        : [this.#unconfirmed.get(target + id) ?? missed];
    if (absorbs.length > 1) {
      missed = { ...missed, target: 'tag', id: EVERYTHING };
      this.#unconfirmed.clear();
    }
    for (const earlier of absorbs) {
      missed.keepStale &&= earlier.keepStale;
      missed.holdUntil = Math.max(missed.holdUntil, earlier.holdUntil);
    }
    this.#unconfirmed.set(missed.target + missed.id, missed);
    if (this.#replayTimer === undefined) this.#replayLater(0);
    throw error;
  }

  #replayLater(attempt: number): void {
    if (this.#closed) return;
    const replay = async (): Promise<void> => {
      await this.#replay();
      this.#replayTimer = undefined;
      if (this.#unconfirmed.size > 0) this.#replayLater(attempt + 1);
    };
    this.#replayTimer = setTimeout(replay, backoffMs(attempt, 20, 400)).unref();
  }

  async #replay(): Promise<void> {
    await Promise.allSettled(
      [...this.#unconfirmed].map(async ([name, missed]) => {
        await this.#invalidations.add({
          ...missed,
          holdMs: Math.max(0, Math.ceil(missed.holdUntil - this.#connection.link.clock.now())),
        });
        // A write that failed while this one was under way has replaced this one, and is still to be sent.
        if (this.#unconfirmed.get(name) === missed) this.#unconfirmed.delete(name);
      }),
    );
  }
}
