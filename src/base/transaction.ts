import { ambient, type Transaction } from './ambient.js';
import { StoreUnavailableError } from './errors.js';
import { checkFunction } from './options.js';

type Task = () => Promise<unknown>;

class OpenTransaction implements Transaction {
  isOpen = true;
  readonly #holdsLocks: boolean;
  readonly #invalidations: Task[] = [];
  readonly #releases: Task[] = [];

  constructor(holdsLocks: boolean) {
    this.#holdsLocks = holdsLocks;
  }

  afterEnd(invalidate: Task): void {
    this.#invalidations.push(invalidate);
  }

  holdUntilEnd(release: Task): boolean {
    if (this.#holdsLocks) this.#releases.push(release);
    return this.#holdsLocks;
  }

  /** Invalidates first, so that the next holder of a lock finds the old values gone. Resolves to the first error. */
  async end(): Promise<PromiseRejectedResult | undefined> {
    this.isOpen = false;
    ambient.leave();
    const invalidated = await Promise.allSettled(this.#invalidations.map(async (task) => task()));
    const released = await Promise.allSettled(this.#releases.map(async (task) => task()));
    // The commit is done, and the cache replays a write that Redis missed. An error would invite a second commit.
    return [...invalidated, ...released].find(
      (result): result is PromiseRejectedResult =>
        result.status === 'rejected' && !(result.reason instanceof StoreUnavailableError),
    );
  }
}

/** The transaction that this code runs in, if any. */
export function currentTransaction(): Transaction | undefined {
  const transaction = ambient.current?.transaction;
  return transaction?.isOpen ? transaction : undefined;
}

/**
 * Runs `fn`, which opens and commits a database transaction. Inside it every cache is bypassed, its writes become
 * invalidations that are made when `fn` has ended, however it ends, and a lock taken by `withLock` is held until then.
 * When they nest, the outermost counts.
 */
export function transactional<T>(fn: () => T | PromiseLike<T>): Promise<T> {
  return runTransaction(fn, true);
}

/** `transactional`. Without `holdsLocks`, only the caches join it. */
export async function runTransaction<T>(fn: () => T | PromiseLike<T>, holdsLocks: boolean): Promise<T> {
  checkFunction(fn, 'argument of transactional');
  if (currentTransaction()) return fn();
  const transaction = new OpenTransaction(holdsLocks);
  let result: T;
  try {
    // A query builder starts in its `then`, which has to be called inside.
    result = await ambient.enter({ transaction }, async () => await fn(), undefined);
  } catch (error) {
    await transaction.end();
    throw error;
  }
  const failed = await transaction.end();
  if (failed) throw failed.reason;
  return result;
}
