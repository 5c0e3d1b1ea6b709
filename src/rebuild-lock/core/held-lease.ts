import { LazyAbort } from '../../base/abort.js';
import { describe, ignore, UsageError } from '../../base/errors.js';
import { invalidOption } from '../../base/options.js';
import { LockLostError } from '../errors.js';
import type { Hold } from './hold.js';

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
  /** Safe to repeat, and never rejects: a failure is a `releaseFailed` event. */
  release(): Promise<void>;
}

const DONE = Promise.resolve();

export class HeldLease implements Lease {
  readonly #holds: Hold[] = [];
  readonly #abort = new LazyAbort();
  readonly #owner: HeldLease | undefined;
  #released: Promise<void> | undefined;

  constructor(owner?: HeldLease) {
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
    throw new UsageError('UNSUPPORTED', `The ${hold.ledger.store.name} store gives no fences`, { key });
  }

  assertHeld(): void {
    if (!this.#released) for (const hold of this.#holds) hold.check();
    this.throwIfLost();
    if (this.#released) throw new LockLostError('it was released', { key: this.#holds[0]?.key });
  }

  async downgrade(): Promise<void> {
    this.assertHeld();
    for (const hold of this.#holds) hold.checkDowngrade();
    await Promise.all(this.#holds.map((hold) => hold.downgrade()));
    this.throwIfLost();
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
    return this.#released;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  add(hold: Hold): void {
    this.#holds.push(hold);
    hold.enter(this.#abort);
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
