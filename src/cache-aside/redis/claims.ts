import { ignore } from '../../base/errors.js';
import { newToken } from '../../rebuild-lock/lease/token.js';
import { Batcher } from '../../rebuild-lock/redis-link/batcher.js';
import type { Argument } from '../../rebuild-lock/redis-link/script.js';
import type { Connection } from './connection.js';
import { CLAIM as CLAIM_KEY, type Draft, ENTRY, formatTail, HANDOVER } from './format.js';
import type { Reading } from './reader.js';
import { CLAIM, COMMIT, HANDOVER_MS, RELEASE, RENEW } from './scripts/claims.js';
import { type StampList, versionsOf } from './stamps.js';

/** A request for a key's lease. */
export interface Bid {
  id: string;
  /** What the bidder read, and rejected. */
  reading: Reading;
  tags: readonly string[];
  loadTimeoutMs: number;
  /** On Redis's clock: when the longest-waiting caller began. A value handed over as of a later time will do. */
  waitingSince: number | undefined;
  /** A `clear` or a tag invalidation came after the failures. */
  overrideBackoff: boolean;
}

/** A won claim. */
export interface Lease {
  readonly id: string;
  readonly stem: string;
  readonly owner: string;
  readonly lifeMs: number;
  readonly requestedAt: number;
  /** The stamps from before the load, or `undefined` if the key or a tag is on hold. */
  readonly stamps: string[] | undefined;
}

/** How many loads of the key have thrown in a row, and how many of those were failures. */
export interface Streak {
  errors: number;
  failures: number;
}

/** `early`: by Redis's clock the entry has not expired yet. `offset` is that clock minus ours, erring high. */
export type Claim =
  | { kind: 'changed' }
  | { kind: 'early' }
  | { kind: 'handed'; raw: string; asOf: number }
  | { kind: 'held' | 'backoff'; streak: Streak; remainingMs: number; offset: number }
  | { kind: 'won'; streak: Streak; lease: Lease };

/** The version that Redis gave the entry, as of `sentAt`. */
export interface Committed {
  version: string;
  sentAt: number;
}

export type Ending = 'unused' | 'failure' | 'answer';

type RawClaim = 1 | [outcome: string, a: number | string, b: number | string, c: number, owner: string];
interface Timed<Reply> {
  reply: Reply;
  micros: string;
  sentAt: number;
}
interface Request {
  stem: string;
  argument: string;
  usesHandover: boolean;
}

interface Release extends Pick<Lease, 'id' | 'stem' | 'owner'> {
  ending: Ending;
}

const NO_STREAK: Streak = { errors: 0, failures: 0 };

/** The rebuild lease in Redis: take it, renew it, and give it back with or without a value. */
export class Claims {
  readonly #connection: Connection;
  readonly #leaseMs: number;
  readonly #claims: Batcher<Request, Timed<RawClaim>>;
  readonly #commits: Batcher<Request, Timed<number>>;
  readonly #renewals: Batcher<Lease, number>;
  readonly #releases: Batcher<Release, number>;

  constructor(connection: Connection, leaseMs: number) {
    const { link } = connection;
    this.#connection = connection;
    this.#leaseMs = leaseMs;
    this.#claims = new Batcher(link, { keyOf, send: (requests: Request[]) => this.#send(CLAIM, leaseMs, requests) });
    this.#commits = new Batcher(link, {
      keyOf,
      bytesOf: (request: Request) => request.argument.length,
      send: (requests) => this.#send(COMMIT, connection.channel, requests),
    });
    this.#renewals = new Batcher(link, {
      keyOf,
      send: (leases: Lease[]) =>
        link.run(
          RENEW,
          leases.map(({ stem }) => stem + CLAIM_KEY),
          [leaseMs, ...leases.flatMap(({ owner, lifeMs }) => [owner, lifeMs])],
        ),
    });
    this.#releases = new Batcher(link, {
      keyOf,
      send: (requests: Release[]) => {
        const keys = requests.flatMap(({ stem }) => [stem + ENTRY, stem + CLAIM_KEY]);
        const args = requests.flatMap(({ id, owner, ending }) => {
          const notice = connection.notice([{ target: 'key', id, keepStale: false, holdMs: 0 }]);
          return [owner, ending, notice];
        });
        return link.run(RELEASE, keys, [connection.channel, ...args]);
      },
    });
  }

  /** Checks the entry again and takes the lease, in one step. Rejects if Redis is unavailable, and leaves no lease. */
  async claim({ id, reading, tags, loadTimeoutMs, waitingSince, overrideBackoff }: Bid): Promise<Claim> {
    const { layout, stamps, link } = this.#connection;
    const stem = layout.stem(id);
    const token = newToken();
    const lifeMs = loadTimeoutMs + this.#leaseMs;
    const since = waitingSince === undefined ? '' : Math.ceil(waitingSince * 1000);
    // The stamps only have to be read before the load begins, so a request for them travels beside the claim.
    const known = tags.length === 0 ? stamps.secured(reading.stamp, lifeMs, reading.sentAt) : undefined;
    const asked = known ? undefined : stamps.secure(tags, lifeMs);
    asked?.catch(ignore);
    try {
      const flags = (overrideBackoff ? 'o' : '') + (reading.entry?.isPastTtl(performance.now()) ? 't' : '');
      const argument = `${token}|${lifeMs}|${reading.seen}|${since}|${flags}`;
      const { reply, micros, sentAt } = await this.#claims.add({ stem, argument, usesHandover: since !== '' });
      if (reply !== 1 && reply[0] !== 'won') return lostClaim(reply, Number(micros) / 1000 - sentAt);
      const versions = asked ? versionsOf(await asked) : known;
      const owner = reply === 1 ? `${token}@${micros}` : reply[4];
      const isHeld = reply !== 1 && Number(reply[3]) === 1;
      const lease = { id, stem, owner, lifeMs, requestedAt: sentAt, stamps: isHeld ? undefined : versions };
      return { kind: 'won', streak: reply === 1 ? NO_STREAK : streakOf(reply), lease };
    } catch (error) {
      link.undoAfter(error, () => this.#releases.add({ id, stem, owner: token, ending: 'unused' }));
      throw error;
    }
  }

  async renew(lease: Lease): Promise<boolean> {
    return Number(await this.#renewals.add(lease)) === 1;
  }

  /**
   * Stores the value unless a write or a takeover removed the claim, frees the lease and wakes the waiters.
   * Resolves to `undefined` if it was refused, as it is with `overruled`.
   */
  async commit(lease: Lease, draft: Draft, overruled: boolean): Promise<Committed | undefined> {
    const { stamps, link } = this.#connection;
    const lifeMs = draft.ttlMs + draft.keepMs;
    try {
      const before = overruled ? undefined : lease.stamps;
      // The script checks the namespace's stamp itself, unless Cluster keeps that in another slot.
      const isCovered =
        before?.length === 1 && !link.client.isCluster && stamps.secured(before[0], lifeMs, performance.now());
      const stands = before && (isCovered || unchanged(before, await stamps.secure(draft.tags, lifeMs)));
      const mode = !stands ? 'x' : draft.ttlMs === 0 ? '0' : draft.ttlMs < HANDOVER_MS ? 'b' : 's';
      const argument = `${lease.owner}|${lifeMs}|${mode}|${formatTail(draft, lease.stamps ?? [''])}`;
      const { reply, micros, sentAt } = await this.#commits.add({ stem: lease.stem, argument, usesHandover: true });
      return reply === 1 ? { version: micros, sentAt } : undefined;
    } catch (error) {
      link.undoAfter(error, () => this.release(lease, 'unused'));
      throw error;
    }
  }

  /** Resolves to whether the claim was still this owner's. */
  async release({ id, stem, owner }: Lease, ending: Ending): Promise<boolean> {
    return Number(await this.#releases.add({ id, stem, owner, ending })) === 1;
  }

  async #send<Reply>(script: typeof CLAIM, shared: Argument, requests: Request[]): Promise<Timed<Reply>[]> {
    const keys: string[] = [];
    const args = [shared];
    const usesHandover = requests.some((request) => request.usesHandover);
    for (const { stem, argument } of requests) {
      keys.push(stem + ENTRY, stem + CLAIM_KEY);
      if (usesHandover) keys.push(stem + HANDOVER);
      args.push(argument);
    }
    if (script === COMMIT && !this.#connection.link.client.isCluster) keys.push(this.#connection.stamps.namespaceKey);
    const sentAt = this.#connection.journal.moment();
    const [micros, replies] = await this.#connection.link.run<[string, Reply[]]>(script, keys, args);
    // A client with `stringNumbers` gives numbers as text.
    return replies.map((reply) => ({ reply: (reply === '1' ? 1 : reply) as Reply, micros, sentAt }));
  }
}

function keyOf<Keyed extends { stem: string }>({ stem }: Keyed): string {
  return stem + ENTRY;
}

function streakOf(reply: Exclude<RawClaim, 1>): Streak {
  return { failures: Number(reply[1]), errors: Number(reply[2]) };
}

function lostClaim(reply: Exclude<RawClaim, 1>, offset: number): Claim {
  const [kind] = reply;
  if (kind === 'held' || kind === 'backoff')
    return { kind, streak: streakOf(reply), remainingMs: Number(reply[3]), offset };
  if (kind === 'handed') return { kind, asOf: Number(reply[1]) / 1000, raw: String(reply[2]) };
  return { kind: kind === 'early' ? kind : 'changed' };
}

function unchanged(before: string[], now: StampList): boolean {
  return before.every((version, index) => now[index]?.version === version);
}
