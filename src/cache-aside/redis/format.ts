// What the cache keeps in Redis. docs/redis.md describes the same formats; stored data outlives a release.
import { escapeKey, unescapeKey } from '../../base/escape.js';
import type { Encoded } from '../values/codec.js';

/** One namespace's key names. The braces put a key's entry, claim and hand-over in one Cluster slot. */
export class Layout {
  readonly channel: string;
  readonly #start: string;

  constructor(namespace: string) {
    const escaped = escapeKey(namespace).replaceAll(':', '%003a');
    this.channel = `hg:${escaped}`;
    this.#start = `hg:{${escaped}:`;
  }

  /** Add one of the suffixes below to get a Redis key. */
  stem(id: string): string {
    return this.#start + escapeKey(id);
  }

  idOfEntryKey(key: string): string {
    return unescapeKey(key.slice(this.#start.length, -ENTRY.length));
  }
}

export const ENTRY = '}:e';
export const CLAIM = '}:c';
export const HANDOVER = '}:h';
export const STAMP = '}:t';

/** An entry as Redis has it: `1|storedAt|beganAt|ttlMs|keepMs|stamp|extra`, a newline, `j` or `t`, and the JSON. */
export interface StoredEntry extends Encoded {
  /** `storedAt` as it is written, which names the entry. */
  version: string;
  /** Redis's clock, in milliseconds. It is stored in microseconds. */
  storedAt: number;
  beganAt: number;
  ttlMs: number;
  keepMs: number;
  /** The namespace's stamp from before the load. */
  stamp: string;
  tags: readonly string[];
  tagStamps: readonly string[];
  link: string | undefined;
}

/** A value on its way to Redis. */
export interface Draft {
  text: Encoded;
  ttlMs: number;
  keepMs: number;
  tags: readonly string[];
  link: string | undefined;
}

const NONE: readonly string[] = [];

/** The entry from `ttlMs` on. A script puts the times before it, from Redis's own clock. */
export function formatTail({ text, ttlMs, keepMs, tags, link }: Draft, stamps: readonly string[]): string {
  const extra = tags.length === 0 && link === undefined ? '' : JSON.stringify([tags, stamps.slice(1), link]);
  return `${ttlMs}|${keepMs}|${stamps[0]}|${extra}\n${text.tagged ? 't' : 'j'}${text.json}`;
}

const HEADER = /^1\|(\d+)\|(\d+)\|(\d+)\|(\d+)\|([^|\n]*)\|([^\n]*)\n[jt]/;

export function parseEntry(raw: string): StoredEntry {
  const header = HEADER.exec(raw) as [string, string, string, string, string, string, string] | null;
  if (header === null) throw new Error('The entry is not in format 1');
  const bodyAt = header[0].length;
  const extra = header[6] === '' ? undefined : JSON.parse(header[6]);
  return {
    json: raw.slice(bodyAt),
    tagged: raw[bodyAt - 1] === 't',
    version: header[1],
    storedAt: Number(header[1]) / 1000,
    beganAt: Number(header[2]) / 1000,
    ttlMs: Number(header[3]),
    keepMs: Number(header[4]),
    stamp: header[5],
    tags: extra ? extra[0].map(String) : NONE,
    tagStamps: extra ? extra[1].map(String) : NONE,
    link: extra?.[2] ?? undefined,
  };
}

/** The version that the claim script finds in an entry, readable or not. */
export function versionOf(raw: string): string {
  return /^1\|(\d+)\|/.exec(raw)?.[1] ?? '';
}

/** A tag's stamp: `random.count|expiredAt|holdUntil`. A removal deletes it, and an expiry counts it up. */
export interface Stamp {
  /** `random.count`. An entry is current while the stamps that it names are unchanged. */
  version: string;
  /** When it was last counted up, on this process's clock. */
  expiredAt: number;
  isHeld: boolean;
}

/** `offset` is Redis's clock minus this process's. */
export function parseStamp(raw: string, redisNow: number, offset: number): Stamp {
  const [version = '', expiredAt, holdUntil] = raw.split('|');
  return { version, expiredAt: Number(expiredAt) - offset, isHeld: Number(holdUntil) > redisNow };
}
