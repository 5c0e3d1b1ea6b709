import { type ErrorDetails, HerdgateError } from '../base/errors.js';

/** A value would not come back from the cache as it went in, or is too large. */
export class UnsupportedValueError extends HerdgateError {
  constructor(message: string, details?: ErrorDetails) {
    super('UNSUPPORTED_VALUE', message, details);
  }
}

/** The caller's `waitMs` or `softTimeoutMs` ran out before a rebuild ended. */
export class WaitTimeoutError extends HerdgateError {
  constructor(key: string, waitMs: number) {
    super('WAIT_TIMEOUT', `No rebuild ended within ${waitMs} ms`, { key });
  }
}

/** The loader ran past `loadTimeoutMs`. */
export class LoadTimeoutError extends HerdgateError {
  constructor(key: string, timeoutMs: number, hadJoiners: boolean) {
    const hint = hadJoiners ? '. If it re-enters the cache for its own key, it waits for itself' : '';
    super('LOAD_TIMEOUT', `The loader did not finish within ${timeoutMs} ms${hint}`, { key });
  }
}

/** Another process's loader failed. Only a `fallback` gets this: callers without one load for themselves. */
export class RebuildFailedError extends HerdgateError {
  constructor(key: string) {
    super('REBUILD_FAILED', 'The rebuild failed in another process', { key });
  }
}

/** Too many of the name's recent loads failed, so this one was not tried. */
export class CircuitOpenError extends HerdgateError {
  constructor(name: string, details: ErrorDetails) {
    super('CIRCUIT_OPEN', `The circuit breaker of ${JSON.stringify(name)} is open`, details);
  }
}

/** The queue behind `maxConcurrentLoads` is full. */
export class OverloadedError extends HerdgateError {
  constructor(key: string, queued: number) {
    super('OVERLOADED', `${queued} loads are already queued behind maxConcurrentLoads`, { key });
  }
}
