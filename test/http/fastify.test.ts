// What is particular to Fastify: its hooks, schemas and constraints.
import Fastify from 'fastify';
import { frontCache } from 'herdgate/express';
import { singleFlight } from 'herdgate/fastify';
import { expect, test } from 'vitest';
import { landed, useServers } from '../express/support.js';
import { useCaches } from '../support/caches.js';

const suite = useCaches('memory');
const serve = useServers();

async function site(build) {
  const cache = await suite.open({ logger: false });
  const app = Fastify();
  app.addHook('onRequest', async (request) => void Object.assign(request, { user: request.headers.login }));
  let runs = 0;
  build(app, singleFlight({ cache, scope: 'shared' }), () => ++runs);
  await app.ready();
  const ask = (headers = {}, url = '/') => app.inject({ url, headers }).finally(() => landed(cache));
  return { app, cache, ask, runs: () => runs };
}

test("the app's onSend hooks run for hits, and neither their reads nor their headers are stored", async () => {
  const { ask, runs } = await site((app, cached, run) => {
    app.addHook('onSend', async (request, reply, payload) => {
      await new Promise(setImmediate);
      reply.header('x-for', `${request.user} ${typeof payload}`);
    });
    app.get('/', cached, async () => ({ run: run() }));
  });
  for (const login of ['ann', 'bob']) expect((await ask({ login })).headers['x-for']).toBe(`${login} string`);
  expect(runs()).toBe(1);
});

test.each([
  ['onSend', (payload) => payload.replace('5', 'null')],
  ['preSerialization', (payload) => ({ ...payload, cost: null })],
])('a field that a hook on %s hides from guests is hidden from them, and from them only', async (hook, redact) => {
  for (const order of [
    ['ann', '', 'ann'],
    ['', 'ann', ''],
  ]) {
    const { ask } = await site((app, cached) => {
      app.addHook(hook, async (request, _reply, payload) => (request.user ? payload : redact(payload)));
      app.get('/', cached, async () => ({ cost: 5 }));
    });
    for (const login of order) expect((await ask(login ? { login } : {})).json()).toEqual({ cost: login ? 5 : null });
  }
});

test('a hit has only the fields of the response schema', async () => {
  const schema = { response: { 200: { type: 'object', properties: { id: { type: 'number' } } } } };
  const { ask } = await site((app, cached, run) => app.get('/', { ...cached, schema }, () => ({ id: run(), cost: 5 })));
  expect([(await ask()).body, (await ask()).body]).toEqual(['{"id":1}', '{"id":1}']);
});

test('a cookie that a hook sets keeps the response out', async () => {
  const { ask, runs } = await site((app, cached, run) => {
    app.addHook('onSend', async (_request, reply) => void reply.header('set-cookie', 'id=1'));
    app.get('/', cached, async () => ({ run: run() }));
  });
  await ask();
  expect([(await ask()).json(), runs()]).toEqual([{ run: 2 }, 2]);
});

test('versions of a route keep apart', async () => {
  const { ask } = await site((app, cached) => {
    for (const version of ['1.0.0', '2.0.0']) app.get('/', { ...cached, constraints: { version } }, () => version);
  });
  for (const version of ['1.0.0', '2.0.0', '1.0.0'])
    expect((await ask({ 'accept-version': version })).body).toBe(version);
});

test("Fastify's own error response is not stored, and a raw or Response reply goes through", async () => {
  const { ask, runs } = await site((app, cached, run) => {
    app.get('/error', cached, () => Promise.reject(new Error(`run ${run()}`)));
    app.get('/raw', cached, (_request, reply) => void reply.hijack().raw.end(`run ${run()}`));
    app.get('/response', cached, () => new Response(`run ${run()}`, { headers: { 'set-cookie': 'a=b' } }));
  });
  for (const url of ['/error', '/error', '/raw', '/raw', '/response', '/response']) {
    expect((await ask({}, url)).body).toContain(`run ${runs()}`);
  }
  expect(runs()).toBe(6);
});

test('a frontCache before Fastify keeps no page that greets its user', async () => {
  const { app, cache } = await site((app, cached) => {
    app.get('/', cached, (request, reply) =>
      reply.header('cache-control', 'public, max-age=60').send(`${request.user}`),
    );
  });
  const get = await serve(frontCache({ cache }, app.routing));
  for (const login of ['ann', 'bob']) expect((await get('/', { login }).finally(() => landed(cache))).body).toBe(login);
});
