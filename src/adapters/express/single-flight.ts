import type { ServerResponse } from 'node:http';
import type { Request } from 'express';
import { UsageError } from '../../base/errors.js';
import { invalidOption } from '../../base/options.js';
import type { Core } from '../../cache-aside/core.js';
import { scopePrefix } from '../../cache-aside/keys.js';
import type { Middleware, SingleFlightOptions } from './api.js';
import { Exchange, markBypass, type Target, unfit } from './exchange.js';
import { names } from './headers.js';
import { entryId, forwarding, origin } from './ids.js';
import { leadOf } from './lead.js';
import { type Config, checkOptions, configure } from './options.js';
import { routeRule } from './policy.js';
import { nextRank, type Route, siteOf, watchErrors } from './site.js';
import { variantOf } from './stored.js';

type Scope = SingleFlightOptions['scope'];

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

  const sites = new WeakMap<object, { site: string; config: Config }>();
  function settle(req: Request): { site: string; config: Config } {
    const route: Route | undefined = req.route;
    // A name has a circuit breaker, and one route that hangs should not shut the others.
    const name = given.name ?? (route ? `GET ${route.path}`.slice(0, 256) : 'singleFlight');
    const place = { site: siteOf(rank, req), config: configure({ ...given, name }, rule, false) };
    if (route) watchErrors(route);
    sites.set(route ?? sites, place);
    return place;
  }

  return function singleFlight(message, res, next) {
    const req = message as Request;
    if (req.method !== 'GET' && req.method !== 'HEAD') return next();
    const { site, config } = sites.get(req.route ?? sites) ?? settle(req);
    const target = unfit(req) ?? exemption(config, req, res) ?? locate(site, scope, core, req, res);
    const outer = leadOf(res);
    if (typeof target === 'string') {
      outer?.refuse('nested');
      markBypass(res, target);
      return next();
    }
    const exchange = new Exchange(config, req, res, target, next);
    // The middleware closest to the handler knows best. A `frontCache` may keep a copy that is purged along with it.
    if (outer && !(outer.config.isFront && scope === 'shared' && target.scopes === UNSCOPED)) outer.refuse('nested');
    else if (outer && exchange.tags.some((tag) => !outer.tags.includes(tag))) outer.refuse('nested-tags');
    exchange.start();
  };
}

function checkScope(value: unknown): Scope {
  if (value === 'shared' || typeof value === 'function') return value as Scope;
  throw invalidOption('scope', SCOPES, value);
}

function exemption({ bypass, core }: Config, req: Request, res: ServerResponse): string | undefined {
  if (bypass?.(req) || core.config.defaults.bypass?.()) return 'bypass';
  // What such a wrapper does for one request, such as adding its id or hiding a field, would be recorded for all.
  return Object.hasOwn(res, 'json') || Object.hasOwn(res, 'send') ? 'wrapped-send' : undefined;
}

/** Where the request's response is kept, or why it has no place. */
function locate(site: string, scope: Scope, core: Core, req: Request, res: ServerResponse): Target | string {
  const tenant = tenantOf(core);
  let owner = '';
  if (scope !== 'shared') {
    const id = scope(req);
    if (id === undefined || id === null || id === '' || tenant === undefined) return 'no-scope';
    owner = scopePrefix(() => id);
  }
  const { originalUrl: url } = req;
  const routed = req.baseUrl + req.url;
  const forwarded = forwarding(req);
  // Whether Express believes those headers depends on who sent them.
  const believed = forwarded && `${forwarded} ${req.protocol} ${req.hostname}`;
  const vary = res.getHeader('vary');
  const variant = vary === undefined ? '' : variantOf(names(vary), req.headers);
  const address = `${origin(req)}\n${url}\n${routed === url ? '' : routed}\n${believed}\n${variant}`;
  const scopes = tenant || owner ? [...new Set(['', tenant ?? '', owner])] : UNSCOPED;
  return { id: entryId(site, `${tenant ?? ''}\n${owner}\n${address}`), url, scopes };
}

/** The prefix of the cache's own scope. `undefined` where it names no tenant, as on a public page. */
function tenantOf(core: Core): string | undefined {
  try {
    return scopePrefix(core.config.defaults.scope);
  } catch {
    return undefined;
  }
}
