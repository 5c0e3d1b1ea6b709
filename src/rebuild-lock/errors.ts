import { type ErrorDetails, HerdgateError } from '../base/errors.js';

/** The lock did not become free within `waitMs`. The callback did not run. */
export class LockTimeoutError extends HerdgateError {
  static override readonly className = 'LockTimeoutError';

  constructor(key: string, waitMs: number) {
    super('LOCK_TIMEOUT', `The lock was not acquired within ${waitMs} ms`, { key });
  }
}

/** The lease ended while it was in use, so someone else may hold the lock. Work done so far is not undone. */
export class LockLostError extends HerdgateError {
  static override readonly className = 'LockLostError';

  constructor(reason: string, details: ErrorDetails) {
    super('LOCK_LOST', `The lock is no longer held: ${reason}`, details);
  }
}

/** Every attempt of `retryOnConflict` met a conflict. */
export class ConflictError extends HerdgateError {
  static override readonly className = 'ConflictError';

  constructor(attempts: number, cause: unknown) {
    super('CONFLICT', `The update met a conflict in each of ${attempts} attempts`, { cause });
  }
}
