import type { Redis } from 'ioredis';
import { ignore } from '../../base/errors.js';
import { Batcher } from '../../rebuild-lock/redis-link/batcher.js';
import { EVERYTHING } from '../keys.js';
import { Entry } from '../tiers/entry.js';
import { Value } from '../values/value.js';
import type { Connection } from './connection.js';
import { ENTRY, parseEntry, STAMP, type StoredEntry, versionOf } from './format.js';
import { READ } from './scripts.js';
import { expiryUnder, type StampList } from './stamps.js';

/** A key to read, and the copy that this process already has, whose value need not be decoded again. */
export interface Wanted {
  readonly id: string;
  readonly key: string;
  readonly known: Entry | undefined;
}

/** What Redis had for a key, no earlier than `sentAt`. */
export interface Reading {
  /** Fresh or stale. */
  entry: Entry | undefined;
  /** The version of whatever was there, usable or not. A claim names it as rejected. */
  seen: string;
  sentAt: number;
}

/** How long a reading of Redis's clock is used. */
const CLOCK_LIFE_MS = 1000;

/** Reads entries in batches, and turns Redis's times into this process's. No host's wall clock plays a part. */
export class Reader {
  readonly #connection: Connection;
  readonly #batcher: Batcher<Wanted, Reading | undefined | Promise<Reading | undefined>>;
  readonly #stampKey: string;
  /** Redis's clock minus ours. It errs high, so that entries expire early and never late. */
  #offset = Number.NaN;
  #clockReadAt = Number.NEGATIVE_INFINITY;
  #clockSocket: unknown;

  constructor(connection: Connection) {
    this.#connection = connection;
    this.#stampKey = connection.layout.stem(EVERYTHING) + STAMP;
    this.#batcher = new Batcher(connection.link, {
      keyOf: (wanted) => connection.layout.stem(wanted.id) + ENTRY,
      send: (batch) => this.#send(batch),
    });
  }

  /** Resolves to `undefined` if Redis is unavailable. */
  read(wanted: Wanted): Promise<Reading | undefined> {
    return this.#batcher.add(wanted) as Promise<Reading | undefined>;
  }

  /** The entry in a value that was handed over to waiters. */
  handedOver(wanted: Wanted, raw: string, offset: number, since: number): Entry | undefined {
    const stored = this.#parse(wanted, raw);
    return stored && this.#decode(wanted, stored, offset, since);
  }

  async #send(batch: Wanted[]): Promise<(Reading | undefined | Promise<Reading | undefined>)[]> {
    const { link, layout, journal, stamps, reporter } = this.#connection;
    const sentAt = journal.moment();
    const keys = batch.map((wanted) => layout.stem(wanted.id) + ENTRY);
    let values: (string | null)[];
    let offset: number;
    let stamp: string | undefined;
    try {
      if (link.client.isCluster) {
        // Each node has its own clock, and the stamp its own slot. A script also keeps `scaleReads` off the replicas.
        const stampRead = stamps.read([]);
        stampRead.catch(ignore);
        [values, offset] = await this.#readWithClock(keys, Number.NaN);
        stamp = (await stampRead)[0]?.version;
      } else {
        keys.push(this.#stampKey);
        const client = link.client as Redis;
        if (sentAt - this.#clockReadAt < CLOCK_LIFE_MS && client.stream === this.#clockSocket) {
          values = await link.send(this.#stampKey, () => client.mget(keys));
        } else {
          [values, this.#offset] = await this.#readWithClock(keys, this.#offset);
          this.#clockReadAt = sentAt;
          this.#clockSocket = client.stream;
        }
        offset = this.#offset;
        const raw = values[batch.length];
        stamp = raw?.slice(0, raw.indexOf('|'));
      }
    } catch (error) {
      reporter.storeError(error);
      return [];
    }
    return batch.map((wanted, index) => this.#reading(wanted, values[index], stamp, offset, sentAt));
  }

  async #readWithClock(keys: string[], lastOffset: number): Promise<[(string | null)[], number]> {
    const { link } = this.#connection;
    let writtenAt = 0;
    const reply = await link.send(keys[0] as string, () => {
      writtenAt = performance.now();
      return READ.run(link.client, keys, []);
    });
    const [micros, values] = reply as [string, (string | null)[]];
    const redisNow = Number(micros) / 1000;
    // A slow reply says little. If the last offset fits it, that one is the closer.
    const fits = lastOffset >= redisNow - performance.now() && lastOffset <= redisNow - writtenAt;
    return [values, fits ? lastOffset : redisNow - writtenAt];
  }

  #reading(
    wanted: Wanted,
    raw: string | null | undefined,
    stamp: string | undefined,
    offset: number,
    sentAt: number,
  ): Reading | Promise<Reading | undefined> {
    if (typeof raw !== 'string') return { entry: undefined, seen: '', sentAt };
    const stored = this.#parse(wanted, raw);
    if (stored === undefined) return { entry: undefined, seen: versionOf(raw), sentAt };
    const seen = stored.version;
    if (stored.stamp === stamp && stored.tags.length === 0) {
      return { entry: this.#decode(wanted, stored, offset, sentAt), seen, sentAt };
    }
    return this.#connection.stamps.read(stored.tags).then(
      (stamps) => ({ entry: this.#underStamps(wanted, stored, stamps, offset, sentAt), seen, sentAt }),
      (error) => void this.#connection.reporter.storeError(error),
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

  #decode({ key, known }: Wanted, stored: StoredEntry, offset: number, since: number): Entry | undefined {
    const { version, ttlMs, keepMs, tags, link } = stored;
    try {
      const value = known?.facts.version === version ? known.value : new Value(this.#connection.codec, stored);
      const loadMs = stored.storedAt - stored.beganAt;
      return new Entry(value, {
        version,
        since,
        storedAt: stored.storedAt - offset,
        ttlMs,
        keepMs,
        loadMs,
        tags,
        link,
      });
    } catch (error) {
      return void this.#connection.reporter.emit('decodeError', { key, error });
    }
  }
}
