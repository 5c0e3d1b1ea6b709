import type { Batcher } from '../../../redis/batcher.js';
import type { CommitTerms, Committed, Draft } from '../store.js';
import type { Claims, RedisLease } from './claims.js';
import type { Connection } from './connection.js';
import { ENTRY, formatTail } from './format.js';
import { batcherOf, type LeaseRequest, runForEach, type Timed } from './lease-batcher.js';
import { COMMIT, HANDOVER_MS } from './scripts/claims.js';
import { ANNOUNCE } from './scripts/writes.js';
import { outlives } from './stamps.js';

interface Request extends LeaseRequest {
  /** The tags whose stamps the script is to check. */
  checked: readonly string[];
}

/** Lua's `unpack` takes fewer than 8000 keys, which a full batch has to stay below. */
const MAX_CHECKED_TAGS = 64;
const NONE: readonly string[] = [];

/** The stamps to store a value under, or why it may not be stored. */
type Stamped = string[] | 'refused' | 'unproven';

/** Gives a lease back with a value, which is stored if its key and its tags have not been written since the claim. */
export class Commits {
  readonly #connection: Connection;
  readonly #claims: Claims;
  readonly #batcher: Batcher<Request, Timed<number>>;

  constructor(connection: Connection, claims: Claims) {
    this.#connection = connection;
    this.#claims = claims;
    this.#batcher = batcherOf(connection, (requests: Request[], key) => {
      const lastKeys = connection.link.isSharded ? [] : [connection.stamps.namespaceKey];
      for (const { checked } of requests) for (const tag of checked) lastKeys.push(connection.stamps.keyOf(tag));
      return connection.unlessSlow(runForEach<number>(connection, COMMIT, connection.channel, requests, lastKeys), key);
    });
  }

  async commit(lease: RedisLease, draft: Draft, terms: CommitTerms): Promise<Committed | 'refused' | 'unproven'> {
    const connection = this.#connection;
    const lifeMs = draft.ttlMs + draft.keepMs;
    try {
      const covered = this.#covered(lease, draft);
      const found = covered ?? (await connection.unlessSlow(this.#stamp(lease, draft, terms)));
      const stamps = terms.isOverruled() ? 'refused' : found;
      const [mode, versions] = typeof stamps === 'string' ? ['x', ['']] : [modeOf(draft), stamps];
      const checked = stamps === covered && mode !== 'x' ? draft.tags : NONE;
      const expected = checked.length === 0 ? '' : `,${versions.slice(1).join()}`;
      const argument = `${lease.owner}|${lifeMs}|${mode}${expected}|${formatTail(draft, versions)}`;
      const { reply, micros, sentAt } = await this.#batcher.add({
        stem: lease.stem,
        argument,
        usesHandover: true,
        checked,
      });
      if (reply !== 1) return stamps === 'unproven' ? stamps : 'refused';
      if (terms.isRefresh && !draft.leavesOld) await this.#announce(lease);
      return { version: Number(micros), sentAt };
    } catch (error) {
      connection.link.undoAfter(error, () => this.#claims.release(lease, 'unused'));
      throw error;
    }
  }

  /** The stamps from before the load, if they last long enough and the script can check them, being on its server. */
  #covered(lease: RedisLease, { tags, ttlMs, keepMs }: Draft): Stamped | undefined {
    const { link, stamps } = this.#connection;
    if (lease.stamps === undefined) return 'refused';
    if (link.isSharded) return undefined;
    const now = link.clock.now();
    if (tags.length === 0) return stamps.secured(lease.stamps[0], ttlMs + keepMs, now);
    const areDeclared = tags === lease.tags && tags.length <= MAX_CHECKED_TAGS;
    return areDeclared && outlives(lease.stampsLastUntil, now + ttlMs + keepMs) ? lease.stamps : undefined;
  }

  /** Makes the stamps of the value's tags outlive it, and checks those that were read before the load. */
  async #stamp(lease: RedisLease, { tags, ttlMs, keepMs }: Draft, { inputsSince }: CommitTerms): Promise<Stamped> {
    const [namespace, ...ofTags] = lease.stamps as string[];
    const before = new Map(lease.tags.map((tag, index) => [tag, ofTags[index]]));
    const now = await this.#connection.stamps.secure(tags, ttlMs + keepMs);
    const versions: string[] = [];
    for (const [index, stamp] of now.entries()) {
      const expected = index === 0 ? namespace : before.get(tags[index - 1] as string);
      if (stamp === undefined || stamp.isHeld || stamp.version !== (expected ?? stamp.version)) return 'refused';
      versions.push(stamp.version);
    }
    if (inputsSince === undefined) return versions;
    if (!lease.needsFreshInputs) return (await this.#hasHeardAll(tags, inputsSince)) ? versions : 'unproven';
    this.#claims.expectedTags.set(lease.id, tags);
    return inputsSince >= lease.stampedAt && tags.every((tag) => before.has(tag)) ? versions : 'unproven';
  }

  /**
   * A tag that the load came by late has no stamp from before it, and a deleted stamp leaves no trace. But a write
   * after the stamps were secured will change them, and one before that has been published. So once the subscriber has
   * caught up, this process's own log has every write that the stamps do not show.
   */
  async #hasHeardAll(tags: readonly string[], since: number): Promise<boolean> {
    const connection = this.#connection;
    const { link, stamps } = connection;
    const keys = link.isSharded ? tags.map((tag) => stamps.keyOf(tag)) : [stamps.namespaceKey];
    return (await connection.subscriber?.caughtUp(keys)) === true && connection.subscribedAt <= since;
  }

  #announce({ id, stem }: RedisLease): Promise<unknown> {
    const connection = this.#connection;
    const notice = connection.notice([{ target: 'key', id, keepStale: false, holdMs: 0, kind: 'refresh' }]);
    return connection.link.run(ANNOUNCE, [stem + ENTRY], [connection.channel, notice]);
  }
}

function modeOf({ ttlMs, leavesOld }: Draft): string {
  if (ttlMs === 0) return leavesOld ? 'h' : '0';
  return ttlMs < HANDOVER_MS ? 'b' : 's';
}
