import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Request } from 'express';
import type { HttpOptions, RouteOptions } from '../http/api.js';

/** Middleware for Express 4 and 5. */
export type Middleware = (req: IncomingMessage, res: ServerResponse, next: (error?: unknown) => void) => void;

/** Options of `singleFlight`. */
export interface SingleFlightOptions<Req = Request> extends RouteOptions<Req> {}

/** Options of `frontCache`. A stale copy is served only where the response, or an option given here, allows it. */
export interface FrontCacheOptions extends HttpOptions<IncomingMessage> {
  /** The longest that a response is fresh, whatever lifetime it states. Default: no limit. */
  ttlMs?: number;
  /** Serves and stores `public` responses for requests with a Cookie header too. Default false. */
  allowCookie?: boolean;
  /** The same for an Authorization header, and for any that is named like a credential, such as X-API-Key. */
  allowAuthorization?: boolean;
}
