import { setTimeout as sleep } from 'node:timers/promises';
import { ignore } from '../../base/errors.js';
import { backoffMs } from '../../base/lease/sleeper.js';
import {
  abortSignal,
  applyOptions,
  type Checks,
  checkFunction,
  milliseconds,
  predicate,
  wholeNumber,
} from '../../base/options.js';
import { ConflictError } from '../errors.js';

/** What an attempt of `retryOnConflict` returns when someone else changed the version first. */
export const CONFLICT: unique symbol = Symbol.for('herdgate.conflict');

/** Options of `retryOnConflict`. */
export interface RetryOptions {
  /** How many attempts to make before `ConflictError`. Default 10. */
  attempts?: number | undefined;
  /** The first pause, which doubles with each conflict. Default 5. */
  delayMs?: number | undefined;
  /** The longest pause. Default 200. */
  maxDelayMs?: number | undefined;
  /** Which thrown errors are conflicts too, such as an ORM's version error. Default: none. */
  isConflict?: ((error: unknown) => boolean) | undefined;
  /** Stops the retries, with the signal's reason. */
  signal?: AbortSignal | undefined;
}

const CHECKS: Checks<RetryOptions> = {
  attempts: wholeNumber(1),
  delayMs: milliseconds(),
  maxDelayMs: milliseconds(),
  isConflict: predicate,
  signal: abortSignal,
};

/**
 * Repeats an update that is guarded by a version, with jittered pauses, for as long as it returns `CONFLICT`.
 * It takes no lock. `attempt` is given its number, from 1, and must read the row afresh each time.
 */
export async function retryOnConflict<T>(
  attempt: (attempt: number) => T | typeof CONFLICT | PromiseLike<T | typeof CONFLICT>,
  options?: RetryOptions,
): Promise<Exclude<T, symbol>> {
  checkFunction(attempt, 'attempt');
  const given = applyOptions<RetryOptions>({}, options, CHECKS);
  const { attempts = 10, delayMs = 5, maxDelayMs = 200, isConflict, signal } = given;
  for (let made = 1; ; made++) {
    signal?.throwIfAborted();
    let cause: unknown;
    try {
      const result = await attempt(made);
      if (result !== CONFLICT) return result as Exclude<T, symbol>;
    } catch (error) {
      if (!isConflict?.(error)) throw error;
      cause = error;
    }
    if (made === attempts) throw new ConflictError(attempts, cause);
    // The next round throws the signal's own reason, which Node's timer would wrap.
    await sleep(backoffMs(Math.min(made - 1, 31), delayMs, maxDelayMs), undefined, { signal }).catch(ignore);
  }
}
