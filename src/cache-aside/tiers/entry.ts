import type { Value } from '../values/value.js';

/** What an entry is made from. Its times are on this process's `performance.now()` clock. */
export interface EntryFacts {
  /** Names this entry in Redis. Empty if Redis does not have it. */
  version: string;
  /** A moment at which no write had yet overruled the value. */
  since: number;
  storedAt: number;
  ttlMs: number;
  /** How long it is kept past its TTL. */
  keepMs: number;
  loadMs: number;
  tags: readonly string[];
  /** What its load passes to waiters, for tracing. */
  link: string | undefined;
}

/** XFetch draws begin this many load times before the point at which an election is certain. */
const DRAW_SPAN = 4;

/** A value with its freshness, as this process knows it. */
export class Entry implements EntryFacts {
  readonly value: Value;
  readonly version: string;
  readonly since: number;
  readonly storedAt: number;
  readonly ttlMs: number;
  readonly keepMs: number;
  readonly loadMs: number;
  readonly tags: readonly string[];
  readonly link: string | undefined;
  expiresAt: number;
  /** No rebuild of it is started before this, unless a caller needs one. */
  refreshAfter: number;
  /** The journal has been checked for writes up to this moment. */
  checkedAt: number;
  /** What the memory tier counts it as. */
  bytes = 0;

  constructor(value: Value, facts: EntryFacts) {
    this.value = value;
    this.version = facts.version;
    this.since = facts.since;
    this.storedAt = facts.storedAt;
    this.ttlMs = facts.ttlMs;
    this.keepMs = facts.keepMs;
    this.loadMs = facts.loadMs;
    this.tags = facts.tags;
    this.link = facts.link;
    this.expiresAt = facts.storedAt + facts.ttlMs;
    this.checkedAt = facts.since;
    this.refreshAfter = this.expiresAt - Math.min(this.#leadMs() + DRAW_SPAN * facts.loadMs, facts.ttlMs / 2);
  }

  /** A copy of the caller's own, or with `share` the one frozen value. */
  take(share: boolean): unknown {
    return this.value.take(share);
  }

  /** Whether a caller who accepts `staleMs` of staleness may have it. */
  serves(now: number, staleMs: number): boolean {
    return now < this.expiresAt + Math.min(staleMs, this.keepMs);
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
    this.expiresAt = Math.min(this.expiresAt, at);
    this.refreshAfter = Math.min(this.refreshAfter, at);
  }

  /** With this little time left every call is elected, so that the rebuild can end before the entry does. */
  #leadMs(): number {
    return 2 * this.loadMs + Math.min(50, this.ttlMs / 10);
  }
}
