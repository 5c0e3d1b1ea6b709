import { UsageError } from '../../base/errors.js';
import { checkFunction } from '../../base/options.js';
import type { RouteOptions } from '../http/api.js';
import { Mount } from '../http/mount.js';
import { checkRouteOptions } from '../http/options.js';
import { serve } from '../http/request-flow.js';
import { FetchPort } from './port.js';

/** A handler as Hono, Bun, Deno and Next call it. */
export type FetchHandler<Req extends Request = Request, Rest extends unknown[] = []> = (
  request: Req,
  ...rest: Rest
) => Response | Promise<Response>;

/** Options of `singleFlight`. Its functions get the same arguments as the handler. */
export interface SingleFlightOptions<Req extends Request = Request, Rest extends unknown[] = []>
  extends RouteOptions<Req, Rest> {}

/**
 * Wraps a handler so that it runs once for all GET requests to a URL, in all processes, and its response is stored.
 * A hit skips the whole handler, so authenticate before it. A hit in memory returns its `Response` at once.
 * Throws `UsageError` for an option that is missing, unknown or makes no sense.
 */
export function singleFlight<Req extends Request = Request, Rest extends unknown[] = []>(
  options: SingleFlightOptions<Req, Rest>,
  handler: FetchHandler<Req, Rest>,
): FetchHandler<Req, Rest> {
  const given = checkRouteOptions(options);
  checkFunction(handler, 'handler');
  const place = { name: handler.name || 'singleFlight', description: ['fetch', String(handler)] };
  const mount = new Mount(given, place).register([handler]);

  return (request, ...rest) => {
    if (typeof request?.headers?.get !== 'function') {
      const message = 'The first argument must be a Request. In Hono, write (c) => cached(c.req.raw, c)';
      return Promise.reject(new UsageError('INVALID_ARGUMENT', message));
    }
    const { method } = request;
    if (method !== 'GET' && method !== 'HEAD') return handler(request, ...rest);
    const port = new FetchPort(request, rest, () => handler(request, ...rest));
    serve(mount, port);
    return port.response;
  };
}
