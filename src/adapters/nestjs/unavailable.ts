import { type ArgumentsHost, Catch, ServiceUnavailableException } from '@nestjs/common';
import { BaseExceptionFilter, type HttpAdapterHost } from '@nestjs/core';
import { throwError } from 'rxjs';
import { ClosedError, StoreUnavailableError } from '../../base/errors.js';
import { CircuitOpenError, LoadTimeoutError, OverloadedError, WaitTimeoutError } from '../../cache-aside/errors.js';
import { LockTimeoutError } from '../../rebuild-lock/errors.js';

/** What a later try can cure. `LockLostError` is not among them: the work may have had its effect. */
const TEMPORARY = [
  WaitTimeoutError,
  LoadTimeoutError,
  CircuitOpenError,
  OverloadedError,
  LockTimeoutError,
  StoreUnavailableError,
  ClosedError,
];

const isTemporary = (error: unknown): boolean => TEMPORARY.some((type) => error instanceof type);

/**
 * Turns herdgate's timeouts, open breakers and outages into a `ServiceUnavailableException` with the error as its
 * `cause`, and returns any other error as it is. The response names no key.
 */
export function toHttpException(error: unknown): unknown {
  if (!isTemporary(error)) return error;
  return new ServiceUnavailableException('Service Unavailable', { cause: error, description: 'Service Unavailable' });
}

/** Matches by what the error is, not by class, so that the app's own 503s are left alone. */
// biome-ignore lint/complexity/noStaticOnlyClass: `Catch` takes a class
class Unavailable {
  static [Symbol.hasInstance](error: unknown): boolean {
    return isTemporary(error instanceof ServiceUnavailableException ? error.cause : error);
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
