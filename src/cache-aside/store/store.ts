// What a cache asks of the tier that its processes share. All times are on this process's clock.
import type { CacheStats } from '../events.js';
import type { Entry } from '../local/entry.js';
import type { SubscriptionState } from '../local/trust.js';
import type { Write } from '../local/write-log.js';
import type { Encoded } from '../values/codec.js';
import type { Value } from '../values/value.js';

/** However often a key is written, no more of its loads than this run at once. */
export const MAX_LOADS_PER_KEY = 2;

/** The shared tier. Unless a method says otherwise, it rejects with `StoreUnavailableError` if it gets no answer. */
export interface Store {
  /** False while the store has yet to be told of a write, and so may hold a value that the write overruled. */
  readonly isTrusted: boolean;
  /** Connected, but silent for longer than `storeTimeoutMs`. Reads and claims then fail at once, and writes wait. */
  readonly isSlow: boolean;
  /** A server is down, and its commands fail at once. */
  readonly isDown: boolean;
  /** Set under `maxFleetLoads`. */
  readonly fleet: FleetShare | undefined;
  readonly subscription: SubscriptionState;
  readonly state: CacheStats['redis'];

  /** Answers later, never at once. It takes a callback because a promise for each key would slow a hit. */
  read(request: ReadRequest): void;
  /** Checks the entry again and takes the key's lease, in one step. If it rejects, it leaves no lease. */
  claim(request: ClaimRequest): Promise<Claim>;
  /** Resolves to whether the lease is still this owner's. */
  renew(lease: Lease): Promise<boolean>;
  /**
   * Frees the lease, wakes the waiters, and stores the value unless a write or a takeover came in between. It is
   * `unproven`, and not stored, if the store cannot tell whether one of the value's inputs was written.
   */
  commit(lease: Lease, draft: Draft, terms: CommitTerms): Promise<Committed | 'refused' | 'unproven'>;
  /** Frees a lease that has no value to commit. Resolves to whether it was still this owner's. */
  release(lease: Lease, ending: Ending): Promise<boolean>;
  /** Takes back a lease that was released as a `failure`, unless a write or another load has come since. */
  reclaim(lease: Lease): Promise<boolean>;
  /** Whether a load has the key's lease. False if the store does not answer. */
  isLeased(id: string): Promise<boolean>;

  /** A write that rejects is repeated as an invalidation until the store confirms it. */
  invalidate(write: Write): Promise<void>;
  /** Resolves to `undefined` if the key was only removed: it is on hold, or a later write has overtaken this one. */
  set(write: Write, draft: Draft, isOvertaken: () => boolean): Promise<Committed | undefined>;
  /** Resolves when the unconfirmed writes have been delivered, or after a few seconds. */
  replayed(): Promise<void>;

  ready(): Promise<void>;
  /** Tries to deliver the unconfirmed writes until a few seconds after `askedAt`, and reports those that it could not. */
  close(askedAt: number): Promise<void>;
}

/** What a store tells its cache unasked. */
export interface StoreListener {
  /** Another process wrote. */
  onWrite(write: Write): void;
  /** A rebuild that had waiters ended. */
  onWake(id: string): void;
  /** The subscription was lost or is live again, or the store answers again. */
  onChange(): void;
}

/** A key to read. */
export interface Wanted {
  readonly id: string;
  /** The key as the user knows it. */
  readonly key: string;
  /** The copy that this process has already, whose value need not be decoded again. */
  readonly known: Entry | undefined;
  /** The tags that the entry is likely to have. Checking them with it saves a round trip. */
  readonly tags: readonly string[];
}

export interface ReadRequest extends Wanted {
  /** Gets `undefined` if the store is unavailable or not trusted. */
  onReading(reading: Reading | undefined, now: number): void;
}

/** What the store had for a key. A store may add what it needs for the claim that follows. */
export interface Reading {
  /** Fresh or stale. Its `since` is when the request was sent. */
  readonly entry: Entry | undefined;
}

export interface ClaimRequest extends Wanted {
  /** What the flight read, and could not use. */
  readonly reading: Reading;
  readonly loadTimeoutMs: number;
  /** How long the value is likely to be kept, or 0 if only the value will tell. */
  readonly valueLifeMs: number;
  /** The same object in all claims of one wait. */
  readonly waiter: object;
  /** When the longest-waiting caller began. A value that was handed over as of a later time will do. */
  readonly waitingSince: number;
  readonly ignoresBackoff: boolean;
}

/** How many loads of the key have thrown in a row, and how many of those were failures. */
export interface Streak {
  readonly errors: number;
  readonly failures: number;
}

/** The answer to a request for a key's lease. */
export type Claim =
  | { kind: 'won'; lease: Lease | undefined; streak: Streak }
  /** Another load has the lease, for `remainingMs` unless it renews. */
  | { kind: 'held'; remainingMs: number; streak: Streak }
  /** The key keeps failing, and nobody is to load it for `remainingMs`. */
  | { kind: 'backoff'; remainingMs: number }
  /** The load that was waited for did not store its value, and left it for its waiters. */
  | { kind: 'handed'; entry: Entry; asOf: number }
  /** The entry is no longer what was read. */
  | { kind: 'changed' };

/** The right to store a key's next value. Only its store can look inside. */
export interface Lease {
  /** The store's term began no earlier. */
  readonly requestedAt: number;
  /** The store can vouch for the load's inner values only if they are read from it after this lease was won. */
  readonly needsFreshInputs: boolean;
}

export interface CommitTerms {
  /** Set if the value has tags that the claim did not name: the moment from which a write to one of those counts. */
  readonly inputsSince: number | undefined;
  /** Whether this process knows of a write that overrules the value. Asked when it has heard of all that matter. */
  isOverruled(): boolean;
  /** Other processes are to drop their copies of the old value. */
  readonly isRefresh: boolean;
}

/** A value on its way to the store. */
export interface Draft {
  text: Encoded;
  value: Value;
  ttlMs: number;
  /** How long it is kept past its TTL. */
  keepMs: number;
  tags: readonly string[];
  /** What its load passes to waiters, for tracing. */
  trace: string | undefined;
  /** It only goes to the callers who are waiting, and the old value stays. */
  leavesOld: boolean;
  /** `tags` lacks some, so that it cannot be kept. */
  hasTooManyTags: boolean;
}

/** The version that the store gave the entry, whose TTL began no earlier than `sentAt`. */
export interface Committed {
  version: number;
  sentAt: number;
}

/**
 * Why a lease ends without a value. A `failure` counts towards the back-off, and `backoff` starts it at once.
 * An `answer` removes the old value in every process.
 */
export type Ending = 'unused' | 'failure' | 'backoff' | 'answer';

export const NO_STREAK: Streak = { errors: 0, failures: 0 };

/** `store.read` as a promise. */
export function readFrom(store: Store, { id, key, known, tags }: Wanted): Promise<Reading | undefined> {
  return new Promise((onReading) => store.read({ id, key, known, tags, onReading }));
}

/** This process's part of `maxFleetLoads`. */
export interface FleetShare {
  /** How many loads it may run now. */
  readonly allowed: number;
  /** Called when `allowed` may have grown. */
  onGrowth?: () => void;
  /** How many loads it runs, and how many it would. */
  update?(running: number, wanted: number): void;
}
