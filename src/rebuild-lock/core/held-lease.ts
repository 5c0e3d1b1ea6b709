import { LazyAbort } from '../../base/abort.js';
import { describe, ignore, UsageError } from '../../base/errors.js';
import { applyOptions, invalidOption, milliseconds } from '../../base/options.js';
import { LockLostError } from '../errors.js';
import type { Hold, HoldParts } from './hold.js';
import { claimTokenOf, writeToken } from './resume-token.js';

/** Options of `lease.detach`. */
export interface DetachOptions {
  /** How long the lock stands unless it is resumed. Default: the lease's own `leaseMs`. */
  leaseMs?: number | undefined;
}

/** The right to one lock, or to all locks of a multi-lock, until it is released or lost. */
export interface Lease extends AsyncDisposable {
  /** The locks' names, sorted. */
  readonly keys: readonly string[];
  /**
   * Grows with each exclusive holder of the key. Send it with every write, so that the guarded resource can refuse a
   * holder that was paused. Reading it throws on Redlock, which has none, and on a multi-lock, which has `fenceOf`.
   */
  readonly fence: bigint;
  /** Aborts with a `LockLostError` when the lease is lost. A release does not abort it. */
  readonly signal: AbortSignal;
  /** The fence of one key of a multi-lock. */
  fenceOf(key: string): bigint;
  /** Throws `LockLostError` unless the lease stands. It reads the clock, so it is right after a long pause too. */
  assertHeld(): void;
  /** Turns an exclusive lock into a read lock, with no gap in which a writer could enter. */
  downgrade(): Promise<void>;
  /**
   * Ends this lease and keeps the lock, for `locks.resume(token)` in any process. Until then nobody renews it. If the
   * store cannot detach, the lease stands. If the store fails, the lease is lost and the lock is freed.
   */
  detach(options?: DetachOptions): Promise<string>;
  /** Safe to repeat, and never rejects: a failure is a `releaseFailed` event. */
  release(): Promise<void>;
}

/** Anything shorter than 100 is nearly always seconds given by mistake. */
export const checkLeaseMs = milliseconds(100);

const DONE = Promise.resolve();

export class HeldLease implements Lease {
  readonly #holds: Hold[] = [];
  readonly #abort = new LazyAbort();
  readonly #owner: HeldLease | undefined;
  readonly #onLeft: ((hold: Hold) => void) | undefined;
  #released: Promise<void> | undefined;

  /** `onLeft` is told of each hold as the lease is released. */
  constructor(owner?: HeldLease, onLeft?: (hold: Hold) => void) {
    this.#onLeft = onLeft;
    this.#owner = owner;
  }

  get keys(): string[] {
    return this.#holds.map((hold) => hold.key);
  }

  get fence(): bigint {
    if (this.#holds.length === 1) return this.fenceOf((this.#holds[0] as Hold).key);
    throw new UsageError('UNSUPPORTED', 'A multi-lock has a fence for each key. Use lease.fenceOf(key)');
  }

  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  fenceOf(key: string): bigint {
    const hold = this.#holds.find((held) => held.key === key);
    if (!hold) throw new UsageError('INVALID_ARGUMENT', `This lease is not for the lock ${describe(key)}`);
    if (hold.fence !== undefined) return hold.fence;
    throw new UsageError('UNSUPPORTED', `The ${hold.parts.store.name} store gives no fences`, { key });
  }

  assertHeld(): void {
    if (!this.#released) for (const hold of this.#holds) hold.check();
    this.throwIfLost();
    if (this.#released) throw new LockLostError('it was released or detached', { key: this.#holds[0]?.key });
  }

  async downgrade(): Promise<void> {
    this.assertHeld();
    for (const hold of this.#holds) hold.checkDowngrade();
    await Promise.all(this.#holds.map((hold) => hold.downgrade()));
    this.throwIfLost();
  }

  async detach(options?: DetachOptions): Promise<string> {
    const { permits, claim } = this.#holds[0] as Hold;
    const { leaseMs } = applyOptions({ leaseMs: claim.leaseMs }, options, { leaseMs: checkLeaseMs });
    this.assertHeld();
    for (const hold of this.#holds) hold.checkDetach();
    const token = writeToken({ keys: this.keys, permits, leaseMs: claim.leaseMs });
    const claimToken = claimTokenOf(token);
    this.#released = DONE;
    const results = await Promise.allSettled(this.#holds.map((hold) => hold.detach(claimToken, leaseMs)));
    const failed = results.find((result) => result.status === 'rejected');
    if (!failed) return token;
    // Nobody gets the token, so the other locks of a multi-lock would stand until their lease ran out.
    await Promise.all(results.map((result) => result.status === 'fulfilled' && result.value()));
    throw failed.reason;
  }

  release(): Promise<void> {
    if (this.#released) return this.#released;
    // Listeners run during the release, and may release again.
    this.#released = DONE;
    const holds = this.#holds;
    this.#released =
      holds.length === 1
        ? ((holds[0] as Hold).leave(this.#abort) ?? DONE)
        : Promise.all(holds.map((hold) => hold.leave(this.#abort))).then(ignore);
    if (this.#onLeft) for (const hold of holds) this.#onLeft(hold);
    return this.#released;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  add(hold: Hold): void {
    this.#holds.push(hold);
    hold.enter(this.#abort);
  }

  /** Throws unless it can be the `owner` of a call for these keys, on the locks that have these parts. */
  checkReentry(keys: readonly string[], permits: number, parts: HoldParts): void {
    this.assertHeld();
    for (const key of keys) {
      const hold = this.find(key);
      if (hold && hold.parts !== parts) {
        throw new UsageError('INVALID_OPTION', 'Option owner is a lease from another createLocks()', { key });
      }
      const refusal = hold?.upgradeError(permits);
      if (refusal) throw refusal;
    }
  }

  /** The holds that it is in and that stand. */
  liveHolds(): Hold[] {
    if (this.#released) return [];
    for (const hold of this.#holds) hold.check();
    return this.#holds.filter((hold) => !hold.lost);
  }

  /** The hold on `key` of this lease, or of the leases that it was taken under. */
  find(key: string): Hold | undefined {
    return (this.#released ? undefined : this.#holds.find((hold) => hold.key === key)) ?? this.#owner?.find(key);
  }

  /** Throws if the lease was lost before it was released. */
  throwIfLost(): void {
    if (this.#abort.reason) throw this.#abort.reason;
  }
}

/** By shape: the lease can come from the other build of the package. */
export function isLease(value: unknown): value is HeldLease {
  return typeof (value as HeldLease | null | undefined)?.throwIfLost === 'function';
}

export function checkOwner(value: unknown, name: string): HeldLease {
  if (isLease(value)) return value;
  throw invalidOption(name, 'a lease from withLock or acquire', value);
}
