// The parts of Express's router that versions 4 and 5 both have.
import type { ServerResponse } from 'node:http';
import { runOf } from '../http/runs.js';

export interface Router {
  stack: Layer[];
  use?(handler: unknown): unknown;
}

export interface Route extends Router {
  path: unknown;
  methods: { get?: boolean; head?: boolean; _all?: boolean };
}

/** Tracers replace a handler, and keep the one that they replaced. */
export type Handler = ((...args: never[]) => unknown) & Partial<Router> & { __original?: Handler };

export interface Layer {
  handle: Handler;
  route?: Route;
  /** The part of the path that matched, in the result or else on the layer. */
  match(path: string): boolean | { path: string };
  path?: string;
}

/** The layers that lead from an app to one of its handlers or routes, which is the last. */
export type Chain = { layer: Layer; router: Router }[];

const WATCHED = Symbol.for('herdgate.errors');
const passErrorOn = Object.assign(
  (error: unknown, _req: unknown, _res: unknown, next: (error: unknown) => void) => next(error),
  { [WATCHED]: true },
);

/** The layers that the app has put in a router. */
export function layersOf({ stack }: Router): Layer[] {
  return stack.filter((layer) => !(WATCHED in handlerOf(layer)));
}

/** The app's own router. Empty for a listener that is no Express app. */
export function routerOf(app: unknown): Router {
  const { _router, lazyrouter } = (app ?? {}) as { _router?: Router; lazyrouter?: unknown };
  // Express 4 throws on `app.router`.
  const router = lazyrouter || app === undefined ? _router : (app as { router?: Router }).router;
  return Array.isArray(router?.stack) ? router : { stack: [] };
}

export function handlerOf({ handle }: Layer): Handler {
  let handler = handle;
  while (handler.__original && !handler.stack) handler = handler.__original;
  return handler;
}

/** Every handler and route of a router, at any depth. */
export function chainsOf(router: Router, above: Chain = []): Chain[] {
  return layersOf(router).flatMap((layer) => {
    const chain = [...above, { layer, router }];
    const inner = handlerOf(layer);
    const isRouter = Array.isArray(inner.stack) && !above.some((link) => link.layer === layer);
    return isRouter ? chainsOf(inner as Router, chain) : [chain];
  });
}

/** Express throws for a parameter that is badly encoded, and then goes no further. */
function matchOf(layer: Layer, path: string): ReturnType<Layer['match']> {
  try {
    return layer.match(path);
  } catch {
    return false;
  }
}

/** Whether a request for `path` could come this way. */
export function leadsTo(chain: Chain, path: string): boolean {
  let rest = path;
  for (const { layer } of chain) {
    const match = matchOf(layer, rest);
    if (!match) return false;
    rest = rest.slice((match === true ? layer : match).path?.length).replace(/^\/?/, '/');
  }
  return true;
}

/**
 * An error handler may answer with any status, 200 included, and can stand in any router or route. Express tells nobody
 * that it ran, but passes each error through one method of its layers. That method is wrapped, once for all.
 */
export function watchErrors(router: Router): void {
  const [layer] = router.stack;
  // Without a layer after the routes, an error would go straight to Express's final handler.
  if (layersOf(router).length === router.stack.length) router.use?.(passErrorOn);
  const prototype = layer && Object.getPrototypeOf(layer);
  if (!prototype || prototype[WATCHED]) return;
  prototype[WATCHED] = true;
  const name = 'handleError' in prototype ? 'handleError' : 'handle_error';
  const handleError = prototype[name];
  prototype[name] = function (error: unknown, req: unknown, res: ServerResponse, next: unknown): unknown {
    // Express 4 also passes the signals of `next('router')` and `next('route')` this way.
    if (error !== 'route' && error !== 'router') runOf(res)?.onError(error);
    return handleError.call(this, error, req, res, next);
  };
}
