import type { Value } from '../values/value.js';

/** What an entry is made from. Its times are on this process's clock. */
export interface EntryFacts {
  id: string;
  /** Names this entry in Redis. 0 if Redis does not have it. */
  version: number;
  /** A moment at which no write had yet overruled the value. */
  since: number;
  storedAt: number;
  ttlMs: number;
  /** How long it is kept past its TTL. */
  keepMs: number;
  loadMs: number;
  tags: readonly string[];
  /** What its load passes to waiters, for tracing. */
  trace: string | undefined;
}

/** XFetch draws begin this many load times before the point at which an election is certain. */
const DRAW_SPAN = 4;

/** A value with its freshness, as this process knows it. */
export class Entry implements EntryFacts {
  id: string;
  readonly value: Value;
  readonly version: number;
  readonly since: number;
  readonly storedAt: number;
  readonly ttlMs: number;
  readonly keepMs: number;
  readonly loadMs: number;
  tags: readonly string[];
  trace: string | undefined;
  /** What the memory tier counts its value as. */
  valueBytes = 0;
  /** How much it has been read lately, which decides whether it stays in memory. */
  uses = 0;
  /** A write or a hold kept it from being stored, so nothing that is built from it may be stored either. */
  isOverruled = false;
  // These are unset while they follow from the facts, since V8 gives each fraction 16 bytes of its own.
  #expiredAt: number | undefined;
  #refreshAfter: number | undefined;
  #checkedAt: number | undefined;

  constructor(value: Value, facts: EntryFacts) {
    this.id = facts.id;
    this.value = value;
    this.version = facts.version;
    this.since = facts.since;
    this.storedAt = facts.storedAt;
    this.ttlMs = facts.ttlMs;
    this.keepMs = facts.keepMs;
    this.loadMs = facts.loadMs;
    this.tags = facts.tags;
    this.trace = facts.trace;
  }

  get expiresAt(): number {
    return this.#expiredAt ?? this.storedAt + this.ttlMs;
  }

  /** No rebuild of it is started before this, unless a caller needs one. */
  get refreshAfter(): number {
    return this.#refreshAfter ?? this.expiresAt - Math.min(this.#leadMs() + DRAW_SPAN * this.loadMs, this.ttlMs / 2);
  }

  set refreshAfter(at: number) {
    this.#refreshAfter = at;
  }

  /** The writes up to this moment have been applied to it. */
  get checkedAt(): number {
    return this.#checkedAt ?? this.since;
  }

  set checkedAt(at: number) {
    this.#checkedAt = at;
  }

  /** A copy of the caller's own, or with `share` the one frozen value. */
  take(share: boolean): unknown {
    return this.value.take(share);
  }

  /** Whether it has expired by age, whatever writes have done to it. */
  isPastTtl(now: number): boolean {
    return now >= this.storedAt + this.ttlMs;
  }

  /** XFetch: the chance that a call is elected to rebuild grows as expiry nears, and faster for a slow load. */
  elects(now: number): boolean {
    if (now < this.refreshAfter) return false;
    return now - this.loadMs * Math.log(Math.random()) >= this.expiresAt - this.#leadMs();
  }

  expire(at: number): void {
    this.#refreshAfter = Math.min(this.refreshAfter, at);
    this.#expiredAt = Math.min(this.expiresAt, at);
  }

  /** With this little time left every call is elected, so that the rebuild can end before the entry does. */
  #leadMs(): number {
    return 2 * this.loadMs + Math.min(50, this.ttlMs / 10);
  }
}
