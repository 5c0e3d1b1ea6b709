import { once } from 'node:events';
import express from 'express';
import { frontCache, purge, singleFlight } from 'herdgate/express';
import { expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { landed, useServers } from './support.js';

const suite = useCaches('memory');
const serve = useServers();

/** The query names the response's Cache-Control. */
async function site(options = {}, inner = undefined, cacheOptions = {}) {
  const cache = await suite.open(cacheOptions);
  const state = { runs: 0, status: 200 };
  const app = express();
  if (inner) app.use(singleFlight({ cache, ...inner }));
  app.use((req, res) => {
    res.status(state.status).set('Cache-Control', req.query.cc ?? 'public, max-age=60');
    res.set('Link', ['</a>', '</b>']).json(++state.runs);
  });
  const get = await serve(frontCache({ cache, ...options }, app));
  const ask = (...args: Parameters<typeof get>) => get(...args).finally(() => landed(cache));
  const twice = async (...args: Parameters<typeof get>) => [(await ask(...args)).body, (await ask(...args)).body];
  return { cache, ask, twice, state };
}
const withControl = (control: string) => `/?cc=${encodeURIComponent(control)}`;

test('a hit has all headers of the response, and answers conditionals and HEAD', async () => {
  const { ask, state } = await site();
  const { date, 'cache-status': _, ...headers } = (await ask('/')).headers;
  expect(await ask('/')).toMatchObject({ body: '1', cache: 'hit', headers });
  expect(await ask('/', { 'if-none-match': headers.etag })).toMatchObject({ status: 304, body: '' });
  expect(await ask('/', {}, { method: 'HEAD' })).toMatchObject({ headers, body: '' });
  expect(state.runs).toBe(1);
});

test.each([
  ['PUBLIC, S-MAXAGE=60, max-age=0', '1'],
  ['public, max-age=99999999999999', '1'],
  ['max-age=60', '2'],
  ['public', '2'],
  ['public, max-age=0', '2'],
  ['public, max-age=60, no-cache', '2'],
  ['public, max-age=60, private', '2'],
  ['ext="public, x", max-age=60', '2'],
])('Cache-Control: %s', async (control, second) => {
  expect(await (await site()).twice(withControl(control))).toEqual(['1', second]);
});

test.each([
  ['cookie', 'allowCookie'],
  ['authorization', 'allowAuthorization'],
])('a request with %s passes through unless %s is set', async (header, option) => {
  const strict = await site();
  await strict.ask('/');
  expect(await strict.twice('/', { [header]: 'x' })).toEqual(['2', '3']);
  expect(await (await site({ [option]: true })).twice('/', { [header]: 'x' })).toEqual(['1', '1']);
});

test('a write that succeeds purges its URL, and one that is refused does not', async () => {
  const { ask, state } = await site();
  await ask('/');
  state.status = 403;
  await ask('/', {}, { method: 'DELETE' });
  expect((await ask('/')).body).toBe('1');
  state.status = 200;
  await ask('/', {}, { method: 'DELETE' });
  expect((await ask('/')).body).toBe('4');
});

test.each([
  ['public, max-age=60', { staleIfErrorMs: 60_000 }, 200],
  ['public, max-age=60, must-revalidate', { staleIfErrorMs: 60_000 }, 500],
  ['public, max-age=60', {}, 500],
  ['public, max-age=60, stale-if-error=60', {}, 200],
  ['public, max-age=60, stale-if-error=0', { staleIfErrorMs: 60_000 }, 500],
  ['public, max-age=60, stale-if-error=60, must-revalidate', {}, 500],
  ['public, s-maxage=60, stale-if-error=60', {}, 500],
])('a failure after %s expired, with %o, is a %d', async (control, options, status) => {
  const { ask, cache, state } = await site(options, undefined, { staleIfErrorMs: 60_000 });
  await ask(withControl(control));
  await purge(cache, '/', { keepStale: true });
  state.status = 500;
  expect((await ask(withControl(control))).status).toBe(status);
});

test('ttlMs caps the lifetime', async () => {
  expect(await (await site({ ttlMs: 0 })).twice('/')).toEqual(['1', '2']);
});

test("it keeps no copy of a route's response that is scoped, or that a tag would miss", async () => {
  const scoped = await site({}, { scope: (req) => req.get('user') });
  expect([(await scoped.ask('/', { user: 'a' })).body, (await scoped.ask('/', { user: 'b' })).body]).toEqual([
    '1',
    '2',
  ]);
  for (const options of [{}, { tags: 'page' }]) {
    const { twice, cache, ask } = await site(options, { scope: 'shared', tags: 'page' });
    await ask('/');
    expect((await ask('/')).cache).toMatch(options.tags ? /^fwd=miss, hit$/ : /^hit/);
    await cache.invalidateTags('page');
    expect(await twice('/')).toEqual(['2', '2']);
  }
});

test('an option that throws is a warning, and the app still answers', async () => {
  const { ask } = await site({ tags: () => 7 });
  const warned = once(process, 'warning');
  expect((await ask('/')).body).toBe('1');
  expect((await warned)[0].message).toMatch(/tag must be a string/);
});
