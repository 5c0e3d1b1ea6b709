// What is particular to handlers of `Request`, with no framework and with Hono's middleware.
import { singleFlight } from 'herdgate/fetch';
import { Hono } from 'hono';
import { cors } from 'hono/cors';
import { requestId } from 'hono/request-id';
import { expect, test } from 'vitest';
import { landed, useServers } from '../express/support.js';
import { useCaches } from '../support/caches.js';

const suite = useCaches('memory');
const serve = useServers();

async function wrap(handler, options = {}) {
  const cache = await suite.open({ logger: false });
  const cached = singleFlight({ cache, scope: 'shared', ...options }, handler);
  const ask = async (headers = {}, ...rest) => {
    try {
      return await (await cached(new Request('https://shop.test/p', { headers }), ...rest)).text();
    } finally {
      await landed(cache);
    }
  };
  return { cache, cached, ask };
}

test('the handler and the options get all arguments', async () => {
  let runs = 0;
  const scope = (_request, { tenant }) => tenant;
  const { ask } = await wrap((_request, { tenant }) => new Response(`${tenant} ${++runs}`), { scope });
  for (const expected of ['a 1', 'b 2', 'a 1']) expect(await ask({}, { tenant: expected[0] })).toBe(expected);
});

test.each([
  ['get', (request) => request.headers.get('X-Who')],
  ['has', (request) => (request.headers.has('x-who') ? 'ann' : null)],
  ['a copy', (request) => new Headers(request.headers).get('x-who')],
  ['a clone', (request) => request.clone().headers.get('x-who')],
  ['iteration', (request) => Object.fromEntries(request.headers)['x-who'] ?? null],
])('a header that is read through %s is not served to others', async (_name, read) => {
  const { ask } = await wrap((request) => new Response(`${read(request)}`));
  expect([await ask({ 'x-who': 'ann' }), await ask(), await ask({ 'x-who': 'ann' })]).toEqual(['ann', 'null', 'ann']);
});

test('a response from fetch varies on the credentials that the request may have passed on', async () => {
  const { port } = await serve((req, res) => res.end(req.headers.cookie));
  const { ask } = await wrap((request) => fetch(new Request(`http://127.0.0.1:${port}/`, new Request(request))));
  for (const cookie of ['ann', 'bob']) expect(await ask({ cookie })).toBe(cookie);
});

test("a request of Next varies on its credentials if Next's store cannot be found", async () => {
  let runs = 0;
  const { cache, cached } = await wrap(() => new Response(`${++runs}`));
  const bodies = [];
  for (const cookie of ['ann', 'bob', 'ann']) {
    const request = Object.assign(new Request('https://shop.test/p', { headers: { cookie } }), { nextUrl: {} });
    bodies.push(await (await cached(request)).text());
    await landed(cache);
  }
  expect(bodies).toEqual(['1', '2', '1']);
});

test('handlers with the same source are uncached until they have names', async () => {
  const warnings: string[] = [];
  const cache = await suite.open({ logger: { warn: (line) => warnings.push(line) } });
  let runs = 0;
  const make = (name?: string) => singleFlight({ cache, scope: 'shared', name }, () => new Response(`${++runs}`));
  const twice = async (handlers) => {
    const bodies = [];
    for (const each of [...handlers, ...handlers]) {
      bodies.push(await (await each(new Request('https://shop.test/'))).text());
      await landed(cache);
    }
    return bodies.join();
  };
  expect([await twice([make(), make()]), await twice([make('a'), make('b')])]).toEqual(['1,2,3,4', '5,6,5,6']);
  expect(warnings).toEqual([expect.stringContaining('a name of its own')]);
});

test.each([
  Object.assign(new Error('NEXT_REDIRECT'), { digest: 'NEXT_REDIRECT;replace;/login;307;' }),
  new Response(null, { status: 302 }),
])('a redirect that is thrown reaches the framework, and is no failure', async (signal) => {
  const { ask, cache } = await wrap(() => Promise.reject(signal), { fallback: () => ({ body: 'fallback' }) });
  await expect(ask()).rejects.toBe(signal);
  expect(cache.stats().loads.failure).toBe(0);
});

test("Hono's context in place of the request is refused, and the advice works beside its middleware", async () => {
  let runs = 0;
  const { cached, cache } = await wrap((_request, c) => c.json({ run: ++runs, user: c.var.user }));
  const app = new Hono().use(requestId(), cors({ origin: ['https://a.test'] }), (c, next) => {
    c.set('user', c.req.header('login'));
    return next();
  });
  app.onError((error, c) => c.text(error.message, 500));
  app.get('/wrong', cached).get('/right', (c) => cached(c.req.raw, c));
  const ask = async (path, headers = {}) =>
    Promise.resolve(app.request(path, { headers })).finally(() => landed(cache));
  expect(await (await ask('/wrong')).text()).toContain('(c) => cached(c.req.raw, c)');

  const first = await ask('/right', { origin: 'https://a.test' });
  const second = await ask('/right', { origin: 'https://b.test' });
  const third = await ask('/right', { origin: 'https://a.test' });
  const allowed = [first, second, third].map(({ headers }) => headers.get('access-control-allow-origin'));
  expect(allowed).toEqual(['https://a.test', null, 'https://a.test']);
  expect(third.headers.get('cache-status')).toBe('herdgate; hit');
  expect(new Set([first, third].map(({ headers }) => headers.get('x-request-id')?.length)).size).toBe(1);
  expect(third.headers.get('x-request-id')).not.toBe(first.headers.get('x-request-id'));
  expect((await (await ask('/right', { origin: 'https://a.test', login: 'ann' })).json()).user).toBe('ann');
});
