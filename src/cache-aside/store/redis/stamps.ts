import { StoreUnavailableError } from '../../../base/errors.js';
import { newToken } from '../../../base/lease/token.js';
import { Batcher } from '../../../redis/batcher.js';
import type { RedisLink } from '../../../redis/link.js';
import { EVERYTHING } from '../../keys.js';
import { type Layout, parseStamp, STAMP, type Stamp } from './format.js';
import { STAMPS } from './scripts/reads.js';

/** The namespace's stamp, then one for each tag. */
export type StampList = (Stamp | undefined)[];

/** Tags whose stamps can share a command. */
interface Request {
  tags: string[];
  lifeMs: number;
}

/** A stamp outlives what it was asked to by this much, which covers the time until the entry follows it. */
const SLACK_MS = 2000;
/** Lua's `unpack` takes fewer than 8000 keys, which a full batch has to stay below. */
const MAX_TAGS_PER_REQUEST = 32;

/**
 * Each tag has a random stamp. An entry records the stamps from before its load, and is dead once one differs or is
 * missing. So invalidating a tag is one delete, and a stamp that Redis evicts can cause a miss but never a wrong hit.
 */
export class Stamps {
  readonly namespaceKey: string;
  readonly #link: RedisLink;
  readonly #layout: Layout;
  readonly #batcher: Batcher<Request, StampList>;
  /** The namespace's stamp when it was last secured, and until when it then lasted. */
  #secured = { versions: [''], until: 0 };

  constructor(link: RedisLink, layout: Layout) {
    this.namespaceKey = layout.stem(EVERYTHING) + STAMP;
    this.#layout = layout;
    this.#link = link;
    this.#batcher = new Batcher<Request, StampList>(link, {
      maxRequests: 128,
      keyOf: ({ tags }) => this.keyOf(tags[0] as string),
      send: (requests) => this.#send(requests),
    });
  }

  keyOf(tag: string): string {
    return tag === EVERYTHING ? this.namespaceKey : this.#layout.stampKey(tag);
  }

  read(tags: readonly string[]): Promise<StampList> {
    return this.#all(tags, 0);
  }

  /** Like `read`, but creates the stamps that are missing, and makes all last for `lifeMs`. */
  secure(tags: readonly string[], lifeMs: number): Promise<StampList> {
    return this.#all(tags, lifeMs + SLACK_MS);
  }

  /** What `secure` would give an untagged value, if the namespace's stamp is known to last and still has `version`. */
  secured(version: string | undefined, lifeMs: number, now: number): string[] | undefined {
    const { versions, until } = this.#secured;
    return versions[0] === version && outlives(until - SLACK_MS, now + lifeMs) ? versions : undefined;
  }

  #remember(version: string, until: number): void {
    if (this.#secured.versions[0] === version) this.#secured.until = Math.max(this.#secured.until, until);
    else this.#secured = { versions: [version], until };
  }

  #all(ofEntry: readonly string[], lifeMs: number): Promise<StampList> {
    const tags = [EVERYTHING, ...ofEntry];
    const size = this.#link.isSharded ? 1 : MAX_TAGS_PER_REQUEST;
    if (tags.length <= size) return this.#batcher.add({ tags, lifeMs });
    const parts: Promise<StampList>[] = [];
    for (let at = 0; at < tags.length; at += size) {
      parts.push(this.#batcher.add({ tags: tags.slice(at, at + size), lifeMs }));
    }
    return Promise.all(parts).then((lists) => lists.flat());
  }

  /** Asks once for each tag of the batch, with the longest life that anybody wants. */
  async #send(requests: Request[]): Promise<StampList[]> {
    const wanted = new Map<string, { lifeMs: number; stamp: Stamp | undefined }>();
    const lists = requests.map(({ tags, lifeMs }) =>
      tags.map((tag) => {
        const one = wanted.get(tag) ?? { lifeMs, stamp: undefined };
        one.lifeMs = Math.max(one.lifeMs, lifeMs);
        wanted.set(tag, one);
        return one;
      }),
    );
    const all = [...wanted.values()];
    const keys = [...wanted.keys()].map((tag) => this.keyOf(tag));
    const sentAt = this.#link.clock.now();
    const args = [newToken(), all.map(({ lifeMs }) => lifeMs).join(' ')];
    const [micros, joined] = await this.#link.run<[string, string]>(STAMPS, keys, args);
    const now = Number(micros) / 1000;
    const found = joined.split(' ');
    for (const [index, one] of all.entries()) {
      const raw = found[index];
      one.stamp = raw ? parseStamp(raw, now, now - sentAt) : undefined;
    }
    const own = wanted.get(EVERYTHING);
    if (own?.stamp && !own.stamp.isHeld) this.#remember(own.stamp.version, sentAt + own.lifeMs);
    return lists.map((list) => list.map(({ stamp }) => stamp));
  }
}

/** Whether stamps that were secured to last until `securedUntil` will outlive an entry that ends at `entryEnd`. */
export function outlives(securedUntil: number, entryEnd: number): boolean {
  return entryEnd < securedUntil + SLACK_MS / 2;
}

/** The versions to store with a value, or `undefined` if one of its tags is on hold. */
export function versionsOf(stamps: StampList): string[] | undefined {
  const versions: string[] = [];
  for (const stamp of stamps) {
    if (stamp === undefined) throw new StoreUnavailableError('Redis takes no writes: it is full or read-only');
    if (stamp.isHeld) return undefined;
    versions.push(stamp.version);
  }
  return versions;
}

/**
 * What a tag's present stamp means for an entry that was stored under `version`: the time at which the entry expired,
 * which is Infinity if the stamp is unchanged, or `undefined` if the entry is removed.
 */
export function expiryUnder(
  stamp: Stamp | undefined,
  version: string | undefined,
  storedAt: number,
): number | undefined {
  if (stamp === undefined || version === undefined) return undefined;
  if (stamp.version === version) return Number.POSITIVE_INFINITY;
  const [random, count] = stamp.version.split('.');
  const [storedRandom, storedCount] = version.split('.');
  if (random !== storedRandom) return undefined;
  // After several expiries the time of the first is lost. The entry was stored before it.
  return Number(count) === Number(storedCount) + 1 ? stamp.expiredAt - 1 : storedAt;
}
