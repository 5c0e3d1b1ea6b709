import { Batcher } from '../../rebuild-lock/redis-link/batcher.js';
import { Entry } from '../tiers/entry.js';
import { Value } from '../values/value.js';
import type { Connection } from './connection.js';
import { Fetcher } from './fetcher.js';
import { ENTRY, parseEntry, type StoredEntry, versionOf } from './format.js';
import { expiryUnder, type StampList } from './stamps.js';

/** A key to read, and the copy that this process already has, whose value need not be decoded again. */
export interface Wanted {
  readonly id: string;
  readonly key: string;
  readonly known: Entry | undefined;
}

/** Who gets a reading, which is `undefined` if Redis is unavailable. */
export interface Recipient extends Wanted {
  onReading(reading: Reading | undefined, now: number): void;
}

/** What Redis had for a key, no earlier than `sentAt`. */
export interface Reading {
  /** Fresh or stale. */
  entry: Entry | undefined;
  /** The version of whatever was there, usable or not. A claim names it as rejected. */
  seen: string;
  /** The version of the namespace's stamp. */
  stamp: string | undefined;
  sentAt: number;
}

/** Reads entries in batches, checks them against their stamps, and turns Redis's times into this process's. */
export class Reader {
  readonly #connection: Connection;
  readonly #batcher: Batcher<Recipient, never>;
  readonly #fetcher: Fetcher;

  constructor(connection: Connection, isTrusted: () => boolean) {
    this.#connection = connection;
    this.#fetcher = new Fetcher(connection.link);
    this.#batcher = new Batcher(connection.link, {
      spansSlots: true,
      maxRequests: 128,
      keyOf: (wanted) => connection.layout.stem(wanted.id) + ENTRY,
      // A write can fail while a read waits in the queue.
      send: (batch) => (isTrusted() ? this.#send(batch) : withoutRedis(batch)),
    });
  }

  post(recipient: Recipient): void {
    this.#batcher.post(recipient);
  }

  /** The entry in a value that was handed over to waiters. */
  handedOver(wanted: Wanted, raw: string, offset: number, since: number): Entry | undefined {
    const stored = this.#parse(wanted, raw);
    return stored && this.#decode(wanted, stored, offset, since);
  }

  async #send(batch: Recipient[]): Promise<never[]> {
    this.#connection.listen();
    const { link, layout, journal, stamps, reporter } = this.#connection;
    const sentAt = journal.moment();
    const keys = batch.map((wanted) => layout.stem(wanted.id) + ENTRY);
    const clock = this.#fetcher.clockOf(keys[0] as string);
    let values: (string | null)[];
    let stamp: string | undefined;
    try {
      if (link.client.isCluster) {
        // The namespace's stamp may be on another node.
        let found: StampList;
        [values, found] = await Promise.all([this.#fetcher.fetch(keys, clock, sentAt), stamps.read([])]);
        stamp = found[0]?.version;
      } else {
        keys.push(stamps.namespaceKey);
        values = await this.#fetcher.fetch(keys, clock, sentAt);
        const raw = values[batch.length];
        stamp = raw?.slice(0, raw.indexOf('|'));
      }
    } catch (error) {
      reporter.storeError(error);
      return withoutRedis(batch);
    }
    const now = performance.now();
    for (let index = 0; index < batch.length; index++) {
      const reading = { entry: undefined, seen: '', stamp, sentAt };
      this.#answer(batch[index] as Recipient, values[index], reading, clock.offset, now);
    }
    return [];
  }

  #answer(recipient: Recipient, raw: string | null | undefined, reading: Reading, offset: number, now: number): void {
    const stored = typeof raw === 'string' ? this.#parse(recipient, raw) : undefined;
    reading.seen = stored?.version ?? (raw ? versionOf(raw) : '');
    if (stored === undefined || (stored.stamp === reading.stamp && stored.tags.length === 0)) {
      reading.entry = stored && this.#decode(recipient, stored, offset, reading.sentAt);
      recipient.onReading(reading, now);
      return;
    }
    this.#connection.stamps.read(stored.tags).then(
      (stamps) => {
        reading.entry = this.#underStamps(recipient, stored, stamps, offset, reading.sentAt);
        recipient.onReading(reading, performance.now());
      },
      (error) => {
        this.#connection.reporter.storeError(error);
        recipient.onReading(undefined, now);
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

  #decode({ key, known }: Wanted, stored: StoredEntry, offset: number, since: number): Entry | undefined {
    const { version, ttlMs, keepMs, tags, link } = stored;
    try {
      const value = known?.version === version ? known.value : new Value(this.#connection.codec, stored);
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

async function withoutRedis(batch: Recipient[]): Promise<never[]> {
  const now = performance.now();
  for (const recipient of batch) recipient.onReading(undefined, now);
  return [];
}
