// Who may have a value. These are all the rules, and none of them changes anything. Times are on this process's clock.
//
// One idea runs through them. A caller who began before a value was known to be current cannot have seen the write
// that overruled it, so that caller may still have the value. Callers who began later ask again.
import type { Entry } from './entry.js';

/** What the writes since some moment, to a key or its tags, have done to a value that was current at that moment. */
export interface Writes {
  readonly isRemoved: boolean;
  /** When a write with `keepStale` expired it, or Infinity. */
  readonly expiredAt: number;
  /** A write with `holdMs` forbade storing it. */
  readonly isHeld: boolean;
}

/** How well this process hears of other processes' writes. Without Redis there is none, since it makes every write. */
export interface SubscriptionState {
  readonly isLive: boolean;
  /** When the latest subscription began. A write before that may have gone unheard. */
  readonly subscribedAt: number;
  /** Every write before this has been heard, unless it also came before `subscribedAt`. */
  readonly heardAt: number;
  /** The longest that a dead subscription goes unnoticed. */
  readonly noticeMs: number;
}

/** What happens to a value or an error. */
export interface Verdict {
  /** Whether this process may keep it for later callers. */
  readonly keep: boolean;
  /** The waiting callers who began before this moment get it. */
  readonly cutoff: number;
}

export const EVERYONE = Number.POSITIVE_INFINITY;
export const NOBODY = Number.NEGATIVE_INFINITY;
export const NO_WRITES: Writes = { isRemoved: false, expiredAt: Number.POSITIVE_INFINITY, isHeld: false };

const KEEP_AND_SHARE: Verdict = { keep: true, cutoff: EVERYONE };

/** Whether an entry is young enough for a caller who accepts `staleMs` of staleness. */
export function isWithin(entry: Entry, now: number, staleMs: number, expiresAt = entry.expiresAt): boolean {
  return now < expiresAt + Math.min(staleMs, entry.keepMs);
}

/** Until when an entry may be used without asking Redis. */
export function trustedUntil(entry: Entry, subscription: SubscriptionState | undefined, outageTtlMs: number): number {
  if (subscription === undefined) return Number.POSITIVE_INFINITY;
  const { isLive, heardAt, noticeMs } = subscription;
  const hasGap = mayHaveMissedWrites(subscription, entry.since);
  // Redis is there to be asked, and only Redis knows what was written during the gap.
  if (hasGap && isLive) return NOBODY;
  // Redis does not have it, so other processes may have loaded a newer value without telling anyone.
  if (entry.version === 0) return entry.storedAt + outageTtlMs;
  const confirmedAt = hasGap ? entry.since : Math.max(entry.since, heardAt);
  // Bounded even when live, for a process that was frozen and has yet to notice what it missed.
  return confirmedAt + (isLive ? Math.max(outageTtlMs, noticeMs) : outageTtlMs);
}

/** Whether a flight may give the old entry that it holds to a caller who accepts `staleMs`. */
export function isUsable(entry: Entry, writes: Writes, now: number, staleMs: number): boolean {
  return !writes.isRemoved && isWithin(entry, now, staleMs, Math.min(entry.expiresAt, writes.expiredAt));
}

/**
 * An entry that Redis had. `writes` are those heard since the request was sent at `entry.since`: Redis may have
 * answered before or after them.
 */
export function judgeReading(entry: Entry, writes: Writes, now: number): Verdict {
  const isFresh = now < entry.expiresAt;
  if (isWritten(writes)) return { keep: false, cutoff: isFresh ? entry.since : NOBODY };
  return isFresh ? KEEP_AND_SHARE : { keep: true, cutoff: NOBODY };
}

/**
 * A value that another process loaded and handed to its waiters without storing it. Redis vouches for it as of `asOf`.
 * But the loading process checks its tags just before it commits, so a tag can have been invalidated in between.
 * `writes` are those to its tags since its load began.
 */
export function judgeHandOver(entry: Entry, asOf: number, writes: Writes): Verdict {
  return { keep: false, cutoff: overrules(writes) ? entry.storedAt - entry.loadMs : asOf };
}

/** What is known when this process's own loader has returned a value. */
export interface LoadFacts {
  /** Its `since` is the end of the load if Redis stored it, and otherwise the start. */
  entry: Entry;
  /** Redis turned the commit down: a write or a takeover had removed the lease, or a tag had changed. */
  isRefused: boolean;
  /** Those heard since `entry.since`. Redis has judged the earlier ones, and their notices may merely be late. */
  writes: Writes;
  endedAt: number;
  subscription: SubscriptionState | undefined;
}

/**
 * A write that lands during a load overrules it. The value is then kept nowhere, and goes only to the callers who were
 * waiting when the load began. The others go round again. Their load begins after they did, so it can serve them
 * whatever happens to it, and steady writes starve no one.
 */
export function judgeLoad({ entry, isRefused, writes, endedAt, subscription }: LoadFacts): Verdict {
  const isOverruled = isRefused || overrules(writes);
  const mayBeOld = isOverruled || (entry.version === 0 && mayHaveMissedWrites(subscription, entry.since));
  // The reply to the commit can take longer than the TTL.
  const freshUntil = entry.ttlMs > 0 ? entry.expiresAt : endedAt;
  return { keep: !isOverruled, cutoff: Math.min(mayBeOld ? entry.since : EVERYONE, freshUntil) };
}

/** What is known when this process's own loader has thrown. */
export interface FailureFacts {
  beganAt: number;
  /** Whether Redis still had the lease when it was given back. Unset if there was none, or Redis did not say. */
  wasOwner: boolean | undefined;
  /** Those heard since `beganAt`. */
  writes: Writes;
  subscription: SubscriptionState | undefined;
}

/** An error such as "not found" can be as out of date as a value. To keep it is to count it against the key. */
export function judgeFailure({ beganAt, wasOwner, writes, subscription }: FailureFacts): Verdict {
  const mayBeOld = wasOwner === false || overrules(writes) || (!wasOwner && mayHaveMissedWrites(subscription, beganAt));
  return { keep: !isWritten(writes), cutoff: mayBeOld ? beganAt : EVERYONE };
}

/** Whether these writes forbid storing a value that was current before them. */
export function overrules(writes: Writes): boolean {
  return isWritten(writes) || writes.isHeld;
}

function isWritten({ isRemoved, expiredAt }: Writes): boolean {
  return isRemoved || expiredAt !== NO_WRITES.expiredAt;
}

function mayHaveMissedWrites(subscription: SubscriptionState | undefined, since: number): boolean {
  return subscription !== undefined && since < subscription.subscribedAt;
}
