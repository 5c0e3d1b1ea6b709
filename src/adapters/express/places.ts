// Says where in an app a middleware stands, by its route and the source of the handlers around it.
import type { Request } from 'express';
import type { Place } from '../http/mount.js';
import {
  type Chain,
  chainsOf,
  type Handler,
  handlerOf,
  type Layer,
  layersOf,
  leadsTo,
  type Route,
  type Router,
  routerOf,
} from './router.js';

/** What a `singleFlight` middleware says about itself. `rank` numbers those of one cache as they are made. */
export interface Badge {
  cache: object;
  label: string;
  rank: number;
}

export interface ExpressPlace extends Place {
  /** The route or app that it belongs to. */
  owner: unknown;
  /** Whether a request for this path could as well have come through another place that is described the same. */
  isAmbiguous(path: string, req: Request): boolean;
}

export const badges = new WeakMap<object, Badge>();

export function placeOf(middleware: object, req: Request): ExpressPlace {
  const { app } = req;
  const route: Route | undefined = req.route;
  const chains = chainsOf(routerOf(app));
  const own = (layer: Layer): boolean => handlerOf(layer) === middleware;
  const uses = chains.filter((chain) => own(last(chain)));
  const rank = unseenBefore(middleware, chains);
  // A mounted app does not know how much of the path its parents have taken.
  const isMounted = 'parent' in Object(app);
  const reached = (candidates: Chain[], path: string): Chain[] =>
    candidates.filter((chain) => (isMounted ? tailsOf(path) : [path]).some((tail) => leadsTo(chain, tail)));

  // `req.route` can be left over from a route that passed the request on.
  if (route && (uses.length === 0 || route.stack.some(own))) {
    const namesakes = chains.filter((chain) => String(last(chain).route?.path) === String(route.path));
    const mine = namesakes.filter((chain) => last(chain).route === route);
    const twins = twinsOf(mine, namesakes, describeRoute);
    const description = [sourcesOf(route), route.stack.findIndex(own), mine.map(describeRoute)];
    const isAmbiguous = (path: string): boolean => reached(twins, path).some((chain) => last(chain).route !== route);
    return { name: `GET ${route.path}`, description, rank, owner: route, isAmbiguous };
  }

  const common = { name: 'singleFlight', rank, owner: app };
  if (uses.length > 0) {
    const allUses = chains.filter((chain) => badges.has(handlerOf(last(chain))));
    const twins = twinsOf(uses, allUses, describeUse);
    return { ...common, description: uses.map(describeUse), isAmbiguous: (path) => reached(twins, path).length > 1 };
  }

  // It is called by a function of the app's, or its router is. It may stand in any router that has a route for the path.
  const isAmbiguous = (path: string, { route: taken, app: takenIn }: Request): boolean => {
    const routes = chainsOf(routerOf(app)).filter((chain) => isForGet(last(chain).route));
    if (taken && takenIn === app && !routes.some((chain) => last(chain).route === taken)) return true;
    return new Set(reached(routes, path).flatMap((chain) => chain.slice(1).at(-1)?.router ?? [])).size > 1;
  };
  return { ...common, description: describeApp(app), isAmbiguous };
}

/** The source of all of an app's handlers. */
export function describeApp(app: unknown): unknown {
  return layersOf(routerOf(app)).map(describeLayer);
}

function last(chain: Chain): Layer {
  return chain.at(-1)?.layer as Layer;
}

function isForGet(route: Route | undefined): boolean {
  return Boolean(route?.methods.get ?? route?.methods.head ?? route?.methods._all);
}

function tailsOf(path: string): string[] {
  return [...[...path.matchAll(/\//g)].map(({ index }) => path.slice(index)), '/'];
}

function twinsOf(mine: Chain[], candidates: Chain[], describe: (chain: Chain) => string): Chain[] {
  const descriptions = new Set(mine.map(describe));
  return candidates.filter((chain) => descriptions.has(describe(chain)));
}

function describeRoute(chain: Chain): string {
  return JSON.stringify([gatesOf(chain), describeLayer(last(chain))]);
}

/** Any later handler of its router may answer. */
function describeUse(chain: Chain): string {
  const { layer, router } = chain.at(-1) as Chain[number];
  const layers = layersOf(router);
  return JSON.stringify([gatesOf(chain), layers.slice(layers.indexOf(layer)).map(describeLayer)]);
}

/** The middleware on the way to a layer, which decides who gets there. */
function gatesOf(chain: Chain): unknown[] {
  return chain.flatMap(({ layer, router }) =>
    layersOf(router)
      .slice(0, layersOf(router).indexOf(layer))
      .filter((earlier) => !earlier.route && !handlerOf(earlier).stack)
      .map(describeLayer),
  );
}

function describeLayer(layer: Layer): unknown {
  if (layer.route) return sourcesOf(layer.route);
  const handler: Handler = handlerOf(layer);
  return (
    badges.get(handler)?.label ??
    (Array.isArray(handler.stack) ? layersOf(handler as Router).map(describeLayer) : String(handler))
  );
}

function sourcesOf(route: Route): unknown[] {
  return [String(route.path), Object.keys(route.methods), route.stack.map(describeLayer)];
}

/** How many of the cache's middlewares were made before this one, and are nowhere to be seen in this app. */
function unseenBefore(middleware: object, chains: Chain[]): number {
  const { cache, rank } = badges.get(middleware) as Badge;
  const seen = chains
    .flatMap((chain) => last(chain).route?.stack ?? last(chain))
    .map((at) => badges.get(handlerOf(at)));
  return rank - new Set(seen.filter((badge) => badge?.cache === cache && badge.rank < rank)).size;
}
