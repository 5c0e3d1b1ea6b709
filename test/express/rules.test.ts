// What RFC 9110, 9111 and 9213 ask of a cache.
import { once } from 'node:events';
import { connect, createServer } from 'node:http2';
import express from 'express';
import { frontCache, purge, singleFlight } from 'herdgate/express';
import { expect, onTestFinished, test, vi } from 'vitest';
import { useCaches } from '../support/caches.js';
import { gate } from '../support/gate.js';
import { landed, useServers } from './support.js';

const suite = useCaches('memory');
const serve = useServers();
const PUBLIC = { 'Cache-Control': 'public, max-age=60' };

/** `frontCache` before a plain listener, which is told how many times it has run. */
async function front(listener, options = {}) {
  const cache = await suite.open();
  let runs = 0;
  const get = await serve(frontCache({ cache, ...options }, (req, res) => listener(req, res, ++runs)));
  return { cache, get, ask: (...args: Parameters<typeof get>) => get(...args).finally(() => landed(cache)) };
}

/** Moves the wall clock on, which the cache's clock follows. */
function skip(ms: number) {
  const { now } = Date;
  const later = now() + ms - performance.now();
  const spy = vi.spyOn(Date, 'now').mockImplementation(() => Math.round(later + performance.now()));
  onTestFinished(() => spy.mockRestore());
}

test('a request that passes through keeps both of its cookies', async () => {
  const { ask } = await front((_req, res) => res.writeHead(200, ['Set-Cookie', 'a=1', 'Set-Cookie', 'b=2']).end());
  for (const headers of [{ cookie: 'x' }, {}, {}]) {
    expect((await ask('/', headers)).headers['set-cookie']).toEqual(['a=1', 'b=2']);
  }
});

test('it serves HTTP/2, with an entry for each authority', async () => {
  const cache = await suite.open();
  let runs = 0;
  const listener = (req, res) => res.writeHead(200, { ...PUBLIC, ETag: '"a"' }).end(`${req.authority} ${++runs}`);
  const server = createServer(frontCache({ cache }, listener));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const client = connect(`http://127.0.0.1:${server.address().port}`);
  const warned = vi.spyOn(process, 'emitWarning');
  onTestFinished(() => void [client.destroy(), server.close(), warned.mockRestore()]);
  const ask = async (host, more = {}) => {
    const stream = client.request({ ':authority': host, ...more }, { endStream: true });
    const [[head], chunks] = await Promise.all([once(stream, 'response'), stream.toArray()]);
    await landed(cache);
    return `${head[':status']} ${Buffer.concat(chunks)}`;
  };
  const seen = [await ask('a.test'), await ask('b.test'), await ask('a.test')];
  expect(seen).toEqual(['200 a.test 1', '200 b.test 2', '200 a.test 1']);
  expect(await ask('a.test', { 'if-none-match': '"a"' })).toBe('304 ');
  expect(await ask('a.test', { cookie: 'x' })).toBe('200 a.test 3');
  const withBody = client.request({ ':authority': 'b.test' }, { endStream: false }).end('{}');
  expect(String(Buffer.concat(await withBody.toArray()))).toBe('b.test 4');
  await ask('a.test', { ':method': 'POST' });
  expect([await ask('a.test'), warned.mock.calls]).toEqual(['200 a.test 6', []]);
});

test.each([
  ['no-store', 'public, max-age=60', '2'],
  ['private', 'public, max-age=60', '2'],
  ['max-age=0', 'public, max-age=60', '2'],
  ['max-age=60', 'no-store', '1'],
  ['max-age=60, &&&', 'no-store', '2'],
  ['', 'public, max-age=60', '1'],
])('CDN-Cache-Control "%s" beside Cache-Control "%s"', async (forCdn, control, second) => {
  const headers = { 'CDN-Cache-Control': forCdn, 'Cache-Control': control };
  const { ask } = await front((_req, res, run) => res.writeHead(200, headers).end(`${run}`));
  await ask('/');
  expect((await ask('/')).body).toBe(second);
});

test.each([
  ['https://other.test/p', 'hit'],
  ['//other.test/p', 'hit'],
  ['https://SHOP.test/p', 'fwd=miss'],
  ['../p', 'fwd=miss'],
])('after a write with Location %s, /p is a %s', async (Location, status) => {
  const { ask } = await front((_req, res) => res.writeHead(200, { ...PUBLIC, Location }).end());
  await ask('/p');
  await ask('/orders/new', {}, { method: 'POST' });
  expect((await ask('/p')).cache).toBe(status);
});

test.each([{ ttlMs: 60_000 }, { ttlMs: () => 60_000 }, { staleIfErrorMs: 60_000 }])(
  'a redirect is not served past its own lifetime, with %o',
  async (options) => {
    const cache = await suite.open();
    let runs = 0;
    const app = express().get('/', singleFlight({ cache, scope: 'shared', ...options }), (_req, res) => {
      if (++runs > 1) res.sendStatus(500);
      else res.set('Cache-Control', 'max-age=5').redirect('/signed');
    });
    const get = await serve(app);
    await get('/').finally(() => landed(cache));
    expect((await get('/')).status).toBe(302);
    skip(6000);
    expect((await get('/')).status).toBe(500);
  },
);

test.each([
  [15_000, 'old'],
  [25_000, 'new'],
])('%d ms into max-age=10, stale-while-revalidate=10, those behind the rebuild get the %s copy', async (ms, body) => {
  const [running, hold] = [gate(), gate()];
  const { get, ask } = await front(async (_req, res, run) => {
    if (run > 1) await Promise.all([running.open(), hold.opened]);
    res
      .writeHead(200, { 'Cache-Control': 'public, max-age=10, stale-while-revalidate=10' })
      .end(run > 1 ? 'new' : 'old');
  });
  await ask('/');
  skip(ms);
  const rebuild = get('/');
  await running.opened;
  const behind = get('/');
  await (body === 'old' ? behind : get.arrived(3));
  hold.open();
  expect([(await behind).body, (await rebuild).body]).toEqual([body, 'new']);
});

test('only a URL that has been stored before counts under the limit on loads', async () => {
  const running: number[] = [];
  const { ask, cache } = await front((_req, res) => {
    running.push(cache.stats().gate.running);
    res.writeHead(200, PUBLIC).end();
  });
  await ask('/');
  await purge(cache, '/');
  await ask('/');
  expect(running).toEqual([0, 1]);
});

test('a long suffix is the whole body, and only a strong validator allows a part', async () => {
  const { ask } = await front((req, res) => {
    res.writeHead(200, { ...PUBLIC, 'Accept-Ranges': 'bytes', ETag: req.url === '/weak' ? 'W/"a"' : '"a"' });
    res.end('0123456789');
  });
  await Promise.all([ask('/weak'), ask('/strong')]);
  const whole = { status: 206, body: '0123456789', headers: { 'content-range': 'bytes 0-9/10' } };
  expect(await ask('/weak', { range: 'bytes=-50' })).toMatchObject(whole);
  expect((await ask('/weak', { range: 'bytes=-0' })).status).toBe(416);
  expect((await ask('/weak', { range: 'bytes=0-1', 'if-range': 'W/"a"' })).status).toBe(200);
  expect((await ask('/strong', { range: 'bytes=0-1', 'if-range': '"a"' })).body).toBe('01');
});

test('a hit keeps the Date on which the response was made', async () => {
  const { ask } = await front((_req, res) => res.writeHead(200, PUBLIC).end());
  const dateOf = async () => Date.parse((await ask('/')).headers.date);
  const made = await dateOf();
  await expect.poll(async () => (await ask('/')).headers.age, { interval: 100 }).toBe('2');
  expect((await dateOf()) - made).toBeLessThanOrEqual(1000);
});

test('purge refuses a pattern, and a star in the query stands for any query', async () => {
  const { ask, cache } = await front((_req, res, run) => res.writeHead(200, PUBLIC).end(`${run}`));
  for (const url of ['/p/*', '/p/:id', '/p/{id}']) await expect(purge(cache, url)).rejects.toThrow('invalidateTags');
  await Promise.all([ask('/p?page=1'), ask('/a*b')]);
  await purge(cache, ['/p?page=*', '/a%2Ab']);
  expect([(await ask('/p?page=1')).body, (await ask('/a*b')).body]).toEqual(['3', '4']);
});
