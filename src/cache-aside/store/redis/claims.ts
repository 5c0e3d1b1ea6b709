import { LRUCache } from 'lru-cache';
import { ignore } from '../../../base/errors.js';
import { newToken } from '../../../base/lease/token.js';
import type { Batcher } from '../../../redis/batcher.js';
import { type Claim, type ClaimRequest, type Ending, type Lease, NO_STREAK, type Streak } from '../store.js';
import type { Connection } from './connection.js';
import { CLAIM as CLAIM_KEY, DEPENDENTS, ENTRY } from './format.js';
import { batcherOf, type LeaseRequest, runForEach, type Timed } from './lease-batcher.js';
import type { Reader, RedisReading } from './reader.js';
import { CLAIM, IS_LEASED, RECLAIM, RELEASE, RENEW } from './scripts/claims.js';
import { TIDY_OWNER } from './scripts/prelude.js';
import { versionsOf } from './stamps.js';

/** A won claim. */
export interface RedisLease extends Lease {
  readonly id: string;
  readonly stem: string;
  readonly owner: string;
  readonly lifeMs: number;
  /** The tags whose stamps were read before the load, and when. */
  readonly tags: readonly string[];
  readonly stampedAt: number;
  /** Until when those stamps were made to last. */
  readonly stampsLastUntil: number;
  /** The namespace's stamp and those of `tags`, or `undefined` if the key or a tag is on hold. */
  readonly stamps: string[] | undefined;
  /** What its release left in the record. */
  releasedAs?: number;
}

type RawClaim = 1 | [outcome: string, a: number | string, b: number | string, c: number, owner: string];
type Release = Pick<RedisLease, 'id' | 'stem' | 'owner'> & { ending: Ending };

/** What is known of a wait for another process, on Redis's clock. */
interface Wait {
  /** Redis's clock minus ours, erring high. */
  offset: number;
  /** The time of the last value that was handed over. */
  handedAsOf: number;
}

const CHANGED: Claim = { kind: 'changed' };

/** The rebuild lease in Redis: take it, renew it, and give it back without a value. */
export class Claims {
  /**
   * By id, while no writes can be heard: the tags that the key's last value turned out to have. Its next claim reads
   * their stamps before the load, which is then the only proof that none was written during it.
   */
  readonly expectedTags = new LRUCache<string, readonly string[]>({
    maxSize: 100_000,
    sizeCalculation: (tags) => 1 + tags.length,
  });
  readonly #connection: Connection;
  readonly #reader: Reader;
  readonly #leaseMs: number;
  readonly #isTrusted: () => boolean;
  readonly #waits = new WeakMap<object, Wait>();
  readonly #claims: Batcher<LeaseRequest, Timed<RawClaim>>;
  readonly #renewals: Batcher<RedisLease, number>;
  readonly #releases: Batcher<Release, number>;

  constructor(connection: Connection, reader: Reader, leaseMs: number, isTrusted: () => boolean) {
    const { link } = connection;
    this.#connection = connection;
    this.#reader = reader;
    this.#leaseMs = leaseMs;
    this.#isTrusted = isTrusted;
    this.#claims = batcherOf(connection, (requests: LeaseRequest[], key) =>
      connection.ask(key, () => runForEach<RawClaim>(connection, CLAIM, leaseMs, requests)),
    );
    this.#renewals = batcherOf(connection, (leases: RedisLease[]) => {
      const keys = leases.map(({ stem }) => stem + CLAIM_KEY);
      return link.run(RENEW, keys, [leaseMs, ...leases.flatMap(({ owner, lifeMs }) => [owner, lifeMs])]);
    });
    this.#releases = batcherOf(connection, (requests: Release[]) => {
      const keys = requests.flatMap(({ stem }) => [stem + ENTRY, stem + CLAIM_KEY, stem + DEPENDENTS]);
      const args = requests.flatMap(({ id, owner, ending }) => {
        const notice = connection.notice([{ target: 'key', id, keepStale: false, holdMs: 0, kind: 'set' }]);
        return [owner, ending, notice];
      });
      return link.run(RELEASE, keys, [connection.channel, ...args]);
    });
  }

  async claim(request: ClaimRequest): Promise<Claim> {
    const connection = this.#connection;
    const { layout, stamps, link, isLive } = connection;
    const { id, loadTimeoutMs, ignoresBackoff } = request;
    const reading = request.reading as RedisReading;
    const tags = isLive ? request.tags : this.#withExpected(request);
    const stem = layout.stem(id);
    const token = TIDY_OWNER + newToken();
    const lifeMs = loadTimeoutMs + this.#leaseMs;
    const wait = this.#waits.get(request.waiter);
    const since = wait ? Math.ceil(Math.max(request.waitingSince + wait.offset, wait.handedAsOf + 0.001) * 1000) : '';
    // The stamps only have to be read before the load begins, so a request for them travels beside the claim.
    const known = tags.length === 0 ? stamps.secured(reading.stamp, lifeMs, reading.sentAt) : undefined;
    // If they outlive the value too, its commit needs no round trip to extend them.
    const stampLifeMs = Math.max(lifeMs, request.valueLifeMs);
    const stampsLastUntil = known ? 0 : link.clock.now() + stampLifeMs;
    const asked = known ? undefined : connection.unlessSlow(stamps.secure(tags, stampLifeMs));
    asked?.catch(ignore);
    try {
      const flags = (ignoresBackoff ? 'o' : '') + (reading.entry?.isPastTtl(link.clock.now()) ? 't' : '');
      const argument = `${token}|${lifeMs}|${reading.seen}|${since}|${flags}`;
      const { reply, micros, sentAt } = await this.#claims.add({ stem, argument, usesHandover: since !== '' });
      if (reply !== 1 && reply[0] !== 'won') return this.#lost(request, reply, Number(micros) / 1000 - sentAt);
      const versions = asked ? versionsOf(await asked) : known;
      const lease: RedisLease = {
        id,
        stem,
        owner: reply === 1 ? `${token}@${micros}` : reply[4],
        lifeMs,
        requestedAt: sentAt,
        needsFreshInputs: !isLive,
        tags,
        stampedAt: isLive ? sentAt : link.clock.now(),
        stampsLastUntil,
        stamps: reply !== 1 && Number(reply[3]) === 1 ? undefined : versions,
      };
      return { kind: 'won', streak: reply === 1 ? NO_STREAK : streakOf(reply), lease };
    } catch (error) {
      link.undoAfter(error, () => this.#releases.add({ id, stem, owner: token, ending: 'unused' }));
      throw error;
    }
  }

  async renew(lease: RedisLease): Promise<boolean> {
    return Number(await this.#renewals.add(lease)) === 1;
  }

  async release(lease: RedisLease, ending: Ending): Promise<boolean> {
    const { id, stem, owner } = lease;
    lease.releasedAs = Number(await this.#releases.add({ id, stem, owner, ending }));
    return lease.releasedAs !== 0;
  }

  async reclaim({ stem, owner, releasedAs = -1 }: RedisLease): Promise<boolean> {
    const args = [owner, this.#leaseMs, releasedAs];
    return Number(await this.#connection.link.run(RECLAIM, [stem + CLAIM_KEY], args)) === 1;
  }

  async isLeased(id: string): Promise<boolean> {
    const connection = this.#connection;
    const key = connection.layout.stem(id) + CLAIM_KEY;
    return Number(await connection.ask(key, () => connection.link.read(IS_LEASED, [key], [])).catch(ignore)) === 1;
  }

  #withExpected({ id, tags, reading }: ClaimRequest): readonly string[] {
    const expected = this.expectedTags.get(id) ?? reading.entry?.tags;
    return expected?.length ? [...new Set([...tags, ...expected])] : tags;
  }

  #lost(request: ClaimRequest, reply: Exclude<RawClaim, 1>, offset: number): Claim {
    const [kind] = reply;
    const wait = this.#waits.get(request.waiter) ?? { offset, handedAsOf: 0 };
    if (kind === 'backoff') return { kind, remainingMs: Number(reply[3]) };
    if (kind === 'held') {
      this.#waits.set(request.waiter, { ...wait, offset: Math.min(wait.offset, offset) });
      return { kind, streak: streakOf(reply), remainingMs: Number(reply[3]) };
    }
    // A slow reading of Redis's clock makes entries look older than they are.
    if (kind === 'early') this.#reader.rereadClock(request.id);
    // A write that failed while the claim was under way has not overruled what Redis hands over.
    if (kind !== 'handed' || !this.#isTrusted()) return CHANGED;
    wait.handedAsOf = Number(reply[1]) / 1000;
    const asOf = wait.handedAsOf - wait.offset;
    const entry = this.#reader.handedOver(request, String(reply[2]), wait.offset, asOf);
    if (entry === undefined) return CHANGED;
    // A value whose commit was refused is handed over as of its claim, and any other as of its commit.
    entry.isOverruled = asOf < entry.storedAt;
    return { kind, entry, asOf };
  }
}

function streakOf(reply: Exclude<RawClaim, 1>): Streak {
  return { failures: Number(reply[1]), errors: Number(reply[2]) };
}
