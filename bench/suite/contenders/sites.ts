// Web apps that answer `/products/:id`, with each way to cache that route.
import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { ErrorRequestHandler, RequestHandler } from 'express';
import type { FastifyInstance } from 'fastify';
import type { Context, Handler, MiddlewareHandler } from 'hono';
import type { Place } from '../harness/row.js';
import { type Get, openCache, TTL_MS } from './caches.js';
import { host } from './redis.js';

export type Site = (load: Get, place: Place) => Promise<RequestListener>;

/** Serves on a free loopback port, and resolves to it. */
export async function listen(app: RequestListener): Promise<number> {
  const server = createServer(app).listen(0, host);
  await once(server, 'listening');
  return (server.address() as AddressInfo).port;
}

/** Express's own would print each error. */
const quietly: ErrorRequestHandler = (_error, _req, res, _next) => void res.sendStatus(500);

export async function expressApp(load: Get, ...middleware: RequestHandler[]): Promise<RequestListener> {
  const { default: express } = await import('express');
  const handler: RequestHandler = async (req, res) => {
    const value = await load(Number(req.params.id));
    res.set('Cache-Control', `public, max-age=${TTL_MS / 1000}`).json(value);
  };
  return express()
    .get('/products/:id', ...middleware, handler)
    .use(quietly);
}

export const expressRoute: Site = async (load, place) => {
  const { singleFlight } = await import('herdgate/express');
  return expressApp(load, singleFlight({ cache: await openCache(place), scope: 'shared' }));
};

/** By default it would store an error page too. */
export const apicache: Site = async (load) => {
  const { default: apicache } = await import('apicache');
  return expressApp(load, apicache.newInstance({ statusCodes: { include: [200], exclude: [] } }).middleware(TTL_MS));
};

export const frontCached: Site = async (load, place) => {
  const { frontCache } = await import('herdgate/express');
  return frontCache({ cache: await openCache(place) }, await expressApp(load));
};

/** The bodies, by id. The floors send these, and do nothing else. */
export type Bodies = (string | Buffer)[];

export function readyBytes(bodies: Bodies): RequestListener {
  const stored = new Map(bodies.map((body, id) => [`/products/${id}`, Buffer.from(body)]));
  return (req, res) => {
    const body = stored.get(req.url as string) as Buffer;
    res.writeHead(200, { 'content-type': 'application/json', 'content-length': body.length }).end(body);
  };
}

type ById = { Params: { id: string } };

async function fastifyApp(addRoute: (app: FastifyInstance) => unknown): Promise<RequestListener> {
  const app = (await import('fastify')).default();
  await addRoute(app);
  await app.ready();
  return app.routing;
}

export const fastifyRoute: Site = (load, place) =>
  fastifyApp(async (app) => {
    const { singleFlight } = await import('herdgate/fastify');
    const cached = singleFlight({ cache: await openCache(place), scope: 'shared' });
    app.get<ById>('/products/:id', cached, (request) => load(Number(request.params.id)));
  });

export const fastifyLcache: Site = (load) =>
  fastifyApp(async (app) => {
    await app.register((await import('fastify-lcache')).default.default, { ttlInMinutes: TTL_MS / 60_000 });
    app.get<ById>('/products/:id', (request) => load(Number(request.params.id)));
  });

export const fastifyConstant = (bodies: Bodies): Promise<RequestListener> =>
  fastifyApp((app) => {
    app.get<ById>('/products/:id', ({ params }, reply) => void reply.type('application/json').send(bodies[+params.id]));
  });

async function honoApp(...handlers: [Handler] | [MiddlewareHandler, Handler]): Promise<RequestListener> {
  const [{ Hono }, { getRequestListener }] = await Promise.all([import('hono'), import('@hono/node-server')]);
  return getRequestListener(new Hono().get('/products/:id', ...(handlers as [Handler])).fetch);
}

const honoHandler = (load: Get) => async (context: Context) =>
  context.json(await load(Number(context.req.param('id'))));

export const honoRoute: Site = async (load, place) => {
  const { singleFlight } = await import('herdgate/fetch');
  const handler = honoHandler(load);
  const cached = singleFlight({ cache: await openCache(place), scope: 'shared' }, (_, context: Context) =>
    handler(context),
  );
  return honoApp((context) => cached(context.req.raw, context));
};

/** Hono's middleware needs the web's Cache API, which Node lacks. It is given the quickest one, a Map. */
export const honoCache: Site = async (load) => {
  const stored = new Map<string, [string, ResponseInit]>();
  const store = {
    match: async (key: string) => stored.has(key) && new Response(...(stored.get(key) as [string, ResponseInit])),
    put: async (key: string, response: Response) =>
      stored.set(key, [await response.text(), { headers: [...response.headers] }]),
  };
  Object.assign(globalThis, { caches: { open: async () => store } });
  const { cache } = await import('hono/cache');
  return honoApp(cache({ cacheName: 'products', wait: true }), honoHandler(load));
};

export const honoConstant = (bodies: Bodies): Promise<RequestListener> =>
  honoApp((context) =>
    context.body(bodies[Number(context.req.param('id'))] as string, 200, { 'content-type': 'application/json' }),
  );
