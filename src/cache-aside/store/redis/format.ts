// What the cache keeps in Redis. docs/redis.md describes the same formats; stored data outlives a release.
import { escapeKey, escapeNamespace, unescapeKey } from '../../../base/escape.js';
import { dependencyTag, keyOfTag } from '../../keys.js';
import type { Encoded } from '../../values/codec.js';
import type { Draft } from '../store.js';

/** One namespace's key names. The braces put a key's entry, claim and hand-over in one Cluster slot. */
export class Layout {
  readonly channel: string;
  readonly #start: string;

  constructor(namespace: string) {
    const escaped = escapeNamespace(namespace);
    this.channel = `hg:${escaped}`;
    this.#start = `hg:{${escaped}:`;
  }

  /** Add one of the suffixes below to get a Redis key. */
  stem(id: string): string {
    return this.#start + escapeKey(id);
  }

  /** The stamp of a tag that stands for a key is beside that key, so that one script can write to both. */
  stampKey(tag: string): string {
    const key = keyOfTag(tag);
    if (key === undefined) return this.stem(tag) + STAMP;
    return this.stem(key) + (tag === dependencyTag(key) ? DEPENDENTS : SCOPES);
  }

  idOfEntryKey(key: string): string {
    return unescapeKey(key.slice(this.#start.length, -ENTRY.length));
  }
}

export const ENTRY = '}:e';
export const CLAIM = '}:c';
export const HANDOVER = '}:h';
export const STAMP = '}:t';
export const DEPENDENTS = '}:d';
export const SCOPES = '}:s';

/** An entry as Redis has it: `1|storedAt|beganAt|ttlMs|keepMs|stamp|extra`, a newline, `j` or `t`, and the JSON. */
export interface StoredEntry extends Encoded {
  /** `storedAt` as it is written, which names the entry. */
  version: number;
  /** Redis's clock, in milliseconds. It is stored in microseconds. */
  storedAt: number;
  beganAt: number;
  ttlMs: number;
  keepMs: number;
  /** The namespace's stamp from before the load. */
  stamp: string;
  tags: readonly string[];
  tagStamps: readonly string[];
  trace: string | undefined;
}

const NONE: readonly string[] = [];

/** The entry from `ttlMs` on. A script puts the times before it, from Redis's own clock. */
export function formatTail({ text, ttlMs, keepMs, tags, trace }: Draft, stamps: readonly string[]): string {
  const extra = tags.length === 0 && trace === undefined ? '' : formatExtra(tags, stamps, trace);
  return `${ttlMs}|${keepMs}|${stamps[0]}|${extra}\n${text.tagged ? 't' : 'j'}${text.json}`;
}

/** The tags that stand for keys come last, where version 0.1 does not look: it would not find their stamps. */
function formatExtra(tags: readonly string[], stamps: readonly string[], trace: string | undefined): string {
  const lists: [string[], string[], string[], string[]] = [[], [], [], []];
  for (const [index, tag] of tags.entries()) {
    const isKey = keyOfTag(tag) !== undefined;
    lists[isKey ? 2 : 0].push(tag);
    lists[isKey ? 3 : 1].push(stamps[index + 1] ?? '');
  }
  const [plain, plainStamps, keys, keyStamps] = lists;
  return JSON.stringify(keys.length === 0 ? [plain, plainStamps, trace] : [plain, plainStamps, trace, keys, keyStamps]);
}

export function parseEntry(raw: string): StoredEntry {
  const fields = new Fields(raw);
  const format = fields.number();
  const storedMicros = fields.number();
  const beganAt = fields.number() / 1000;
  const ttlMs = fields.number();
  const keepMs = fields.number();
  const stamp = fields.text('|');
  const extraJson = fields.text('\n');
  const flag = raw[fields.at];
  if (format !== 1 || (flag !== 'j' && flag !== 't')) throw new Error(NOT_AN_ENTRY);
  const extra = extraJson === '' ? undefined : JSON.parse(extraJson);
  return {
    json: raw.slice(fields.at + 1),
    tagged: flag === 't',
    version: storedMicros,
    storedAt: storedMicros / 1000,
    beganAt,
    ttlMs,
    keepMs,
    stamp,
    tags: extra ? extra[0].concat(extra[3] ?? NONE).map(String) : NONE,
    tagStamps: extra ? extra[1].concat(extra[4] ?? NONE).map(String) : NONE,
    trace: extra?.[2] ?? undefined,
  };
}

const NOT_AN_ENTRY = 'The entry is not in format 1';
const ZERO = '0'.charCodeAt(0);
const BAR = '|'.charCodeAt(0);

/** Reads a header field by field. A regular expression and `Number` take as long as parsing a small value. */
class Fields {
  at = 0;
  readonly #raw: string;

  constructor(raw: string) {
    this.#raw = raw;
  }

  number(): number {
    const raw = this.#raw;
    const start = this.at;
    let at = start;
    let number = 0;
    for (let code = raw.charCodeAt(at); code !== BAR || at === start; code = raw.charCodeAt(++at)) {
      if (!(code >= ZERO && code <= ZERO + 9)) throw new Error(NOT_AN_ENTRY);
      number = number * 10 + (code - ZERO);
    }
    this.at = at + 1;
    return number;
  }

  text(end: string): string {
    const start = this.at;
    this.at = this.#raw.indexOf(end, start) + 1;
    if (this.at === 0) throw new Error(NOT_AN_ENTRY);
    return this.#raw.slice(start, this.at - 1);
  }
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
  /** Redis's clock minus this process's, when it was read. */
  offset: number;
}

export function stampVersion(raw: string | null | undefined): string | undefined {
  return raw?.slice(0, raw.indexOf('|'));
}

/** `offset` is Redis's clock minus this process's. */
export function parseStamp(raw: string, redisNow: number, offset: number): Stamp {
  const [version = '', expiredAt, holdUntil] = raw.split('|');
  return { version, expiredAt: Number(expiredAt) - offset, isHeld: Number(holdUntil) > redisNow, offset };
}
