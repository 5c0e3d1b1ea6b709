// Two routes can answer one URL, say one for staff and one for everyone else. Each needs entries of its own, under a
// name that every process running the same code arrives at.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Request } from 'express';
import type { Core } from '../../cache-aside/core.js';
import { digest } from './ids.js';
import { leadOf } from './lead.js';

/** The parts of an Express route or router that both major versions have. */
interface Stack {
  stack?: { route?: Route; handle: Stack }[];
}

export interface Route extends Required<Stack> {
  path: unknown;
  methods: { get?: boolean; _all?: boolean };
  get(handler: typeof noteError): unknown;
  all(handler: typeof noteError): unknown;
}

const counts = new WeakMap<Core, number>();

/** Numbers the middlewares and listeners of a cache in the order in which they are made. */
export function nextRank(core: Core): number {
  const rank = (counts.get(core) ?? 0) + 1;
  counts.set(core, rank);
  return rank;
}

/** Names the place of a middleware: by its rank among the cache's, and by the route that the request came through. */
export function siteOf(rank: number, req: Request): string {
  const route: Route | undefined = req.route;
  if (route === undefined) return String(rank);
  // Express 4 throws on `app.router`.
  const app = req.app as unknown as { _router?: Stack; router: Stack };
  const namesakes = routesOf(app._router ?? app.router).filter(({ path }) => String(path) === String(route.path));
  const handlers = route.stack.map(({ handle }) => String(handle)).filter((source) => source !== String(noteError));
  return `${rank}.${digest(JSON.stringify([String(route.path), namesakes.indexOf(route), handlers])).slice(0, 16)}`;
}

const watched = new WeakSet<Route>();

/**
 * An error handler may answer with any status, 200 included, and only a handler on the route itself can tell. So each
 * route that the request enters gets one: under `app.use`, or after `next('route')`, that route is still to come.
 */
export function watchErrors(req: IncomingMessage): void {
  let current: Route | undefined;
  const enter = (route: Route | undefined): void => {
    current = route;
    if (route && !watched.has(route)) watch(route);
  };
  enter((req as Request).route);
  Object.defineProperty(req, 'route', { get: () => current, set: enter, enumerable: true, configurable: true });
}

function watch(route: Route): void {
  watched.add(route);
  if (route.methods.get) route.get(noteError);
  else if (route.methods._all) route.all(noteError);
}

function noteError(error: unknown, _req: unknown, res: ServerResponse, next: (error: unknown) => void): void {
  const lead = leadOf(res);
  const { status, statusCode = status } = error as { status?: number; statusCode?: number };
  // "Not found" is an answer, however it is raised.
  if (lead && !(Number(statusCode) >= 400 && Number(statusCode) < 500)) lead.fail(error);
  next(error);
}

function routesOf({ stack = [] }: Stack): Route[] {
  return stack.flatMap(({ route, handle }) => route ?? routesOf(handle));
}
