import { readFileSync } from 'node:fs';
import { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { createCache } from 'herdgate';
import { frontCache, purge, singleFlight } from 'herdgate/express';
import { describe, expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { gate } from '../support/gate.js';
import { landed, times, useServers, versions } from './support.js';

const suite = useCaches('memory');
const serve = useServers();
const file = fileURLToPath(import.meta.url);

describe.each(versions)('%s', (_, express) => {
  /** One route behind the middleware. The handler is told how many times it has run. */
  async function route(handler, options = {}, cacheOptions = {}) {
    const cache = await suite.open(cacheOptions);
    const app = express().set('env', 'test');
    let runs = 0;
    app.all(/.*/, singleFlight({ cache, scope: 'shared', ...options }), (req, res) => handler(req, res, ++runs));
    const get = await serve(app);
    const ask = (...args: Parameters<typeof get>) => get(...args).finally(() => landed(cache));
    return { cache, app, get, ask, runs: () => runs };
  }
  const count = (_req, res, run) => res.json(run);

  test('runs the handler once for a herd, and then serves hits', async () => {
    const hold = gate();
    const { get, runs } = await route(async (_req, res) => {
      await hold.opened;
      res.set('Link', ['</a>', '</b>']).json({ id: 7 });
    });
    const herd = times(20, () => get('/p'));
    await get.arrived(20);
    hold.open();
    const replies = [...(await herd), await get('/p')];
    expect(runs()).toBe(1);
    expect(replies.map((reply) => reply.cache).sort()).toEqual([
      'fwd=miss',
      ...Array(19).fill('fwd=miss; collapsed'),
      'hit',
    ]);
    const own = { date: 0, age: 0, 'cache-status': 0 };
    for (const { body, headers } of replies) {
      expect({ ...headers, ...own, body }).toEqual({ ...replies[0].headers, ...own, body: '{"id":7}' });
    }
  });

  test('Age counts up, and a client cannot force a load', async () => {
    const { ask, runs } = await route(count);
    await ask('/');
    const headers = { 'cache-control': 'no-cache, max-age=0', pragma: 'no-cache' };
    await expect.poll(async () => Number((await ask('/', headers)).headers.age), { interval: 200 }).toBeGreaterThan(0);
    expect(runs()).toBe(1);
  });

  test('keeps binary bodies, pieces, encodings, a reused buffer and the arguments of writeHead', async () => {
    const { ask } = await route((_req, res) => {
      const reused = Buffer.from([0, 255, 128]);
      res.writeHead(200, 'Fine', ['X-A', '1', 'X-A', '2']);
      res.write(reused, () => {
        reused.fill(9);
        res.write('c3a9', 'hex');
        Readable.from(['é', new Uint8Array([1])]).pipe(res);
      });
    });
    const expected = { message: 'Fine', headers: { 'x-a': '1, 2' }, bytes: Buffer.from('00ff80c3a9c3a901', 'hex') };
    expect(await ask('/')).toMatchObject(expected);
    expect(await ask('/')).toMatchObject({ ...expected, cache: 'hit' });
  });

  test("a leader's conditional request gets its 304, and fills the cache with the full response", async () => {
    const { ask, runs } = await route((_req, res) => res.set('ETag', '"a"').send('full'));
    expect(await ask('/', { 'if-none-match': '"a"' })).toMatchObject({ status: 304, body: '', cache: 'fwd=miss' });
    expect(await ask('/')).toMatchObject({ status: 200, body: 'full' });
    expect(await ask('/', { 'if-none-match': '"b", W/"a"' })).toMatchObject({ status: 304, cache: 'hit' });
    expect(await ask('/', { 'if-none-match': '"b"' })).toMatchObject({ status: 200, body: 'full' });
    expect(runs()).toBe(1);
  });

  test('HEAD never stands in for GET, but GET does for HEAD', async () => {
    const { ask, runs } = await route((_req, res) => res.send('full'));
    const head = { status: 200, body: '', headers: { 'content-length': '4' } };
    expect(await ask('/a', {}, { method: 'HEAD' })).toMatchObject(head);
    expect(await ask('/a', {}, { method: 'HEAD' })).toMatchObject({ ...head, cache: 'hit' });
    expect((await ask('/a')).body).toBe('full');
    await ask('/b');
    expect(await ask('/b', {}, { method: 'HEAD' })).toMatchObject({ ...head, cache: 'hit' });
    expect(runs()).toBe(3);
  });

  test('ranges are cut from the whole, and a part is never stored', async () => {
    const whole = readFileSync(file, 'latin1');
    const { ask, runs } = await route((_req, res) => res.sendFile(file, { dotfiles: 'allow' }));
    expect(await ask('/', { range: 'bytes=0-5' })).toMatchObject({ status: 206, body: whole.slice(0, 6) });
    const { bytes, headers } = await ask('/');
    expect(bytes.length).toBe(whole.length);
    expect(await ask('/', { range: 'bytes=-4', 'if-range': headers['last-modified'] })).toMatchObject({
      status: 206,
      body: whole.slice(-4),
      headers: { 'content-range': `bytes ${whole.length - 4}-${whole.length - 1}/${whole.length}` },
    });
    expect((await ask('/', { range: 'bytes=0-5', 'if-range': '"old"' })).status).toBe(200);
    expect((await ask('/', { range: 'bytes=9999999-' })).status).toBe(416);
    expect((await ask('/', { range: 'pages=1' })).status).toBe(200);
    expect(runs()).toBe(2);
    expect((await ask('/', { 'if-match': '"old"' })).status).toBe(412);
  });

  test.each([
    ['a 404', (res) => res.sendStatus(404), 'hit'],
    ['a 204', (res) => res.sendStatus(204), 'hit'],
    ['a 301', (res) => res.redirect(301, '/new'), 'hit'],
    ['a 302 with a lifetime', (res) => res.set('Cache-Control', 'max-age=9').redirect('/new'), 'hit'],
    ['a 302', (res) => res.redirect('/login'), 'status'],
    ['a 401', (res) => res.sendStatus(401), 'status'],
    ['a 500', (res) => res.sendStatus(500), 'error'],
    ['a cookie', (res) => res.cookie('a', 'b').end(), 'set-cookie'],
    ['a cookie in writeHead', (res) => res.writeHead(200, { 'set-cookie': 'a=b' }).end(), 'set-cookie'],
    ['No-Store', (res) => res.set('Cache-Control', 'No-Store').end(), 'no-store'],
    ['private', (res) => res.set('Cache-Control', 'max-age=9, Private="x"').end(), 'private'],
    ['Vary: *', (res) => res.vary('*').end(), 'vary'],
    ['a large body', (res) => res.send('x'.repeat(101)), 'too-large'],
    ['a large body in pieces', (res) => Readable.from(['x'.repeat(60), 'y'.repeat(60)]).pipe(res), 'too-large'],
  ])('%s', async (_name, send, verdict) => {
    const { ask, runs } = await route((_req, res) => send(res), { maxBodyBytes: 100, staleMs: 60_000 });
    const { status, body } = await ask('/');
    // After a stall the marker has expired, and the request leads.
    const cache = verdict === 'hit' ? verdict : expect.stringMatching(`detail=${verdict}$|^fwd=miss$`);
    const second = await ask('/');
    expect(second).toMatchObject({ status, body, cache });
    expect(runs()).toBe(verdict === 'hit' ? 1 : 2);
  });

  test('other methods, and a GET with a body, go to the handler', async () => {
    const { ask } = await route(count);
    await ask('/');
    expect((await ask('/', {}, { method: 'POST' })).body).toBe('2');
    expect((await ask('/', { 'content-length': '2' }, { body: '{}' })).body).toBe('3');
    expect((await ask('/')).body).toBe('1');
  });

  test('each waiter on a cold key gets its own variant, with one run for each', async () => {
    const hold = gate();
    const { get, runs } = await route(async (req, res) => {
      await hold.opened;
      res.vary('Accept-Language').send(req.get('accept-language') ?? 'none');
    });
    const asks = [{ 'accept-language': 'de' }, { 'accept-language': 'fr' }, { 'accept-language': '' }, {}];
    const round = () => times(12, async (at) => (await get('/', asks[at % 4])).body);
    const herd = round();
    await get.arrived(12);
    hold.open();
    const expected = Array(3).fill(['de', 'fr', '', 'none']).flat();
    expect([await herd, await round(), runs()]).toEqual([expected, expected, 4]);
  });

  test('the key holds the host, the query, what a trusted proxy says, and all of a long URL', async () => {
    const { ask, app } = await route((req, res) => res.send(`${req.protocol}://${req.hostname}${req.originalUrl}`));
    app.set('trust proxy', true);
    const long = `/?${'x'.repeat(12_000)}`;
    for (const cache of ['fwd=miss', 'hit']) {
      for (const [path, headers, body] of [
        ['/', {}, 'http://shop.test/'],
        ['/?a', {}, 'http://shop.test/?a'],
        ['/', { host: 'other.test' }, 'http://other.test/'],
        ['/', { 'x-forwarded-host': 'third.test' }, 'http://third.test/'],
        ['/', { 'x-forwarded-proto': 'https' }, 'https://shop.test/'],
        [`${long}1`, {}, `http://shop.test${long}1`],
        [`${long}2`, {}, `http://shop.test${long}2`],
      ] as const) {
        expect(await ask(path, headers)).toMatchObject({ body, cache });
      }
    }
  });

  test('scopes keep users apart, and no scope means no cache', async () => {
    const handler = (req, res, run) => res.set('Cache-Control', 'private').send(`${req.get('user')} ${run}`);
    const { ask } = await route(handler, { scope: (req) => req.get('user') });
    const bodies = [];
    for (const user of ['a', 'b', 'a', 'b', '', '']) bodies.push((await ask('/', { user })).body);
    expect(bodies).toEqual(['a 1', 'b 2', 'a 1', 'b 2', ' 3', ' 4']);
  });

  test('a scope that is no id is an error for the error handler', async () => {
    const { ask, runs } = await route(count, { scope: () => ({ id: 1 }) });
    expect(await ask('/')).toMatchObject({ status: 500, body: expect.stringContaining('scope function returned') });
    expect(runs()).toBe(0);
  });

  test('routes that answer the same URL keep apart, even with one middleware and one handler factory', async () => {
    const cached = singleFlight({ cache: await suite.open(), scope: 'shared' });
    const say = (text) => (_req, res) => res.send(text);
    const staff = express.Router().use((req, _res, next) => next(req.get('staff') ? undefined : 'router'));
    const app = express().use('/v1', staff.get('/x', cached, say('staff')));
    app.use(
      ['/v1', '/v2'],
      express.Router().get('/x', cached, (req, res) => say(req.baseUrl)(req, res)),
    );
    const get = await serve(app);
    for (let round = 0; round < 2; round++) {
      expect((await get('/v1/x', { staff: '1' })).body).toBe('staff');
      expect((await get('/v1/x')).body).toBe('/v1');
      expect((await get('/v2/x')).body).toBe('/v2');
    }
  });

  test("a shared middleware for the whole app yields to a route's own scope", async () => {
    const cache = await suite.open();
    const app = express().use(singleFlight({ cache, scope: 'shared' }));
    let runs = 0;
    app.get('/me', singleFlight({ cache, scope: (req) => req.get('user') }), (req, res) => {
      res.send(`${req.get('user')} ${++runs}`);
    });
    const get = await serve(app);
    const bodies = [];
    for (const user of ['a', 'b', 'a', '']) bodies.push((await get('/me', { user })).body);
    expect(bodies).toEqual(['a 1', 'b 2', 'a 1', ' 3']);
  });

  test("the cache's default scope and bypass apply, and its default fallback does not", async () => {
    let tenant: string | undefined = 'a';
    let inTransaction = false;
    const defaults = { scope: () => tenant, bypass: () => inTransaction, fallback: () => 'not a response' };
    const handler = (req, res, run) => res.status(req.url === '/bad' ? 500 : 200).json(run);
    const { ask, cache } = await route(handler, { tags: 'all' }, defaults);
    const as = async (name) => {
      tenant = name;
      return (await ask('/')).body;
    };
    expect([await as('a'), await as('b'), await as(undefined), await as('a')]).toEqual(['1', '2', '3', '1']);
    await cache.invalidateTags('all');
    expect([await as('a'), await as('b')]).toEqual(['4', '2']);
    inTransaction = true;
    expect(await as('b')).toBe('5');
    inTransaction = false;
    expect(await ask('/bad')).toMatchObject({ status: 500, body: '6' });
  });

  test('purge reaches every host, scope, variant and spelling of a URL, and no other URL', async () => {
    const handler = (_req, res, run) => res.vary('Lang').json(run);
    const { ask, cache } = await route(handler, { scope: (req) => req.get('user') ?? 'a' });
    const asks = [
      ['/caf%C3%A9', {}],
      ['/caf%C3%A9', { host: 'other.test' }],
      ['/caf%C3%A9', { user: 'b' }],
      ['/caf%C3%A9', { lang: 'de' }],
      ['/CAF%c3%a9/', {}],
      ['/caf%C3%A9?a=1&b=2', {}],
      ['/caf%C3%A9/7', {}],
    ] as const;
    const hits = async () => {
      let marks = '';
      for (const [path, headers] of asks) marks += (await ask(path, headers)).cache === 'hit' ? 'H' : '-';
      return marks;
    };
    expect([await hits(), await hits()]).toEqual(['-------', 'HHHHHHH']);
    await purge(cache, new URL('https://shop.test/café?b=2&a=1'));
    expect(await hits()).toBe('HHHHH-H');
    await purge(cache, ['/café', '/100%']);
    expect(await hits()).toBe('------H');
  });

  test('tags come from the request, and are purged for all users or for one', async () => {
    const { ask, cache } = await route(count, { scope: (req) => req.get('user'), tags: (req) => `page:${req.path}` });
    const both = async () => [(await ask('/x', { user: 'a' })).body, (await ask('/x', { user: 'b' })).body];
    expect(await both()).toEqual(['1', '2']);
    await cache.invalidateTags('page:/x', { scope: () => 'b' });
    expect(await both()).toEqual(['1', '3']);
    await cache.invalidateTags('page:/x');
    expect(await both()).toEqual(['4', '5']);
  });

  test('a handler leaves the slots of maxConcurrentLoads to the loads that it makes', async () => {
    const handler = async (_req, res) => res.json(await cache.getOrRebuild('row', () => 7));
    const { ask, cache } = await route(handler, {}, { maxConcurrentLoads: 1 });
    expect((await ask('/')).body).toBe('7');
  });

  test('ttlMs can depend on the status', async () => {
    const handler = (req, res, run) => res.status(Number(req.url.slice(1))).json(run);
    const { ask } = await route(handler, { ttlMs: ({ status }) => (status === 404 ? 0 : 60_000) });
    const bodies = [];
    for (const path of ['/200', '/200', '/404', '/404']) bodies.push((await ask(path)).body);
    expect(bodies).toEqual(['1', '1', '2', '3']);
  });
});

test('wrong options are refused with the fix', async () => {
  const cache = createCache();
  expect(() => singleFlight({ cache })).toThrow(/scope must be 'shared', or a function/);
  expect(() => singleFlight({ scope: 'shared' })).toThrow(/cache must be the result of createCache/);
  expect(() => singleFlight('5 minutes')).toThrow(/Options must be an object/);
  expect(() => singleFlight({ cache, scope: 'shared', ttl: 5 })).toThrow(/Did you mean ttlMs/);
  expect(() => singleFlight({ cache, scope: 'shared', maxBodyBytes: 1e9 })).toThrow(/maxBodyBytes/);
  expect(() => singleFlight({ cache: createCache({ ttlMs: () => 1 }), scope: 'shared' })).toThrow(/ttlMs is required/);
  expect(() => singleFlight({ cache, scope: 'shared', resultTags: () => [] })).toThrow(/Cache-Tag/);
  expect(() => singleFlight({ cache, scope: 'shared', ignoreQuery: ['a,b'] })).toThrow(/list of parameter names/);
  expect(() => frontCache({ cache })).toThrow(/app must be a function/);
  await expect(purge(cache, 'products')).rejects.toThrow(/must begin with \//);
});
