import { type ArgumentsHost, Catch, ServiceUnavailableException } from '@nestjs/common';
import { BaseExceptionFilter, type HttpAdapterHost } from '@nestjs/core';
import { throwError } from 'rxjs';
import { ClosedError, type HerdgateError, StoreUnavailableError } from '../../base/errors.js';
import { CircuitOpenError, LoadTimeoutError, OverloadedError, WaitTimeoutError } from '../../cache-aside/errors.js';
import { LockTimeoutError } from '../../rebuild-lock/errors.js';

const TITLE = 'Service Unavailable';

/** What a later try can cure. `LockLostError` is not among them: the work may have had its effect. */
const TEMPORARY = [
  [WaitTimeoutError, "the wait for another caller's load timed out"],
  [LoadTimeoutError, 'a load timed out'],
  [CircuitOpenError, 'a circuit breaker is open'],
  [OverloadedError, 'too many loads are queued'],
  [LockTimeoutError, 'the wait for a lock timed out'],
  [StoreUnavailableError, 'the store of the cache or the locks did not answer'],
  [ClosedError, 'the cache or the locks are closed'],
] as const;

const reasonFor = (error: unknown): string | undefined => TEMPORARY.find(([type]) => error instanceof type)?.[1];

/**
 * Turns herdgate's timeouts, open breakers and outages into a `ServiceUnavailableException` with the error as its
 * `cause`, and returns any other error as it is. Its message says what happened, and its HTTP response does not.
 * Neither names a key, since GraphQL and microservices pass the message to the client.
 */
export function toHttpException(error: unknown): unknown {
  const reason = reasonFor(error);
  if (reason === undefined) return error;
  const exception = new ServiceUnavailableException(TITLE, { cause: error, description: TITLE });
  exception.message = `${TITLE}: ${reason} (${(error as HerdgateError).code})`;
  return exception;
}

/** Matches by what the error is, not by class, so that the app's own 503s are left alone. */
// biome-ignore lint/complexity/noStaticOnlyClass: `Catch` takes a class
class Unavailable {
  static [Symbol.hasInstance](error: unknown): boolean {
    return reasonFor(error instanceof ServiceUnavailableException ? error.cause : error) !== undefined;
  }
}

/** Answers 503 with `Retry-After`, also for errors of the injected cache and locks. */
export class UnavailableFilter extends BaseExceptionFilter {
  static {
    Catch(Unavailable)(UnavailableFilter);
  }

  protected override readonly httpAdapterHost: HttpAdapterHost;

  constructor(adapterHost: HttpAdapterHost) {
    super();
    this.httpAdapterHost = adapterHost;
  }

  override catch(error: unknown, host: ArgumentsHost): unknown {
    const exception = toHttpException(error) as ServiceUnavailableException;
    if (host.getType() === 'rpc') return throwError(() => ({ status: 'error', message: exception.message }));
    if (host.getType() !== 'http') throw exception;
    const { httpAdapter } = this.httpAdapterHost;
    const response = host.switchToHttp().getResponse();
    // Middleware on Fastify has Node's response, and a handler has Fastify's reply, which holds it.
    if (!httpAdapter.isHeadersSent(response)) (response.raw ?? response).setHeader('Retry-After', '1');
    return super.catch(exception, host);
  }
}
