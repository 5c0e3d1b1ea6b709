import { dependencyTag, EVERYTHING, scopesTag } from '../keys.js';
import type { Entry } from './entry.js';
import { Failures } from './failures.js';
import type { Memory } from './memory.js';
import { isUsable, isWithin, type SubscriptionState, trustedUntil, type Writes } from './trust.js';
import type { Write, WriteLog } from './write-log.js';

/** What this process knows without asking Redis: its entries, its failures and the recent writes. */
export class Local {
  readonly memory: Memory | undefined;
  readonly log: WriteLog;
  readonly failures = new Failures();
  readonly subscription: SubscriptionState | undefined;
  readonly #outageTtlMs: number;

  constructor(
    memory: Memory | undefined,
    log: WriteLog,
    subscription: SubscriptionState | undefined,
    outageTtlMs: number,
  ) {
    this.memory = memory;
    this.log = log;
    this.subscription = subscription;
    this.#outageTtlMs = outageTtlMs;
  }

  /** The key's entry in memory, fresh or stale, if it may be used. */
  entry(id: string, now: number): Entry | undefined {
    const entry = this.memory?.get(id);
    if (entry === undefined) return undefined;
    if (now < this.#trustedUntil(entry) && isWithin(entry, now, Number.POSITIVE_INFINITY)) {
      // Every write so far has been applied to the entries in memory.
      entry.checkedAt = now;
      return entry;
    }
    this.memory?.invalidate(id);
    return undefined;
  }

  /** Hands out the value of an entry that `entry` has just given, and lets later hits skip that check. */
  take(entry: Entry, share: boolean): unknown {
    const value = entry.take(share);
    this.memory?.resize(entry);
    this.memory?.index(entry, Math.min(entry.expiresAt, entry.refreshAfter, this.#trustedUntil(entry)), share);
    return value;
  }

  /** Keeps an entry that is current. */
  keep(entry: Entry): void {
    this.failures.forget(entry.id);
    if (entry.ttlMs > 0) this.memory?.put(entry);
    else this.memory?.invalidate(entry.id);
  }

  /** The source has answered that there is no such value. Redis counts that as a write if it had one. */
  drop(id: string, hadValue: boolean): void {
    this.failures.forget(id);
    this.memory?.invalidate(id);
    if (hadValue) this.memory?.invalidateTag(dependencyTag(id));
  }

  /** The writes that an entry outside memory has missed. */
  writesSince(entry: Entry): Writes {
    return this.log.since(entry.checkedAt, entry.id, entry.tags);
  }

  /** Whether an entry that a flight holds may go to a caller who accepts `staleMs` of staleness. */
  mayUse(entry: Entry, now: number, staleMs: number): boolean {
    return now < this.#trustedUntil(entry) && isUsable(entry, this.writesSince(entry), now, staleMs);
  }

  /** Makes a write take effect in this process. */
  apply(write: Write): void {
    const { target, id, keepStale } = write;
    const { memory, failures } = this;
    const at = this.log.record(write);
    const expiredAt = keepStale ? at : undefined;
    if (target === 'key') {
      memory?.invalidate(id, expiredAt);
      failures.forget(id);
    } else if (id === EVERYTHING) {
      memory?.invalidateAll(expiredAt);
      failures.outdate(undefined);
      return;
    }
    for (const tag of target === 'tag' ? [id] : tagsReachedBy(write)) {
      memory?.invalidateTag(tag, expiredAt);
      failures.outdate(tag);
    }
  }

  #trustedUntil(entry: Entry): number {
    return trustedUntil(entry, this.subscription, this.#outageTtlMs);
  }
}

function tagsReachedBy({ id, kind }: Write): string[] {
  if (kind === 'refresh') return [];
  return kind === 'set' ? [dependencyTag(id)] : [dependencyTag(id), scopesTag(id)];
}
