import { LRUCache } from 'lru-cache';
import { NOTICE_MS } from '../../rebuild-lock/redis-link/subscriber.js';
import { EVERYTHING } from '../keys.js';
import type { Entry } from './entry.js';

/** An invalidation of one key or one tag. To everyone but its sender, a `set` is one too. */
export interface Write {
  target: 'key' | 'tag';
  id: string;
  keepStale: boolean;
  holdMs: number;
}

/** How well this process hears of others' writes. */
export interface Hearing {
  readonly liveSince: number | undefined;
  readonly heardAt: number;
}

/** The last writes to one tag. */
class Mark {
  removedAt = 0;
  expiredAt = 0;
  expiredBefore = 0;
  holdUntil = 0;
}

/** About 60 000 tags. Past that the oldest marks merge into one that applies to every tagged entry. */
const MAX_MARK_BYTES = 12 * 1024 * 1024;

/**
 * The writes that this process has made or heard of, and how far it can trust what it holds.
 * Invalidating a tag only leaves a mark here; each entry is checked against the marks when it is next used.
 */
export class Journal {
  /** Changes whenever an entry's last check may no longer hold. */
  version = 0;
  /** Counts all writes. */
  writes = 0;
  /** Unset without Redis, where this process makes every write. */
  hearing: Hearing | undefined;
  readonly #outageTtlMs: number;
  readonly #everything = new Mark();
  readonly #forgottenTags = new Mark();
  readonly #forgottenHolds = new Mark();
  readonly #tags = boundedMarks(this.#forgottenTags);
  readonly #heldKeys = boundedMarks(this.#forgottenHolds);
  /** When the latest subscription began, even if it has been lost since. */
  #subscribedAt = 0;
  #last = 0;

  constructor(outageTtlMs: number) {
    this.#outageTtlMs = outageTtlMs;
  }

  /** `performance.now()`, but never the same twice, so that any two moments have an order. */
  moment(): number {
    const now = performance.now();
    this.#last = now > this.#last ? now : this.#last + 1e-4;
    return this.#last;
  }

  /** Returns the moment of the write. */
  record({ target, id, keepStale, holdMs }: Write): number {
    const at = this.moment();
    this.writes++;
    if (target === 'key' && holdMs === 0) return at;
    const mark =
      target === 'key' ? markIn(this.#heldKeys, id) : id === EVERYTHING ? this.#everything : markIn(this.#tags, id);
    mark.holdUntil = Math.max(mark.holdUntil, at + holdMs);
    if (target === 'key') return at;
    this.version++;
    if (keepStale) {
      mark.expiredBefore = mark.expiredAt;
      mark.expiredAt = at;
    } else {
      mark.removedAt = at;
    }
    return at;
  }

  /** The subscriber was lost, or is live again. */
  hearingChanged(): void {
    this.#subscribedAt = this.hearing?.liveSince ?? this.#subscribedAt;
    this.version++;
  }

  /** Whether a value loaded at `since` is ruled out by a hold, a `clear` or a write to one of its tags. */
  overrules(id: string, tags: readonly string[], since: number): boolean {
    if (
      this.#heldKeys.size > 0 &&
      Math.max(this.#heldKeys.peek(id)?.holdUntil ?? 0, this.#forgottenHolds.holdUntil) > since
    ) {
      return true;
    }
    // A mark's hold ends no earlier than its last write.
    return this.#latest(tags, (mark) => mark.holdUntil) > since;
  }

  /** Whether there was a `clear` or a write to one of the tags after `since`. */
  wasWritten(tags: readonly string[], since: number): boolean {
    return this.#latest(tags, (mark) => Math.max(mark.removedAt, mark.expiredAt)) > since;
  }

  /** Applies the marks to an entry, which may expire it. False if one of them removed it. */
  check(entry: Entry): boolean {
    if (!survives(entry, this.#everything)) return false;
    const { tags } = entry;
    if (tags.length > 0 && !survives(entry, this.#forgottenTags)) return false;
    for (const tag of tags) if (!survives(entry, this.#tags.peek(tag))) return false;
    entry.checkedAt = this.#last;
    return true;
  }

  /** Whether a write after `since` may have fallen into the gap before the subscription. */
  predatesGap(since: number): boolean {
    return since < this.#subscribedAt;
  }

  /** Until when an entry may be used without asking Redis. */
  trustedUntil(entry: Entry): number {
    const { hearing } = this;
    if (hearing === undefined) return Number.POSITIVE_INFINITY;
    const isLive = hearing.liveSince !== undefined;
    const predatesGap = this.predatesGap(entry.since);
    if (predatesGap && isLive) return 0;
    if (entry.version === '') return entry.storedAt + this.#outageTtlMs;
    const confirmedAt = predatesGap ? entry.since : Math.max(entry.since, hearing.heardAt);
    // Bounded even when live, for a process that was suspended and has yet to notice what it missed.
    return confirmedAt + (isLive ? Math.max(this.#outageTtlMs, NOTICE_MS) : this.#outageTtlMs);
  }

  /** Whether an entry that this process holds may still be used, fresh or stale. */
  trusts(entry: Entry, now: number): boolean {
    return this.check(entry) && now < this.trustedUntil(entry);
  }

  #latest(tags: readonly string[], timeOf: (mark: Mark) => number): number {
    let latest = timeOf(this.#everything);
    for (const tag of tags) {
      const mark = this.#tags.peek(tag);
      latest = Math.max(latest, timeOf(this.#forgottenTags), mark ? timeOf(mark) : 0);
    }
    return latest;
  }
}

function survives(entry: Entry, mark: Mark | undefined): boolean {
  if (mark === undefined) return true;
  if (mark.removedAt > entry.checkedAt) return false;
  // After several expiries the time of the first is lost. The last check came before it.
  if (mark.expiredAt > entry.checkedAt)
    entry.expire(mark.expiredBefore > entry.checkedAt ? entry.checkedAt : mark.expiredAt);
  return true;
}

function boundedMarks(forgotten: Mark): LRUCache<string, Mark> {
  return new LRUCache<string, Mark>({
    maxSize: MAX_MARK_BYTES,
    sizeCalculation: (_, id) => 180 + id.length,
    dispose: (mark) => {
      forgotten.removedAt = Math.max(forgotten.removedAt, mark.removedAt, mark.expiredAt);
      forgotten.holdUntil = Math.max(forgotten.holdUntil, mark.holdUntil);
    },
  });
}

function markIn(marks: LRUCache<string, Mark>, id: string): Mark {
  const mark = marks.get(id) ?? new Mark();
  marks.set(id, mark);
  return mark;
}
