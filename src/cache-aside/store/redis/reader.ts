import { Batcher } from '../../../redis/batcher.js';
import { Fetcher } from '../../../redis/fetcher.js';
import { EVERYTHING } from '../../keys.js';
import { Entry } from '../../local/entry.js';
import { Value } from '../../values/value.js';
import type { Reading, ReadRequest, Wanted } from '../store.js';
import type { Connection } from './connection.js';
import { ENTRY, parseEntry, type StoredEntry, stampVersion, versionOf } from './format.js';
import { expiryUnder, type StampList } from './stamps.js';

/** What a claim needs to know of the reading that it follows. */
export interface RedisReading extends Reading {
  entry: Entry | undefined;
  /** The version of whatever was there, usable or not. A claim names it as rejected. */
  seen: string | number;
  /** The version of the namespace's stamp. */
  stamp: string | undefined;
  sentAt: number;
}

/** By tag: the version of its stamp. */
type Versions = Map<string, string | undefined>;

/** The most stamps that are read beside one batch of entries. */
const MAX_STAMPS = 2048;
const ONLY_NAMESPACE = [EVERYTHING];

/** Reads entries in batches, checks them against their stamps, and turns Redis's times into this process's. */
export class Reader {
  readonly #connection: Connection;
  readonly #batcher: Batcher<ReadRequest, never>;
  readonly #fetcher: Fetcher;

  constructor(connection: Connection, isTrusted: () => boolean) {
    this.#connection = connection;
    this.#fetcher = new Fetcher(connection.link);
    this.#batcher = new Batcher(connection.link, {
      spansSlots: true,
      maxRequests: 128,
      bytesOf: (wanted) => wanted.tags.length * 200,
      keyOf: (wanted) => connection.layout.stem(wanted.id) + ENTRY,
      // A write can fail while a read waits in the queue.
      send: (batch) => (isTrusted() ? this.#send(batch) : withoutRedis(batch, connection.link.clock.now())),
    });
  }

  post(request: ReadRequest): void {
    this.#batcher.post(request);
  }

  /** The next read from this key's server brings its time along. */
  rereadClock(id: string): void {
    this.#fetcher.clockOf(this.#connection.layout.stem(id) + ENTRY).readAt = Number.NEGATIVE_INFINITY;
  }

  /** The entry in a value that was handed over to waiters. */
  handedOver(wanted: Wanted, raw: string, offset: number, since: number): Entry | undefined {
    const stored = this.#parse(wanted, raw);
    return stored && this.#decode(wanted, stored, offset, since);
  }

  async #send(batch: ReadRequest[]): Promise<never[]> {
    const connection = this.#connection;
    const { link, layout, stamps, reporter } = connection;
    const subscribing = connection.listen();
    if (subscribing) await subscribing;
    const sentAt = link.clock.now();
    const keys = batch.map((wanted) => layout.stem(wanted.id) + ENTRY);
    const clock = this.#fetcher.clockOf(keys[0] as string);
    const tags = tagsOf(batch);
    const versions: Versions = new Map();
    let values: (string | null)[];
    try {
      if (link.isSharded) {
        // The stamps may be on other nodes.
        let found: StampList;
        [values, found] = await connection.ask(keys[0] as string, () =>
          Promise.all([this.#fetcher.fetch(keys, clock, sentAt), stamps.read(tags.slice(1))]),
        );
        for (const [index, tag] of tags.entries()) versions.set(tag, found[index]?.version);
      } else {
        for (const tag of tags) keys.push(stamps.keyOf(tag));
        values = await connection.ask(keys[0] as string, () => this.#fetcher.fetch(keys, clock, sentAt));
        for (const [index, tag] of tags.entries()) versions.set(tag, stampVersion(values[batch.length + index]));
      }
    } catch (error) {
      reporter.storeError(error);
      return withoutRedis(batch, link.clock.now());
    }
    const now = link.clock.now();
    const stamp = versions.get(EVERYTHING);
    for (let index = 0; index < batch.length; index++) {
      const reading = { entry: undefined, seen: '', stamp, sentAt };
      this.#answer(batch[index] as ReadRequest, values[index], reading, versions, clock.offset, now);
    }
    return [];
  }

  #answer(
    request: ReadRequest,
    raw: string | null | undefined,
    reading: RedisReading,
    versions: Versions,
    offset: number,
    now: number,
  ): void {
    const stored = typeof raw === 'string' ? this.#parse(request, raw) : undefined;
    reading.seen = stored?.version ?? (raw ? versionOf(raw) : '');
    if (stored === undefined || (stored.stamp === reading.stamp && tagsStand(stored, versions))) {
      reading.entry = stored && this.#decode(request, stored, offset, reading.sentAt);
      request.onReading(reading, now);
      return;
    }
    // A stamp that differs proves nothing yet: on Cluster it may have been read before the entry was stored.
    const connection = this.#connection;
    connection.unlessSlow(connection.stamps.read(stored.tags)).then(
      (stamps) => {
        reading.entry = this.#underStamps(request, stored, stamps, offset, reading.sentAt);
        request.onReading(reading, connection.link.clock.now());
      },
      (error) => {
        this.#connection.reporter.storeError(error);
        request.onReading(undefined, now);
      },
    );
  }

  #underStamps(
    wanted: Wanted,
    stored: StoredEntry,
    stamps: StampList,
    offset: number,
    since: number,
  ): Entry | undefined {
    let expiresAt = Number.POSITIVE_INFINITY;
    for (const [index, stamp] of stamps.entries()) {
      const expiry = expiryUnder(
        stamp,
        index === 0 ? stored.stamp : stored.tagStamps[index - 1],
        stored.storedAt - offset,
      );
      if (expiry === undefined) return undefined;
      expiresAt = Math.min(expiresAt, expiry);
    }
    const entry = this.#decode(wanted, stored, offset, since);
    entry?.expire(expiresAt);
    return entry;
  }

  #parse({ key }: Wanted, raw: string): StoredEntry | undefined {
    try {
      return parseEntry(raw);
    } catch (error) {
      return void this.#connection.reporter.emit('decodeError', { key, error });
    }
  }

  #decode({ id, key, known }: Wanted, stored: StoredEntry, offset: number, since: number): Entry | undefined {
    const { version, ttlMs, keepMs, tags, trace } = stored;
    try {
      const value = known?.version === version ? known.value : new Value(this.#connection.codec, stored);
      const loadMs = stored.storedAt - stored.beganAt;
      return new Entry(value, {
        id,
        version,
        since,
        storedAt: stored.storedAt - offset,
        ttlMs,
        keepMs,
        loadMs,
        tags,
        trace,
      });
    } catch (error) {
      return void this.#connection.reporter.emit('decodeError', { key, error });
    }
  }
}

/** The namespace's own tag, then those that the batch's entries are likely to have. */
function tagsOf(batch: Wanted[]): string[] {
  let found: Set<string> | undefined;
  for (const { tags } of batch) {
    if (tags.length === 0) continue;
    found ??= new Set(ONLY_NAMESPACE);
    if (found.size + tags.length <= MAX_STAMPS) for (const tag of tags) found.add(tag);
  }
  return found ? [...found] : ONLY_NAMESPACE;
}

function tagsStand({ tags, tagStamps }: StoredEntry, versions: Versions): boolean {
  for (let index = 0; index < tags.length; index++) {
    const version = versions.get(tags[index] as string);
    if (version === undefined || version !== tagStamps[index]) return false;
  }
  return true;
}

async function withoutRedis(batch: ReadRequest[], now: number): Promise<never[]> {
  for (const request of batch) request.onReading(undefined, now);
  return [];
}
