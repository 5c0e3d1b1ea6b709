import type { ServerResponse } from 'node:http';
import type { Request } from 'express';
import { UsageError } from '../../base/errors.js';
import { invalidOption } from '../../base/options.js';
import type { Core } from '../../cache-aside/core.js';
import { scopePrefix } from '../../cache-aside/keys.js';
import type { Middleware, SingleFlightOptions } from './api.js';
import { Exchange, markBypass, unfit } from './exchange.js';
import { names } from './headers.js';
import { entryId, forwarding, origin } from './ids.js';
import { leadOf, type Target } from './lead.js';
import { type Config, checkOptions, configure } from './options.js';
import { routeRule } from './policy.js';
import { nextRank, type Route, siteOf } from './site.js';
import { variantOf } from './stored.js';
import { inheritsWrappers, isWrapped } from './wrappers.js';

type Scope = SingleFlightOptions['scope'];

/** One middleware on one route. */
interface Site {
  id: string;
  config: Config;
  scope: Scope;
  inheritsWrappers: boolean;
}

const SCOPES = "'shared', or a function such as `(req) => req.user.id`, to say who may get the same response";
const UNSCOPED = [''];

/**
 * Express middleware that runs the rest of the route once for all GET requests to a URL, in all processes, and
 * stores the response. Middleware before it runs for every request, so put authentication there.
 * Throws `UsageError` for an option that is missing, unknown or makes no sense.
 */
export function singleFlight<Req = Request>(options: SingleFlightOptions<Req>): Middleware {
  const { scope: givenScope, ...given } = checkOptions<{ scope: Scope }>(options, { scope: checkScope });
  const scope = checkScope(givenScope);
  const core = given.cache;
  const { defaults } = core.config;
  if (given.ttlMs === undefined && typeof defaults.ttlMs === 'function') {
    throw new UsageError(
      'INVALID_OPTION',
      "Option ttlMs is required here, since the cache's own is about other values",
    );
  }
  const rule = routeRule(scope === 'shared');
  const rank = nextRank(core);

  const sites = new WeakMap<object, Site>();
  function settle(req: Request, res: ServerResponse): Site {
    const route: Route | undefined = req.route;
    // A name has a circuit breaker, and one route that hangs should not shut the others.
    const name = given.name ?? (route ? `GET ${route.path}`.slice(0, 256) : 'singleFlight');
    const config = configure({ ...given, name }, rule, false);
    const site = { id: siteOf(rank, req), config, scope, inheritsWrappers: inheritsWrappers(res) };
    sites.set(route ?? sites, site);
    return site;
  }

  return function singleFlight(message, res, next) {
    const req = message as Request;
    const { method } = req;
    if (method !== 'GET' && method !== 'HEAD') return next();
    unshape(req, 'httpVersion');
    unshape(res, 'sendDate');
    const site = sites.get(req.route ?? sites) ?? settle(req, res);
    const target = locate(site, req, res);
    const outer = leadOf(res);
    if (typeof target === 'string') {
      outer?.refuse('nested');
      markBypass(res, target);
      return next();
    }
    const exchange = new Exchange(site.config, req, res, target, next);
    // The middleware closest to the handler knows best. A `frontCache` may keep a copy that is purged along with it.
    if (outer && !(outer.config.isFront && scope === 'shared' && target.scopes === UNSCOPED)) outer.refuse('nested');
    else if (outer && exchange.tags.some((tag) => !outer.tags.includes(tag))) outer.refuse('nested-tags');
    exchange.start();
  };
}

/**
 * Express swaps the prototypes of each request and response, which leaves every one with a V8 shape of its own, so that
 * each use of a property misses the inline caches. Taking a property out and putting it back turns the object into a
 * dictionary, whose shape is shared. That takes a third off the cost of a hit, most of it in Node's own code.
 */
function unshape<T extends object>(object: T, key: keyof T): void {
  const value = object[key];
  delete object[key];
  object[key] = value;
}

function checkScope(value: unknown): Scope {
  if (value === 'shared' || typeof value === 'function') return value as Scope;
  throw invalidOption('scope', SCOPES, value);
}

/** Where the request's response is kept, or why it has no place. */
function locate(site: Site, req: Request, res: ServerResponse): Target | string {
  const { scope, config } = site;
  const { core, bypass } = config;
  const { headers } = req;
  const reason = unfit(headers);
  if (reason !== undefined) return reason;
  if (bypass?.(req) || core.config.defaults.bypass?.()) return 'bypass';
  const tenant = tenantOf(core);
  let owner = '';
  if (scope !== 'shared') {
    const id = scope(req);
    if (id === undefined || id === null || id === '' || tenant === undefined) return 'no-scope';
    owner = scopePrefix(() => id);
  }
  const { originalUrl: url } = req;
  const routed = req.baseUrl + req.url;
  const forwarded = forwarding(headers);
  // Whether Express believes those headers depends on who sent them.
  const believed = forwarded && `${forwarded} ${req.protocol} ${req.hostname}`;
  const vary = res.getHeader('vary');
  const variant = vary === undefined ? '' : variantOf(names(vary), headers);
  const address = `${origin(req, headers.host)}\n${url}\n${routed === url ? '' : routed}\n${believed}\n${variant}`;
  const scopes = tenant || owner ? [...new Set(['', tenant ?? '', owner])] : UNSCOPED;
  const wrapped = site.inheritsWrappers || isWrapped(res);
  const id = entryId(site.id, `${tenant ?? ''}\n${owner}\n${address}\n${wrapped ? 'wrapped' : ''}`);
  return { id, url, scopes, isWrapped: wrapped };
}

/** The prefix of the cache's own scope. `undefined` where it names no tenant, as on a public page. */
function tenantOf(core: Core): string | undefined {
  try {
    return scopePrefix(core.config.defaults.scope);
  } catch {
    return undefined;
  }
}
