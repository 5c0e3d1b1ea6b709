import type { Clock } from '../../base/clock.js';
import { dependencyTag, EVERYTHING, keyOfTag } from '../keys.js';
import { NO_WRITES, type Writes } from './trust.js';

/** An invalidation of one key or one tag. */
export interface Write {
  target: 'key' | 'tag';
  id: string;
  keepStale: boolean;
  holdMs: number;
  /**
   * It comes with a new value, and to everyone but its sender is an invalidation that reaches less far. A `set` leaves
   * the key's entries in other scopes, and a `refresh` also those that depend on it.
   */
  kind?: 'set' | 'refresh' | undefined;
}

/** The last writes to one key or tag. */
class Mark {
  removedAt = 0;
  expiredAt = 0;
  expiredBefore = 0;
  setAt = 0;
  refreshedAt = 0;
}

/** The writes of one stretch of time, and how many of the operations that began in it are still under way. */
export class Period {
  readers = 0;
  bytes = 0;
  lastWriteAt = 0;
  readonly key = new Map<string, Mark>();
  readonly tag = new Map<string, Mark>();
}

/** About 100 000 writes. An operation that is still under way after twice as many counts as overruled. */
const MAX_PERIOD_BYTES = 16 * 1024 * 1024;
const MIN_PERIOD_BYTES = 16 * 1024;
const MARK_BYTES = 130;
/** Past this many holds at once, the new ones apply to every key. */
const MAX_HOLDS = 1_000_000;
/** A load that began in a hold is not stored after it, so a hold is remembered for this long past its end. */
const HOLD_MEMORY_MS = 60_000;

/**
 * The recent writes that this process has made or heard of, for judging the reads and loads that they may have
 * overtaken. It keeps a write for as long as an operation that began before it is under way.
 */
export class WriteLog {
  readonly #clock: Clock;
  #current = new Period();
  #previous = new Period();
  #lastWriteAt = 0;
  #forgottenAt = 0;
  readonly #holds = { key: new Map<string, number>(), tag: new Map<string, number>() };
  #lastHoldEnd = 0;
  /** The end of the holds that were forgotten, or did not fit. */
  #generalHoldEnd = 0;
  #pruneHoldsAt = 1024;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Call before an operation that will ask for `since`, and give the result to `leave` when it is over. */
  enter(): Period {
    this.#current.readers++;
    return this.#current;
  }

  leave(period: Period): void {
    period.readers--;
  }

  /** Returns the moment of the write. */
  record({ target, id, keepStale, holdMs, kind }: Write): number {
    const at = this.#clock.now();
    const { bytes } = this.#current;
    if (bytes > (this.#previous.readers === 0 ? MIN_PERIOD_BYTES : MAX_PERIOD_BYTES)) this.#startPeriod();
    const period = this.#current;
    let mark = period[target].get(id);
    if (mark === undefined) {
      mark = new Mark();
      period[target].set(id, mark);
      period.bytes += MARK_BYTES + id.length;
    }
    if (keepStale) [mark.expiredBefore, mark.expiredAt] = [mark.expiredAt, at];
    else mark[kind === 'set' ? 'setAt' : kind === 'refresh' ? 'refreshedAt' : 'removedAt'] = at;
    if (holdMs > 0) this.#hold(this.#holds[target], id, at, at + holdMs);
    this.#lastWriteAt = period.lastWriteAt = at;
    return at;
  }

  /** What has been written after `moment` to a key, to any of these tags, or to everything. */
  since(moment: number, id: string | undefined, tags: readonly string[]): Writes {
    if (moment > this.#lastWriteAt && moment >= this.#lastHoldEnd) return NO_WRITES;
    const found = { ...NO_WRITES, isRemoved: moment < this.#forgottenAt, isHeld: moment < this.#generalHoldEnd };
    this.#collect(found, moment, 'tag', EVERYTHING, undefined);
    if (id !== undefined) this.#collect(found, moment, 'key', id, 'refresh');
    for (const tag of tags) {
      const key = keyOfTag(tag);
      if (key === undefined) this.#collect(found, moment, 'tag', tag, undefined);
      else this.#collect(found, moment, 'key', key, tag === dependencyTag(key) ? 'set' : undefined);
    }
    return found;
  }

  /** `upTo` is the weakest kind of write that counts. */
  #collect(
    found: { -readonly [Name in keyof Writes]: Writes[Name] },
    since: number,
    target: Write['target'],
    id: string,
    upTo: Write['kind'],
  ): void {
    if (since < this.#lastHoldEnd && since < (this.#holds[target].get(id) ?? 0)) found.isHeld = true;
    for (const period of [this.#current, this.#previous]) {
      const mark = period.lastWriteAt > since ? period[target].get(id) : undefined;
      if (mark === undefined) continue;
      if (Math.max(mark.removedAt, upTo ? mark.setAt : 0, upTo === 'refresh' ? mark.refreshedAt : 0) > since)
        found.isRemoved = true;
      // After several expiries the time of the first is lost, but it was later than `since`.
      const expiredAt = mark.expiredBefore > since ? since : mark.expiredAt;
      if (mark.expiredAt > since) found.expiredAt = Math.min(found.expiredAt, expiredAt);
    }
  }

  #startPeriod(): void {
    // The operations that began in the dropped period have ended, or count as overruled from now on.
    this.#forgottenAt = this.#previous.lastWriteAt;
    this.#previous = this.#current;
    this.#current = new Period();
  }

  #hold(holds: Map<string, number>, id: string, now: number, end: number): void {
    if (holds.size >= this.#pruneHoldsAt) {
      for (const [held, ended] of holds) {
        if (ended + HOLD_MEMORY_MS > now) continue;
        this.#generalHoldEnd = Math.max(this.#generalHoldEnd, ended);
        holds.delete(held);
      }
      this.#pruneHoldsAt = Math.max(1024, holds.size * 2);
    }
    if (holds.size < MAX_HOLDS) holds.set(id, Math.max(holds.get(id) ?? 0, end));
    else this.#generalHoldEnd = Math.max(this.#generalHoldEnd, end);
    this.#lastHoldEnd = Math.max(this.#lastHoldEnd, end);
  }
}
