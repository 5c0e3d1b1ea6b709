import type { ServerResponse } from 'node:http';
import type { Request } from 'express';
import { forwarding } from '../http/keys.js';
import { labelOf, Mount } from '../http/mount.js';
import { originOf, setHead } from '../http/node/head.js';
import { NodePort } from '../http/node/port.js';
import type { Listener } from '../http/node/tap.js';
import { checkRouteOptions } from '../http/options.js';
import type { Reply, Run } from '../http/port.js';
import { dropIgnored, type IsIgnored, withoutIgnored } from '../http/query.js';
import { serve } from '../http/request-flow.js';
import type { Middleware, SingleFlightOptions } from './api.js';
import { badges, type ExpressPlace, placeOf } from './places.js';
import { routerOf, watchErrors } from './router.js';
import { watchIdentity } from './watch.js';
import { inheritsWrappers, isWrapped, resend, SendWatch } from './wrappers.js';

/** One middleware on one route, with what is known of Express there. */
interface Station {
  mount: Mount;
  place: ExpressPlace;
  inheritsWrappers: boolean;
}

const HAS_SLOW_SHAPES = Number.parseInt(process.versions.node, 10) < 24;
const counts = new WeakMap<object, number>();

/**
 * Express middleware that runs the rest of the route once for all GET requests to a URL, in all processes, and
 * stores the response. Middleware before it runs for every request, so put authentication there.
 * Throws `UsageError` for an option that is missing, unknown or makes no sense.
 */
export function singleFlight<Req = Request>(options: SingleFlightOptions<Req>): Middleware {
  const given = checkRouteOptions(options);
  const stations = new WeakMap<object, Station>();

  function settle(req: Request, res: ServerResponse, key: object): Station {
    const place = placeOf(middleware, req);
    const mount = new Mount(given, place).register([middleware, place.owner], req.baseUrl);
    const station = { mount, place, inheritsWrappers: inheritsWrappers(res) };
    watchErrors(routerOf(req.app));
    stations.set(key, station);
    return station;
  }

  const middleware: Middleware = function singleFlight(message, res, next) {
    const req = message as Request;
    const { method } = req;
    if (method !== 'GET' && method !== 'HEAD') return next();
    if (HAS_SLOW_SHAPES) {
      unshape(req, 'httpVersion');
      unshape(res, 'sendDate');
    }
    const key = req.route ?? req.app ?? middleware;
    const station = stations.get(key) ?? settle(req, res, key);
    serve(station.mount, new ExpressPort(station, req, res, next));
  };

  const rank = counts.get(given.cache) ?? 0;
  counts.set(given.cache, rank + 1);
  badges.set(middleware, { cache: given.cache, label: labelOf(given), rank });
  return middleware;
}

/**
 * Express swaps the prototypes of each request and response. Before Node 24 that leaves every one with a V8 shape of its
 * own, so that each use of a property misses the inline caches. Taking a property out and putting it back turns the
 * object into a dictionary, whose shape is shared. That takes a third off the cost of a hit, most of it in Node's code.
 */
function unshape<T extends object>(object: T, key: keyof T): void {
  const value = object[key];
  delete object[key];
  object[key] = value;
}

class ExpressPort extends NodePort {
  readonly url: string;
  readonly address: string;
  /** An old copy would have to go through wrappers of `res.json` that have been used already. */
  readonly canReplace: boolean;
  declare protected readonly req: Request;
  readonly #place: ExpressPlace;

  constructor({ mount, place, inheritsWrappers }: Station, req: Request, res: ServerResponse, next: () => void) {
    super(req, res, next);
    this.#place = place;
    this.url = req.originalUrl;
    this.canReplace = !inheritsWrappers && !isWrapped(res);
    const { baseUrl } = req;
    const { ignoreQuery } = mount.options;
    const routed = baseUrl + req.url;
    const rewritten = routed === this.url ? '' : ignoreQuery ? withoutIgnored(routed, ignoreQuery) : routed;
    const forwarded = forwarding(this.headers);
    // Whether Express believes those headers depends on who sent them.
    const believed = forwarded && `${forwarded} ${req.protocol} ${req.hostname}`;
    this.address = `${originOf(req)}\n${baseUrl}\n${rewritten}\n${believed}\n${this.canReplace ? '' : 'wrapped'}`;
  }

  override hideQuery(isIgnored: IsIgnored): void {
    const { req, url } = this;
    super.hideQuery(isIgnored);
    dropIgnored(req.query, isIgnored);
    req.originalUrl = withoutIgnored(url, isIgnored);
    // Loggers get the URL as it came.
    this.res.prependOnceListener('finish', () => Object.assign(req, { originalUrl: url }));
  }

  protected override write(reply: Reply): void {
    if (reply.sending === undefined) {
      super.write(reply);
      return;
    }
    setHead(this.res, reply);
    resend(this.res, reply.sending, reply.body);
  }

  protected watch(run: Run): Listener {
    const { req, res } = this;
    const path = req.baseUrl + req.path;
    const sends = this.canReplace ? undefined : new SendWatch(res, run);
    watchIdentity(run.reads, req, res);
    return {
      aside: (task) => run.aside(task),
      onHead: (head) => {
        if (this.#place.isAmbiguous(path, req)) run.refuse('ambiguous');
        return run.onHead(head);
      },
      onSent: (status, headers) => run.onSent(status, headers),
      onData: (chunk) => run.onData(chunk),
      onEnd: () => run.onEnd(sends?.sending, (body) => sends?.isUnchanged(body) ?? true),
    };
  }
}
