/**
 * One request for a lock. It is the same object in every call from `acquire` to `release`, so a store may keep its
 * own state for it in a `WeakMap`.
 */
export interface Claim {
  /**
   * The lock's name behind its namespace. Well-formed Unicode without braces, but otherwise anything: it can hold
   * NUL, slashes and quotes, and tens of thousands of characters. Compare it exactly.
   */
  readonly key: string;
  /** Unique in all processes. Holds only letters, digits, `_` and `-`. */
  readonly token: string;
  /** How many claims like this one may hold the lock at once: 1 is exclusive, and readers have `Infinity`. */
  readonly permits: number;
  /** How long the claim stands after each `acquire` or `renew`, whether it holds or waits. */
  readonly leaseMs: number;
  /** If false, the claim does not queue: an `acquire` that does not grant it must leave nothing behind. */
  readonly waits: boolean;
  /** Who asks, for `inspect`. */
  readonly host: string;
  readonly pid: number;
  /** When the latest `acquire` was called, on this process's own clock. Only `handOver` needs it. */
  readonly askedAt: number;
  /** Has `acquire` called again soon, or `renew` if the claim holds. Safe at any time, also while one is pending. */
  wake(): void;
  /**
   * Grants a waiting claim without another `acquire`. `askedAt` is the value that was stored with the claim: the
   * lease counts from it, so a message that arrives too late grants nothing.
   */
  handOver(grant: Grant, askedAt: number): void;
  /** Reports that the claim is gone, as when a session has expired. A holder loses its lease; a waiter asks again. */
  lose(cause: Error): void;
}

/** The claim holds the lock. */
export interface Grant {
  readonly granted: true;
  /** Larger than that of every earlier exclusive holder of the key. `undefined` if the store has no fences. */
  readonly fence: bigint | undefined;
  /** Set by a store whose claims stand for another time than the one asked for, such as a session timeout. */
  readonly leaseMs?: number;
}

/** Others are ahead of the claim. */
export interface Refusal {
  readonly granted: false;
  /** When to ask again if nothing wakes the claim. It is asked again after a third of its lease in any case. */
  readonly retryMs?: number;
}

/** A claim that holds a lock, as a store reports it. */
export interface StoredHolder {
  host: string;
  pid: number;
  /** In milliseconds since 1970. A store that does not know when it granted the claim gives when it was made. */
  since: number;
  permits: number;
}

/** The live claims on one key. */
export interface StoredLock {
  holders: StoredHolder[];
  waiters: number;
}

/** A held lock, as `list` reports it. */
export interface ListedLock extends StoredLock {
  key: string;
}

/** What `runOnce` remembers about one run of a job. */
export interface JobRecord {
  /** How many times it was started. */
  attempts: number;
  done: boolean;
}

/**
 * Where locks live. Every kind of lock is built on this one model:
 *
 * A lock is a queue of claims in order of arrival. **A claim holds the lock when all claims ahead of it have the same
 * `permits` as it has, and there are fewer than `permits` of them.** A claim leaves the queue when it is released, or
 * `leaseMs` after it was last asked for or renewed. Being granted does not extend it.
 *
 * Local queues, deadlines, retries, renewal timing and reentrancy are the caller's. For one claim, `acquire` never
 * overlaps another call; `release` may overlap `renew`, `downgrade` or `writeJob`, and those must not bring it back.
 *
 * Every method is safe to repeat and settles in bounded time. When the server did not confirm a call, it rejects with
 * `StoreUnavailableError`, and is repeated or followed by `release`. Any other error goes to the waiting callers at
 * once. A store's timers do not keep the process alive. A call that needs an optional method which the store lacks
 * is refused.
 */
export interface LockStore {
  /** For error messages. */
  readonly name: string;
  /** True if the store takes only claims with one permit. It then needs no `downgrade`. */
  readonly exclusiveOnly?: boolean;
  /** The shortest `everyMs` that it can serve, if it keeps job records for noticeably longer than it is asked to. */
  readonly shortestEveryMs?: number;
  /**
   * Puts the claim at the end of the queue, or extends it where it stands, and says whether it holds. After a refusal
   * the store should call `wake` or `handOver` when the claim's turn comes. If it cannot, it gives a short `retryMs`.
   */
  acquire(claim: Claim): Promise<Grant | Refusal>;
  /** Extends a claim that holds. False if it is gone. */
  renew(claim: Claim): Promise<boolean>;
  /**
   * Removes the claim, whether it holds, waits or is already gone, and forgets it. It is the last call for each claim,
   * except for one that does not wait and was refused. After a failure it is repeated for about one lease: a store
   * whose claims would outlive that, in a session that stays alive, goes on trying by itself.
   */
  release(claim: Claim): Promise<void>;
  /** Gives an exclusive holder `Infinity` permits in place, which lets readers right behind it in. False if it is gone. */
  downgrade?(claim: Claim): Promise<boolean>;
  /**
   * Told of a claim that has held for a moment. Until its release, the store calls `wake` whenever it may be gone, and
   * at once if it may have gone since `askedAt`. Without this, a holder finds out at its next renewal.
   */
  watch?(claim: Claim): void;
  /**
   * Puts `to` in the place of the holder that has the token of `from`, with its fence, and starts the lease of `to`.
   * `from` may stand for a claim of another process. Gives nothing if neither of them holds, and then leaves nothing
   * of `to`. A granted `to` may be left to run out, without a `release`.
   */
  transfer?(from: Claim, to: Claim): Promise<Grant | undefined>;
  inspect(key: string): Promise<StoredLock>;
  /** Up to `limit` held locks whose key starts with the text `prefix`, in any order. */
  list?(prefix: string, limit: number): Promise<ListedLock[]>;
  /** Removes the claims that hold now, and says whether there were any. It must not remove those that follow them. */
  forceRelease?(key: string): Promise<boolean>;
  /** The latest record written for the key, unless its time has passed. */
  readJob(key: string): Promise<JobRecord | undefined>;
  /**
   * Keeps a record under the claim's key for `retainMs`, beyond the claim's own life, if the claim still holds.
   * The check and the write are one atomic step. False if it is gone.
   */
  writeJob(claim: Claim, record: JobRecord, retainMs: number): Promise<boolean>;
  /** Frees what the store opened, and leaves the app's client open. Called when its last `Locks` closes. */
  close(): void | Promise<void>;
}
