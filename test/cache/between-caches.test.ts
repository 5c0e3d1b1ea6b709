// needs: redis
import { setTimeout as sleep } from 'node:timers/promises';
import { createCache, RebuildFailedError } from 'herdgate';
import { expect, test, vi } from 'vitest';
import { useCaches } from '../support/caches.js';
import { gatedLoader } from '../support/gate.js';
import { startProxy } from '../support/proxy.js';

const suite = useCaches();
const never = () => new Promise<never>(() => {});
const pair = (options = {}) => Promise.all([suite.open(options), suite.open(options)]);
const waitsOf = (cache) => cache.stats().flights;

/** `a` is loading `k`, and `b` waits for it. */
async function contend(a, b, loaderOfB, optionsOfB = {}) {
  const loader = gatedLoader();
  const held = a.getOrRebuild('k', loader.load);
  held.catch(() => {});
  await loader.started;
  const waiting = b.getOrRebuild('k', loaderOfB, optionsOfB);
  await suite.contended();
  return { loader, held, waiting };
}

test.each([
  ['invalidate', (cache) => cache.invalidate('k'), undefined],
  ['invalidate with keepStale', (cache) => cache.invalidate('k', { keepStale: true }), undefined],
  ['invalidateTags', (cache) => cache.invalidateTags('t'), undefined],
  ['clear', (cache) => cache.clear(), undefined],
  ['set', (cache) => cache.set('k', 'new'), 'new'],
])("%s reaches another cache's memory", async (_, write, expected) => {
  const [a, b] = await pair({ tags: 't' });
  await a.getOrRebuild('k', () => 'old');
  expect(await b.getOrRebuild('k', never)).toBe('old');
  await write(b);
  await expect.poll(() => a.get('k')).toBe(expected);
});

test("a memory copy keeps the entry's expiry, whatever the wall clock says", async () => {
  const [a, b] = await pair({ ttlMs: 1500 });
  await a.set('k', 'old');
  const storedAt = performance.now();
  const wallClock = vi.spyOn(Date, 'now').mockReturnValue(0);
  await sleep(300);
  const onResult = vi.fn();
  expect(await b.getOrRebuild('k', never, { onResult })).toBe('old');
  expect(onResult.mock.calls[0][0].ageMs).toBeGreaterThanOrEqual(295);
  await sleep(storedAt + 1502 - performance.now());
  expect(await b.get('k')).toBeUndefined();
  wallClock.mockRestore();
});

test("a slow reading of Redis's clock does not get an entry rebuilt before its time", async () => {
  const proxy = await startProxy(suite.server.port);
  const a = await suite.open({ ttlMs: 60_000 });
  const b = await suite.open({ redis: `redis://127.0.0.1:${proxy.port}`, earlyRefresh: false });
  await a.getOrRebuild('k', () => 'stored');
  // By `b`'s clock its first read takes longer than the TTL to arrive.
  const realNow = performance.now.bind(performance);
  const clock = vi.spyOn(performance, 'now');
  proxy.onData = (direction, chunk) => {
    if (direction === 'request' && chunk.includes(':k}:e')) clock.mockImplementation(() => realNow() + 120_000);
  };
  const value = await b.getOrRebuild('k', () => 'rebuilt');
  await b.close();
  clock.mockRestore();
  await proxy.stop();
  expect(value).toBe('stored');
});

test('a waiter hardly polls', async () => {
  const [a, b] = await pair();
  const { loader, waiting } = await contend(a, b, never);
  await suite.server.call('config', 'resetstat');
  const startedAt = performance.now();
  await sleep(1000);
  const scripts = /cmdstat_evalsha:calls=(\d+)/.exec(String(await suite.server.call('info', 'commandstats')))?.[1];
  expect(Number(scripts ?? 0)).toBeLessThan((performance.now() - startedAt) / 50);
  loader.finish('row');
  expect(await waiting).toBe('row');
});

test('ttlMs: 0 serves the waiters in other processes, and no later caller', async () => {
  const [a, b] = await pair({ ttlMs: 0 });
  const { loader, waiting } = await contend(a, b, () => 'own');
  loader.finish('shared');
  expect(await waiting).toBe('shared');
  expect(await b.getOrRebuild('k', () => 'own')).toBe('own');
});

test('a refused value goes to those in other processes who waited before its claim', async () => {
  const proxy = await startProxy(suite.server.port);
  const a = await suite.open();
  const b = await suite.open({ redis: `redis://127.0.0.1:${proxy.port}` });
  const { waiting } = await contend(a, b, () => 'own');
  // `b` sees nothing of the next load, from its claim to its refusal.
  proxy.blackHole();
  await a.invalidate('k');
  await a.getOrRebuild('k', () => a.invalidate('k').then(() => 'refused'));
  proxy.heal();
  expect(await waiting).toBe('refused');
  expect(await b.getOrRebuild('k', () => 'own')).toBe('own');
  await b.close();
  await proxy.stop();
});

test('a waiter who came after the claim does not get its refused value', async () => {
  const [a, b] = await pair({ tags: 't' });
  const { loader, held, waiting } = await contend(a, b, () => 'new');
  await b.invalidateTags('t');
  loader.finish('old');
  expect(await Promise.all([held, waiting])).toEqual(['old', 'new']);
});

test('a lease that lapsed while the loader blocked the event loop still commits', async () => {
  const [a, b] = await pair({ leaseMs: 50 });
  await a.getOrRebuild('k', () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 150));
  expect(await b.get('k')).toBe('timed-out');
});

test('after a foreign failure a waiter with a fallback takes it, and one without loads', async () => {
  const [a, b] = await pair();
  const { loader, waiting } = await contend(a, b, never, { fallback: (error) => error });
  const needy = b.getOrRebuild('k', () => 'own');
  loader.fail(new Error('down'));
  expect(await waiting).toBeInstanceOf(RebuildFailedError);
  expect(await needy).toBe('own');
});

test('a process that has sat through two foreign errors loads for itself', async () => {
  const caches = await Promise.all(Array.from({ length: 5 }, () => suite.open()));
  const loaders = [];
  const load = () => loaders[loaders.push(gatedLoader()) - 1].load();
  const results = Promise.allSettled(caches.map((cache) => cache.getOrRebuild('k', load)));
  for (const turn of [0, 1]) {
    await expect.poll(() => loaders.length).toBe(turn + 1);
    await suite.contended();
    await expect.poll(() => caches.filter(waitsOf).length).toBe(5 - turn);
    loaders[turn].fail(Object.assign(new Error('not found'), { status: 404 }));
  }
  await expect.poll(() => loaders.length).toBe(5);
  for (const loader of loaders.slice(2)) loader.finish('row');
  expect((await results).filter((result) => result.value === 'row')).toHaveLength(3);
});

test('an error that is an answer drops the old value everywhere', async () => {
  const [a, b] = await pair({ staleIfErrorMs: 60_000 });
  await a.set('k', 'old');
  await a.invalidate('k', { keepStale: true });
  const down = () => Promise.reject(new Error('down'));
  expect(await b.getOrRebuild('k', down)).toBe('old');
  await a.getOrRebuild('k', () => Promise.reject({ statusCode: 404 })).catch(() => {});
  await expect.poll(() => b.getOrRebuild('k', down).catch(() => 'dropped')).toBe('dropped');
});

test('a notice that is older than the old value does not cost a failed load its old value', async () => {
  const proxy = await startProxy(suite.server.port);
  const a = await suite.open({ staleIfErrorMs: 60_000 });
  const b = await suite.open({ staleIfErrorMs: 60_000, redis: `redis://127.0.0.1:${proxy.port}` });
  const subscriber = [...proxy.connections].find(({ opening }) => opening.includes('subscribe'));
  await a.set('marker', 1);
  await expect.poll(() => b.get('marker').then(() => b.stats().memory.entries)).toBe(1);
  subscriber.hold();
  await a.set('k', 'old');
  await a.invalidate('k', { keepStale: true });
  await a.invalidate('marker');
  const loader = gatedLoader();
  const result = b.getOrRebuild('k', loader.load);
  await loader.started;
  subscriber.resume();
  await expect.poll(() => b.get('marker')).toBeUndefined();
  loader.fail(new Error('down'));
  expect(await result).toBe('old');
  await b.close();
  await proxy.stop();
});

test('stale data is served while another process rebuilds, and then replaced', async () => {
  const [a, b] = await pair({ staleMs: 60_000 });
  await a.set('k', 'old');
  await a.invalidate('k', { keepStale: true });
  const { loader, held, waiting } = await contend(a, b, never);
  expect([await held, await waiting, await b.getOrRebuild('k', never)]).toEqual(['old', 'old', 'old']);
  loader.finish('new');
  await expect.poll(() => waitsOf(b)).toBe(0);
  expect(await b.getOrRebuild('k', never)).toBe('new');
});

test('a cache that has only just started serves the old value when its load fails', async () => {
  const a = await suite.open({ staleIfErrorMs: 60_000 });
  await a.set('k', 'old');
  await a.invalidate('k', { keepStale: true });
  const b = createCache({
    redis: suite.server.url,
    namespace: suite.namespace,
    staleIfErrorMs: 60_000,
    storeTimeoutMs: 10_000,
  });
  expect(await b.getOrRebuild('k', () => b.ready().then(() => Promise.reject(new Error('down'))))).toBe('old');
  await b.close();
});

test('an evicted stamp is a miss, never an old value', async () => {
  const [a, b] = await pair({ memory: false, tags: 't' });
  await a.set('k', 'old');
  await suite.server.call('del', `hg:{${suite.namespace}:t}:t`);
  await a.set('other', 'makes a new stamp');
  expect(await b.get('k')).toBeUndefined();
});

test('invalidating a tag takes the same commands for 10 entries as for 5 000', async () => {
  const cache = await suite.open();
  const commandsFor = async (count) => {
    await Promise.all(Array.from({ length: count }, (_, i) => cache.set(`k${i}`, i, { tags: `t${count}` })));
    await suite.server.call('config', 'resetstat');
    await cache.invalidateTags(`t${count}`);
    const stats = String(await suite.server.call('info', 'commandstats'));
    expect(await cache.get(`k${count - 1}`)).toBeUndefined();
    return stats.match(/cmdstat_(del|set|mget):calls=\d+/g).sort();
  };
  expect(await commandsFor(5000)).toEqual(await commandsFor(10));
});

test.each(['garbage', '2|a later format', '1|5|5|9999999|0|STAMP|\nj{broken', Buffer.from([255, 0, 254])])(
  'an entry that cannot be decoded is a miss and an event: %j',
  async (raw) => {
    const cache = await suite.open();
    await cache.set('other', 1);
    const stamp = String(await suite.server.call('get', `hg:{${suite.namespace}:~}:t`)).split('|')[0];
    await suite.server
      .client()
      .set(`hg:{${suite.namespace}:k}:e`, typeof raw === 'string' ? raw.replace('STAMP', stamp) : raw, 'PX', 60_000);
    const heard = vi.fn();
    cache.on('decodeError', heard);
    expect(await cache.getOrRebuild('k', () => 'rebuilt')).toBe('rebuilt');
    expect(heard).toHaveBeenCalledWith({ key: 'k', error: expect.any(Error) });
  },
);

test('an entry in format 1, as every release must read it', async () => {
  class Money {}
  const cache = await suite.open({ types: [Money] });
  const [seconds] = (await suite.server.call('time')) as string[];
  const put = (key, value) => suite.server.call('set', `hg:{${suite.namespace}:${key}`, value, 'PX', 60_000);
  const body = [
    '{"$":"undefined","v":0},{"$":"number","v":"NaN"},{"$":"bigint","v":"7"},{"$":"Date","v":5}',
    '{"$":"Map","v":[[1,2]]},{"$":"Set","v":[3]},{"$":"Buffer","v":"aGk="},{"$":"Uint8Array","v":"AQ=="}',
    '{"$":"object","v":[["$",1]]},{"$":"dictionary","v":{"a":1}},{"$":".Money","v":{"cents":5}}',
  ];
  await put('~}:t', 'abc.0|0|0');
  await put('rows}:t', 'def.2|0|0');
  await put('a%007bb}:e', `1|${seconds}000000|${seconds}000000|60000|0|abc.0|[["rows"],["def.2"],null]\nt[${body}]`);
  await put('~call:4:find(7)}:e', `1|${seconds}000000|${seconds}000000|60000|0|abc.0|\nj"seven"`);
  expect(await cache.wrap('find', never)(7)).toBe('seven');
  expect(await cache.get('a{b')).toStrictEqual([
    ...[undefined, Number.NaN, 7n, new Date(5), new Map([[1, 2]]), new Set([3]), Buffer.from('hi'), Uint8Array.of(1)],
    ...[{ $: 1 }, Object.assign(Object.create(null), { a: 1 }), Object.assign(new Money(), { cents: 5 })],
  ]);
});
