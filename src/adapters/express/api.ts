import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Request } from 'express';
import type { Cache, CallOptions, Tags } from '../../cache-aside/api.js';

/** Middleware for Express 4 and 5. */
export type Middleware = (req: IncomingMessage, res: ServerResponse, next: (error?: unknown) => void) => void;

/** A degraded response. It is never stored, and is sent with `Cache-Control: no-store` unless it has its own. */
export interface FallbackResponse {
  /** Default 200. */
  status?: number;
  headers?: OutgoingHttpHeaders;
  /** A string is sent as plain text, bytes as they are, and anything else as JSON. */
  body?: unknown;
}

type Timing = 'jitter' | 'earlyRefresh' | 'staleMs' | 'staleIfErrorMs' | 'waitMs' | 'softTimeoutMs' | 'loadTimeoutMs';

/** The options that `singleFlight` and `frontCache` have in common. */
export interface HttpOptions<Req> extends Pick<CallOptions, Timing | 'name' | 'onResult'> {
  cache: Cache;
  /** For `cache.invalidateTags`. */
  tags?: Tags | ((req: Req) => Tags);
  /** When it returns true, the request goes to the handler, and nothing is read or stored. */
  bypass?: (req: Req) => boolean;
  /** What to send in place of a 5xx, when there is no usable old copy. */
  fallback?: (error: unknown, req: Req) => FallbackResponse | PromiseLike<FallbackResponse>;
  /** A larger body is sent, but not shared. Default 1 MiB, at most 8 MiB. */
  maxBodyBytes?: number;
}

/** Options of `singleFlight`. */
export interface SingleFlightOptions<Req = Request> extends HttpOptions<Req> {
  /**
   * Who may get the same response: everyone who reaches the middleware, or the requests for which the function returns
   * the same id. A request for which it returns nothing is not cached.
   */
  scope: 'shared' | ((req: Req) => string | number | null | undefined);
  /** How long a response is fresh. 0 shares it only with the requests now waiting. Default: the cache's. */
  ttlMs?: number | ((response: { status: number }) => number);
}

/** Options of `frontCache`. Stale copies are served only if `staleMs` or `staleIfErrorMs` is given here. */
export interface FrontCacheOptions extends HttpOptions<IncomingMessage> {
  /** The longest that a response is fresh, whatever lifetime it states. Default: no limit. */
  ttlMs?: number;
  /** Serves and stores `public` responses for requests with a Cookie header too. Default false. */
  allowCookie?: boolean;
  /** Serves and stores `public` responses for requests with an Authorization header too. Default false. */
  allowAuthorization?: boolean;
}
