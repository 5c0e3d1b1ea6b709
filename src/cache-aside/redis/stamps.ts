import { StoreUnavailableError } from '../../base/errors.js';
import { newToken } from '../../rebuild-lock/lease/token.js';
import { Batcher } from '../../rebuild-lock/redis-link/batcher.js';
import type { RedisLink } from '../../rebuild-lock/redis-link/link.js';
import { EVERYTHING } from '../keys.js';
import { type Layout, parseStamp, STAMP, type Stamp } from './format.js';
import { STAMPS } from './scripts/reads.js';

/** The namespace's stamp, then one for each tag. */
export type StampList = (Stamp | undefined)[];

interface Request {
  tag: string;
  key: string;
  lifeMs: number;
}

/** A stamp outlives what it was asked to by this much, which covers the time until the entry follows it. */
const SLACK_MS = 2000;

/**
 * Each tag has a random stamp. An entry records the stamps from before its load, and is dead once one differs or is
 * missing. So invalidating a tag is one delete, and a stamp that Redis evicts can cause a miss but never a wrong hit.
 */
export class Stamps {
  readonly namespaceKey: string;
  readonly #layout: Layout;
  readonly #batcher: Batcher<Request, StampList>;
  /** By tag: the request that has not gone out yet. Later callers share it. */
  readonly #unsent = new Map<string, { request: Request; reply: Promise<StampList> }>();
  /** The namespace's stamp when it was last secured, and until when it then lasted. */
  #secured = { versions: [''], until: 0 };

  constructor(link: RedisLink, layout: Layout) {
    this.namespaceKey = layout.stem(EVERYTHING) + STAMP;
    this.#layout = layout;
    this.#batcher = new Batcher<Request, StampList>(link, {
      keyOf: (request) => request.key,
      send: async (requests) => {
        for (const { tag } of requests) this.#unsent.delete(tag);
        const keys = requests.map((request) => request.key);
        const args = [newToken(), ...requests.map((request) => request.lifeMs)];
        const sentAt = performance.now();
        const [micros, stamps] = await link.run<[string, (string | null)[]]>(STAMPS, keys, args);
        const now = Number(micros) / 1000;
        return requests.map(({ tag, lifeMs }, index) => {
          const raw = stamps[index];
          const stamp = raw ? parseStamp(raw, now, now - sentAt) : undefined;
          if (tag === EVERYTHING && stamp && !stamp.isHeld) this.#remember(stamp.version, sentAt + lifeMs);
          return [stamp];
        });
      },
    });
  }

  keyOf(tag: string): string {
    return tag === EVERYTHING ? this.namespaceKey : this.#layout.stem(tag) + STAMP;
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
    return versions[0] === version && now + lifeMs + SLACK_MS / 2 < until ? versions : undefined;
  }

  #remember(version: string, until: number): void {
    if (this.#secured.versions[0] === version) this.#secured.until = Math.max(this.#secured.until, until);
    else this.#secured = { versions: [version], until };
  }

  #all(tags: readonly string[], lifeMs: number): Promise<StampList> {
    const everything = this.#one(EVERYTHING, lifeMs);
    if (tags.length === 0) return everything;
    return Promise.all([everything, ...tags.map((tag) => this.#one(tag, lifeMs))]).then((lists) =>
      lists.map((list) => list[0]),
    );
  }

  #one(tag: string, lifeMs: number): Promise<StampList> {
    const unsent = this.#unsent.get(tag);
    if (unsent) {
      unsent.request.lifeMs = Math.max(unsent.request.lifeMs, lifeMs);
      return unsent.reply;
    }
    const request = { tag, key: this.keyOf(tag), lifeMs };
    const shared = { request } as { request: Request; reply: Promise<StampList> };
    // Registered first, because `add` sends a batch that it fills at once.
    this.#unsent.set(tag, shared);
    shared.reply = this.#batcher.add(request);
    return shared.reply;
  }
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
