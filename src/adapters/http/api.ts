import type { OutgoingHttpHeaders } from 'node:http';
import type { Cache } from '../../cache-aside/api.js';
import type { CallOptions, Tags } from '../../cache-aside/call-api.js';

/** A degraded response. It is never stored, and is sent with `Cache-Control: no-store` unless it has its own. */
export interface FallbackResponse {
  /** Default 200. */
  status?: number;
  headers?: OutgoingHttpHeaders;
  /** A string is sent as plain text, bytes as they are, and anything else as JSON. */
  body?: unknown;
}

/** What `ttlMs` and `storeIf` are told of a response. */
export interface ResponseSummary {
  status: number;
  /** The headers that would be stored, by name in lower case. */
  headers: Record<string, string | undefined>;
}

type Timing = 'jitter' | 'earlyRefresh' | 'staleMs' | 'staleIfErrorMs' | 'waitMs' | 'softTimeoutMs' | 'loadTimeoutMs';

/** The options that every `singleFlight` and `frontCache` have in common. `Rest` follows the request in calls. */
export interface HttpOptions<Req, Rest extends unknown[] = []>
  extends Pick<CallOptions, Timing | 'name' | 'onResult' | 'version'> {
  cache: Cache;
  /** For `cache.invalidateTags`. A response adds those in its `Cache-Tag` header. */
  tags?: Tags | ((req: Req, ...rest: Rest) => Tags);
  /** When it returns true, the request goes to the handler, and nothing is read or stored. */
  bypass?: (req: Req, ...rest: Rest) => boolean;
  /** What to send in place of a 5xx, when there is no usable old copy. */
  fallback?: (error: unknown, req: Req, ...rest: Rest) => FallbackResponse | PromiseLike<FallbackResponse>;
  /** With false, the response goes to the requests now waiting, and the old copy stays as it is. */
  storeIf?: (response: ResponseSummary) => boolean;
  /** With false, a write to what the handler read through the cache does not remove the response. Default true. */
  track?: boolean;
  /** A larger body is sent, but not shared. Default 1 MiB, at most 8 MiB. */
  maxBodyBytes?: number;
  /** Query parameters that are left out of the key, and that the handler does not see. `utm_*` names a prefix. */
  ignoreQuery?: string | readonly string[];
}

/** Options of `singleFlight`, in any framework. */
export interface RouteOptions<Req, Rest extends unknown[] = []> extends HttpOptions<Req, Rest> {
  /**
   * Who may get the same response: everyone who reaches the route, or the requests for which the function returns
   * the same id. A request for which it returns nothing is not cached.
   */
  scope: 'shared' | ((req: Req, ...rest: Rest) => string | number | null | undefined);
  /** How long a response is fresh. 0 shares it only with the requests now waiting. Default: the cache's. */
  ttlMs?: number | ((response: ResponseSummary) => number);
}
