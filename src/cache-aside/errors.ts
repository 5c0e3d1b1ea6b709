import { type ErrorDetails, HerdgateError } from '../base/errors.js';

/** A value would not come back from the cache as it went in, or is too large. */
export class UnsupportedValueError extends HerdgateError {
  static override readonly className = 'UnsupportedValueError';

  constructor(message: string, details?: ErrorDetails) {
    super('UNSUPPORTED_VALUE', message, details);
  }
}

/** The caller's `waitMs` or `softTimeoutMs` ran out before a rebuild ended. */
export class WaitTimeoutError extends HerdgateError {
  static override readonly className = 'WaitTimeoutError';

  constructor(key: string, waitMs: number) {
    super('WAIT_TIMEOUT', `No rebuild ended within ${waitMs} ms`, { key });
  }
}

/** The loader ran past `loadTimeoutMs`. */
export class LoadTimeoutError extends HerdgateError {
  static override readonly className = 'LoadTimeoutError';

  constructor(key: string, timeoutMs: number) {
    super('LOAD_TIMEOUT', `The loader did not finish within ${timeoutMs} ms`, { key });
  }
}

/** Another caller's loader failed, with an error that is in another process or is not for others to see. */
export class RebuildFailedError extends HerdgateError {
  static override readonly className = 'RebuildFailedError';

  constructor(key: string) {
    super('REBUILD_FAILED', 'The rebuild failed for another caller', { key });
  }
}

/** Too many of the name's recent loads failed, so this one was not tried. */
export class CircuitOpenError extends HerdgateError {
  static override readonly className = 'CircuitOpenError';

  constructor(name: string, details: ErrorDetails) {
    super('CIRCUIT_OPEN', `The circuit breaker of ${JSON.stringify(name)} is open`, details);
  }
}

/** The source is overloaded, and the queue of loads is full. */
export class OverloadedError extends HerdgateError {
  static override readonly className = 'OverloadedError';

  constructor(key: string, queued: number) {
    super('OVERLOADED', `${queued} loads are already waiting for their turn at the source`, { key });
  }
}
