// One small app on each framework, so that one suite can hold them all to the same rules.
import { Readable } from 'node:stream';
import { getRequestListener } from '@hono/node-server';
import Fastify from 'fastify';
import * as herdgateExpress from 'herdgate/express';
import * as herdgateFastify from 'herdgate/fastify';
import * as herdgateFetch from 'herdgate/fetch';
import { Hono } from 'hono';
import { versions } from '../express/support.js';

/** What a handler can read of its request. Each method reads it as that framework's users would. */
export interface Visit {
  header(name: string): string | undefined;
  allHeaders(): object;
  user(): { id: string; team?: string } | undefined;
  query(): object;
  url(): string;
}

/** An iterable body is sent in pieces, and any other object as JSON. */
export interface Answer {
  status?: number;
  headers?: Record<string, string>;
  body?: unknown;
}

export interface Site {
  /** `scope`, `tags` and `bypass` are given a `Visit`. */
  options: Record<string, unknown>;
  handler(visit: Visit): Answer | Promise<Answer>;
  /** Earlier middleware: the headers that it sets. It has signed in the user whom `X-Login` names. */
  before?(visit: Visit): Record<string, string>;
  /** The status with which the app's error handler answers. */
  errorStatus?: number;
}

const login = (name: string | undefined) => (name ? { id: name, team: 'red' } : undefined);
const isStream = (body: unknown) => typeof body === 'object' && body !== null && Symbol.asyncIterator in body;
const statusOf = (site: Site, error) => site.errorStatus ?? error.status ?? 500;

function optionsFor({ options }: Site, visitOf) {
  const adapted = { ...options };
  for (const name of ['scope', 'tags', 'bypass']) {
    const given = options[name];
    if (typeof given === 'function') adapted[name] = (...args) => given(visitOf(...args));
  }
  return adapted;
}

const onExpress = (express) => async (site: Site) => {
  const visitOf = (req): Visit => ({
    header: (name) => req.get(name),
    allHeaders: () => ({ ...req.headers }),
    user: () => req.user,
    query: () => req.query,
    url: () => req.originalUrl,
  });
  const app = express().use((req, res, next) => {
    if (req.get('x-login')) req.user = login(req.get('x-login'));
    res.set(site.before?.(visitOf(req)) ?? {});
    next();
  });
  app.all(/.*/, herdgateExpress.singleFlight(optionsFor(site, visitOf)), async (req, res, next) => {
    try {
      const { status = 200, headers = {}, body = '' } = await site.handler(visitOf(req));
      res.status(status).set(headers);
      if (isStream(body)) Readable.from(body).pipe(res);
      else res.send(body);
    } catch (error) {
      next(error);
    }
  });
  return app.use((error, _req, res, _next) => res.status(statusOf(site, error)).send(error.message));
};

async function onFastify(site: Site) {
  const visitOf = (request): Visit => ({
    header: (name) => request.headers[name.toLowerCase()],
    allHeaders: () => ({ ...request.headers }),
    user: () => request.user ?? undefined,
    query: () => request.query,
    url: () => request.url,
  });
  const app = Fastify().decorateRequest('user', null);
  app.addHook('onRequest', async (request, reply) => {
    request.user = login(request.headers['x-login']) ?? null;
    reply.headers(site.before?.(visitOf(request)) ?? {});
  });
  app.setErrorHandler((error, _request, reply) => reply.code(statusOf(site, error)).send(error.message));
  const cached = herdgateFastify.singleFlight(optionsFor(site, visitOf));
  for (const method of ['get', 'post']) {
    app[method]('/*', cached, async (request, reply) => {
      const { status = 200, headers = {}, body = '' } = await site.handler(visitOf(request));
      reply.code(status).headers(headers);
      return isStream(body) ? Readable.from(body) : body;
    });
  }
  await app.ready();
  return app.routing;
}

async function onHono(site: Site) {
  const visitOf = (_request, c): Visit => ({
    header: (name) => c.req.header(name),
    allHeaders: () => c.req.header(),
    user: () => c.get('user'),
    query: () => c.req.query(),
    url: () => c.req.url.replace(/^\w+:\/\/[^/]+/, ''),
  });
  const app = new Hono().use((c, next) => {
    c.set('user', login(c.req.header('x-login')));
    for (const [name, value] of Object.entries(site.before?.(visitOf(c.req.raw, c)) ?? {})) c.header(name, value);
    return next();
  });
  app.onError((error, c) => c.text(error.message, statusOf(site, error)));
  const cached = herdgateFetch.singleFlight(optionsFor(site, visitOf), async (request, c) => {
    const { status = 200, headers = {}, body = '' } = await site.handler(visitOf(request, c));
    if (isStream(body)) return c.body(ReadableStream.from(body).pipeThrough(new TextEncoderStream()), status, headers);
    const isData = typeof body === 'string' || body instanceof Uint8Array;
    return isData ? c.body(body || null, status, headers) : c.json(body, status, headers);
  });
  app.all('*', (c) => cached(c.req.raw, c));
  return getRequestListener(app.fetch);
}

export const frameworks = [
  ...versions.map(([name, express]) => [name, onExpress(express), herdgateExpress.purge] as const),
  ['Fastify', onFastify, herdgateFastify.purge],
  ['Hono', onHono, herdgateFetch.purge],
] as const;
