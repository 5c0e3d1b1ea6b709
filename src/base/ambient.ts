// What a call knows about the code around it: the load, the lock and the transaction that it runs in.
import { AsyncLocalStorage } from 'node:async_hooks';
import { setImmediate } from 'node:timers';

/** A stretch of code. Work that it leaves running after it has ended is no longer inside it. */
export interface Span {
  readonly isOpen: boolean;
}

/** Made closed by the lock, and opened by `enterLock`. */
interface LockSpan {
  isOpen: boolean;
}

/** A transaction, as caches and locks see it. */
export interface Transaction extends Span {
  /** Runs `invalidate` once the transaction has ended. */
  afterEnd(invalidate: () => Promise<unknown>): void;
  /** Runs `release` after the invalidations. Returns false, and does nothing, if it holds no locks. */
  holdUntilEnd(release: () => Promise<unknown>): boolean;
}

export interface Ambient {
  readonly load?: Span | undefined;
  readonly lock?: Span | undefined;
  readonly transaction?: Transaction | undefined;
}

/** After this many looks with no span open, the storage is turned off without waiting for the event loop. */
const IDLE_LOOKS = 256;

/**
 * One AsyncLocalStorage. Before Node 24, an enabled one slows every `await` in the process, so it is turned off while
 * no span is open.
 */
class AmbientStorage {
  /** Set when the cache's code is loaded. Only a cache asks whether it runs under a lock. */
  hasCaches = false;
  readonly #storage = new AsyncLocalStorage<Ambient>();
  #open = 0;
  #idleLooksLeft = 0;
  #isDisableDue = false;

  get current(): Ambient | undefined {
    if (this.#open > 0) return this.#storage.getStore();
    if (this.#idleLooksLeft > 0 && --this.#idleLooksLeft === 0) this.#storage.disable();
    return undefined;
  }

  /** Runs `fn` inside the spans of `added`, and of the code around it. Call `leave` once when those have ended. */
  enter<Argument, Result>(added: Ambient, fn: (argument: Argument) => Result, argument: Argument): Result {
    const outer = this.#open++ > 0 ? this.#storage.getStore() : undefined;
    return this.#storage.run(outer ? { ...outer, ...added } : added, fn, argument);
  }

  /** Runs `fn` as under a lock until its result has settled. Call `leaveLock` then. Without caches this costs nothing. */
  enterLock<Argument, Result>(
    lock: LockSpan,
    fn: (argument: Argument) => Result,
    argument: Argument,
  ): Result | Promise<Awaited<Result>> {
    if (!this.hasCaches) return fn(argument);
    lock.isOpen = true;
    // A query builder starts in its `then`, which `Promise.resolve` calls under the lock too.
    return this.enter({ lock }, (given) => Promise.resolve(fn(given)), argument);
  }

  leaveLock(lock: LockSpan): void {
    if (lock.isOpen) this.leave();
    lock.isOpen = false;
  }

  leave(): void {
    if (--this.#open > 0) return;
    this.#idleLooksLeft = IDLE_LOOKS;
    if (this.#isDisableDue) return;
    this.#isDisableDue = true;
    setImmediate(() => {
      this.#isDisableDue = false;
      if (this.#open === 0) this.#storage.disable();
    }).unref();
  }
}

// Registered, so that the ESM and the CommonJS build share it.
const SHARED = Symbol.for('herdgate.ambient');
const registry = globalThis as { [SHARED]?: AmbientStorage };
registry[SHARED] ??= new AmbientStorage();

export const ambient: AmbientStorage = registry[SHARED];
