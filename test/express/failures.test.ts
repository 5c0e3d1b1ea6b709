// needs: redis
import { purge, singleFlight } from 'herdgate/express';
import { describe, expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { gate } from '../support/gate.js';
import { landed, times, useServers, versions } from './support.js';

const serve = useServers();

describe.each([
  ['Express 5 on Redis', versions[0][1], 'redis'],
  ['Express 4 in memory', versions[1][1], 'memory'],
] as const)('%s', (_, express, tier) => {
  const suite = useCaches(tier);

  /** A route whose runs the test answers by hand: `run(n)` is the nth one's `res`. Runs past `byHand` answer at once. */
  async function route(byHand: number, options = {}, cacheOptions = {}) {
    const cache = await suite.open(cacheOptions);
    const app = express().set('env', 'test');
    const runs = [];
    app.use((_req, res, next) => {
      res.set('X-Earlier', 'kept');
      next();
    });
    app.get('/', singleFlight({ cache, scope: 'shared', ...options }), (_req, res, next) => {
      if (runs.push(Object.assign(res, { fail: next })) > byHand) res.send(`run ${runs.length}`);
    });
    const run = async (number: number) => {
      await expect.poll(() => runs.length).toBeGreaterThanOrEqual(number);
      return runs[number - 1];
    };
    const get = await serve(app);
    /** Stores "old", and expires it. */
    const makeStale = async () => {
      const first = get('/');
      (await run(1)).send('old');
      await first;
      await landed(cache);
      await purge(cache, '/', { keepStale: true });
    };
    /** A leader that the test can disconnect, with three waiters behind it. */
    const herd = async (before = 0) => {
      const client = new AbortController();
      const leader = get('/', {}, { signal: client.signal }).catch(() => undefined);
      const res = await run(before + 1);
      const waiters = times(3, () => get('/'));
      await get.arrived(before + 4);
      const leave = async () => {
        client.abort();
        await get.closed(before + 1);
      };
      return { leader, res, waiters, leave, bodies: async () => (await waiters).map(({ body }) => body).sort() };
    };
    return { cache, app, get, run, runs, makeStale, herd };
  }

  test("a leader's handler that finishes without its client still serves the waiters", async () => {
    const { herd, runs } = await route(1, {}, { leaseMs: 30_000 });
    const { res, leave, bodies } = await herd();
    await leave();
    res.send('late');
    expect([await bodies(), runs.length]).toEqual([['late', 'late', 'late'], 1]);
  });

  test.each([
    ['stays silent', () => {}],
    ['ends with nothing', (res) => res.end()],
    ['fails', (res) => res.fail(new Error('aborted'))],
  ])('if it %s once its client has left, one waiter takes over', async (_name, after) => {
    const { herd } = await route(1, { fallback: () => ({ body: 'fallback' }), loadTimeoutMs: 2000 });
    const { res, leave, bodies } = await herd();
    await leave();
    after(res);
    expect(await bodies()).toEqual(['run 2', 'run 2', 'run 2']);
  });

  test('half a body is never shared', async () => {
    const { herd } = await route(1);
    const { res, bodies } = await herd();
    res.set('Content-Length', '8').write('half');
    res.fail(new Error('broke'));
    for (const body of await bodies()) expect(body).toMatch(/^run/);
  });

  test("a leader's error is its own, and one waiter takes over", async () => {
    const { herd } = await route(1);
    const { res, leader, bodies } = await herd();
    res.fail(new Error('secret'));
    expect((await leader).status).toBe(500);
    expect(await bodies()).toEqual(['run 2', 'run 2', 'run 2']);
  });

  test('an error that the error handler answers with a 200 is not shared either', async () => {
    const { herd, app } = await route(1);
    app.use((error, _req, res, _next) => res.json({ error: error.message }));
    const { res, leader, bodies } = await herd();
    res.fail(new Error('secret'));
    expect((await leader).body).toBe('{"error":"secret"}');
    expect(await bodies()).toEqual(['run 2', 'run 2', 'run 2']);
  });

  test.each([
    ['under app.use', (app, cached) => app.use(cached)],
    ["after next('route')", (app, cached) => app.get('/', cached, (_req, _res, next) => next('route'))],
  ])('nor is such an error from a route %s', async (_name, mount) => {
    const app = express();
    let runs = 0;
    mount(app, singleFlight({ cache: await suite.open(), scope: 'shared' }));
    app.get('/', (req, res, next) => (++runs === 1 ? next(new Error('secret')) : res.send(req.route.path)));
    app.use((error, _req, res, _next) => res.send(error.message));
    const get = await serve(app);
    expect(await get('/')).toMatchObject({ status: 200, body: 'secret', cache: 'fwd=miss; detail=error' });
    expect((await get('/')).body).toBe('/');
  });

  test('a "not found" error is an answer', async () => {
    const { herd, runs } = await route(1);
    const { res, waiters } = await herd();
    res.fail(Object.assign(new Error('gone'), { status: 404 }));
    expect([(await waiters).map(({ status }) => status), runs.length]).toEqual([[404, 404, 404], 1]);
  });

  test.each([
    [{ waitMs: 50 }, 'wait-timeout'],
    [{ loadTimeoutMs: 2000 }, 'load-timeout'],
  ])('with %o a hung leader means a 503 for the waiters, and keeps its own response', async (options, detail) => {
    const { herd } = await route(1, options);
    const { res, leader, waiters } = await herd();
    for (const reply of await waiters) {
      expect(reply).toMatchObject({ status: 503, cache: `detail=${detail}`, headers: { 'retry-after': '1' } });
    }
    res.send('at last');
    expect((await leader).body).toBe('at last');
  });

  test('an event stream releases the waiters with its head, and flows at once', async () => {
    const { get, run } = await route(1);
    const heard = gate<Buffer>();
    const leader = get('/', {}, { onData: heard.open });
    const res = await run(1);
    const waiter = get('/');
    await get.arrived(2);
    res.type('text/event-stream').write('data: 1\n\n');
    expect([String(await heard.opened), (await waiter).body]).toEqual(['data: 1\n\n', 'run 2']);
    res.end();
    expect((await leader).cache).toBe('fwd=miss; detail=stream');
  });

  test('so does any body that goes on and on', async () => {
    const { herd } = await route(1);
    const { res, leader, bodies } = await herd();
    res.write('a');
    expect(await bodies()).toEqual(['run 2', 'run 3', 'run 4']);
    res.end('b');
    expect((await leader).body).toBe('ab');
  });

  test('requests do not queue for a response that was just seen to be unshareable', async () => {
    const { get, run, cache } = await route(3, { staleMs: 60_000 });
    const first = get('/');
    (await run(1)).cookie('a', 'b').end();
    await first;
    await landed(cache);
    const both = times(2, () => get('/'));
    for (const res of [await run(3), await run(2)]) res.end('own');
    expect((await both).map(({ body }) => body)).toEqual(['own', 'own']);
  });

  test('with staleMs one request rebuilds, and the others get the old copy', async () => {
    const { herd, makeStale, get, cache } = await route(2, { staleMs: 60_000 });
    await makeStale();
    const { res, leader, waiters } = await herd(1);
    for (const reply of await waiters) expect(reply).toMatchObject({ body: 'old', cache: 'hit; detail=stale' });
    res.send('new');
    expect((await leader).body).toBe('new');
    await landed(cache);
    expect((await get('/')).body).toBe('new');
  });

  test('with staleIfErrorMs the old copy replaces a failure, for the leader too', async () => {
    const { herd, makeStale } = await route(2, { staleIfErrorMs: 60_000 });
    await makeStale();
    const { res, leader, waiters } = await herd(1);
    res.set('X-Failed', 'yes').fail(new Error('down'));
    for (const reply of [await leader, ...(await waiters)]) {
      expect(reply).toMatchObject({ status: 200, message: 'OK', body: 'old', headers: { 'x-earlier': 'kept' } });
      expect(reply.headers['x-failed']).toBeUndefined();
    }
  });

  test('a fallback replaces a failure, and is never stored', async () => {
    const fallback = async (error, req) => ({ body: { url: req.url, why: error.cause.message } });
    const { herd, get } = await route(1, { fallback });
    const { res, leader, waiters } = await herd();
    res.fail(new Error('down'));
    for (const reply of [await leader, ...(await waiters)]) {
      expect(reply).toMatchObject({ body: '{"url":"/","why":"down"}', headers: { 'cache-control': 'no-store' } });
    }
    expect((await get('/')).body).toBe('run 2');
  });

  test('a purge during a run keeps its response out of the cache', async () => {
    const { get, run, cache } = await route(1);
    const leader = get('/');
    const res = await run(1);
    await purge(cache, '/');
    const later = get('/');
    await get.arrived(2);
    res.send('outdated');
    expect([(await leader).body, (await later).body, (await get('/')).body]).toEqual(['outdated', 'run 2', 'run 2']);
  });

  test('a waiter that left never runs the handler', async () => {
    const { get, run, runs, cache } = await route(1);
    const leader = get('/');
    const res = await run(1);
    const client = new AbortController();
    const waiter = get('/', {}, { signal: client.signal }).catch(() => 'left');
    await get.arrived(2);
    client.abort();
    await get.closed(1);
    res.sendStatus(500);
    await leader;
    await landed(cache);
    expect([await waiter, runs.length]).toEqual(['left', 1]);
  });

  test('closing the cache leaves every request to its handler', async () => {
    const { herd, cache, get } = await route(1);
    const { res, leader, bodies } = await herd();
    await cache.close();
    expect(await bodies()).toEqual(['run 2', 'run 3', 'run 4']);
    res.send('own');
    expect([(await leader).body, (await get('/')).body]).toEqual(['own', 'run 5']);
  });
});
