// needs: redis
import { setTimeout as sleep } from 'node:timers/promises';
import type { Cache } from 'herdgate';
import { describe, expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { gate } from '../support/gate.js';
import { startRedis } from '../support/redis.js';

const times = <T>(count: number, make: (index: number) => T) =>
  Array.from({ length: count }, (_, index) => make(index));
const queued = (cache: Cache, count: number) => expect.poll(() => cache.stats().gate.queued).toBe(count);
const ignore = () => {};

/** A source with so many workers, which serves its queries in order. */
function pool(workers: number, loadMs: number) {
  const free = times(workers, () => Promise.resolve());
  const source = {
    atOnce: 0,
    peak: 0,
    async query() {
      source.peak = Math.max(source.peak, ++source.atOnce);
      const done = free.shift().then(() => sleep(loadMs));
      free.push(done);
      await done;
      return source.atOnce--;
    },
  };
  return source;
}

describe.each(['memory', 'redis'] as const)('the adaptive limit, on %s', (tier) => {
  const suite = useCaches(tier);

  test.each([1, 20])('keeps a cold start under %i names off a small pool', async (names) => {
    const cache = await suite.open();
    const source = pool(10, 10);
    await Promise.all(times(800, (id) => cache.getOrRebuild(`k:${id}`, source.query, { name: `n${id % names}` })));
    expect(source.peak).toBeLessThan(250);
    expect(cache.stats().gate).toMatchObject({ running: 0, queued: 0, shed: 0 });
    expect(cache.stats().gate.queuedMs).toBeGreaterThan(0);
  });

  test('starts every load before its waitMs ends, if the source has not been seen to slow', async () => {
    const cache = await suite.open({ waitMs: 1600 });
    const allStarted = gate();
    let started = 0;
    const load = () => (++started === 400 ? allStarted.open() : allStarted.opened);
    await Promise.all(times(400, (id) => cache.getOrRebuild(`k:${id}`, load)));
    expect(cache.stats().gate.shed).toBe(0);
  });

  test.each([
    ['name', (source: string, id: number) => [`${id}${source}`, { name: source }]],
    ['key', (source: string, id: number) => [`${source}:${id}`, {}]],
  ])('does not let a hung source hold up one that differs by %s', async (_by, callOf) => {
    const cache = await suite.open({ waitMs: 600_000 });
    const hang = gate<number>();
    const call = (source: string, id: number, load) => {
      const [key, options] = callOf(source, id);
      return cache.getOrRebuild(key, load, options);
    };
    const hung = times(1000, (id) => call('hung', id, () => hang.opened));
    await Promise.all(times(200, (id) => call('well', id, () => sleep(2, id))));
    expect(cache.stats().gate.queued).toBeGreaterThan(700);
    hang.open(1);
    await Promise.all(hung);
  });
});

describe('a silent Redis', () => {
  const suite = useCaches();

  test('does not send its reads to the source, however quick that is', async () => {
    const writer = await suite.open();
    await Promise.all(times(1000, (id) => writer.set(`k:${id}`, 'stored')));
    const cache = await suite.open({ storeTimeoutMs: 100, logger: false });
    await suite.server.call('client', 'pause', 600);
    const values = await Promise.all(times(1000, (id) => cache.getOrRebuild(`k:${id}`, () => 'loaded')));
    expect(values.filter((value) => value === 'loaded').length).toSatisfy((loads) => loads >= 10 && loads < 250);
  });
});

describe('a Redis that is down', () => {
  const suite = useCaches('memory');

  test('lets the limit grow by no more than half in a round of loads', async () => {
    const server = await startRedis();
    const cache = await suite.open({ redis: server.url, namespace: 'shop', waitMs: 600_000, logger: false });
    await server.stop();
    await cache.getOrRebuild('first', () => 0);
    const [first, rest] = [gate<number>(), gate<number>()];
    const calls = times(500, (id) => cache.getOrRebuild(`k:${id}`, () => (id < 10 ? first : rest).opened));
    await expect.poll(() => cache.stats().gate.queued + cache.stats().gate.running).toBe(500);
    // The loads have to outlast the time in which the process was busy, or they would hardly count.
    await sleep(150);
    const before = cache.stats().gate.limit;
    first.open(1);
    await Promise.all(calls.slice(0, 10));
    expect(cache.stats().gate.limit - before).toBeLessThanOrEqual(5);
    rest.open(1);
    await Promise.all(calls);
  });
});

describe('the gate', () => {
  const suite = useCaches('memory');

  test('lets 100,000 cold keys through', async () => {
    const cache = await suite.open();
    const values = await Promise.all(times(100_000, (id) => cache.getOrRebuild(`k:${id}`, async () => id)));
    expect(values.at(-1)).toBe(99_999);
  });

  test('does not take a busy process for a slow source', async () => {
    const cache = await suite.open({ waitMs: 600_000 });
    const limits: number[] = [];
    const load = async (id: number) => {
      await sleep(1);
      // From the hundredth load on, each blocks the process.
      for (const until = performance.now() + (id < 100 ? 0 : 2); performance.now() < until; );
      limits.push(cache.stats().gate.limit);
    };
    await Promise.all(times(600, (id) => cache.getOrRebuild(`k:${id}`, () => load(id))));
    expect(Math.min(...limits.slice(100))).toBeGreaterThanOrEqual(10);
  });

  test('sheds loads once the source times out and the queue is full: with the old value, the fallback or an error', async () => {
    const cache = await suite.open({ loadTimeoutMs: 20, waitMs: 600_000, breaker: false });
    const hang = gate<string>();
    const shed: string[] = [];
    cache.on('shed', ({ key }) => shed.push(key));
    await cache.set('k:old', 'old', { ttlMs: 1, staleIfErrorMs: 600_000 });
    const call = (id, options = {}) => cache.getOrRebuild(`k:${id}`, () => hang.opened, options);
    await Promise.allSettled(times(10, (id) => call(`first${id}`)));
    const waiting = times(10_000, (id) => call(id).catch(ignore));
    await queued(cache, 10_000);
    await expect(call('error')).rejects.toMatchObject({ code: 'OVERLOADED' });
    expect(await call('fallback', { fallback: () => 'fallback' })).toBe('fallback');
    expect(await call('old', { staleIfErrorMs: 600_000 })).toBe('old');
    expect(shed).toEqual(['k:error', 'k:fallback', 'k:old']);
    expect(await cache.getOrRebuild('other:1', () => 'another source')).toBe('another source');
    hang.open('new');
    await Promise.all(waiting);
  });

  test('starts a refresh last, unless a caller comes to wait for it', async () => {
    const cache = await suite.open({ maxConcurrentLoads: 1, staleMs: 600_000 });
    const order: string[] = [];
    const call = (key: string, options = {}) => cache.getOrRebuild(key, () => order.push(key), options);
    await Promise.all(['refreshed', 'awaited'].map((key) => cache.set(key, 0, { ttlMs: 1 })));
    await sleep(5);
    const hold = gate();
    const calls = [cache.getOrRebuild('first', () => hold.opened), call('refreshed'), call('awaited')];
    await queued(cache, 2);
    calls.push(call('missing'), call('awaited', { staleMs: 0 }));
    await queued(cache, 3);
    await sleep(300);
    hold.open();
    await Promise.all(calls);
    await expect.poll(() => order.length).toBe(3);
    expect(order[2]).toBe('refreshed');
  });

  test('gives a refresh its turn in a long queue', async () => {
    const cache = await suite.open({ maxConcurrentLoads: 1, staleMs: 600_000 });
    const order: string[] = [];
    await cache.set('refreshed', 0, { ttlMs: 1 });
    await sleep(5);
    const keys = ['first', 'refreshed', ...times(100, String)];
    await Promise.all(keys.map((key) => cache.getOrRebuild(key, () => sleep(1, order.push(key)))));
    expect(order.indexOf('refreshed')).toSatisfy((place) => place > 1 && place < 50);
  });

  test('drops a queued load whose callers have left, and reports waits and drops', async () => {
    const cache = await suite.open({ maxConcurrentLoads: 1 });
    const events: string[] = [];
    cache.on('queued', ({ key }) => events.push(`queued ${key}`));
    cache.on('shed', ({ key }) => events.push(`shed ${key}`));
    const hold = gate<number>();
    const calls = ['first', 'second', 'set'].map((key) => cache.getOrRebuild(key, () => hold.opened));
    const left = cache.getOrRebuild('left', () => expect.unreachable(), { waitMs: 20 });
    await expect(left).rejects.toMatchObject({ code: 'WAIT_TIMEOUT' });
    await cache.set('set', 2);
    await queued(cache, 1);
    hold.open(1);
    expect(await Promise.all(calls)).toEqual([1, 1, 2]);
    expect(events).toEqual(['shed left', 'queued second']);
  });

  test.each([{ maxConcurrentLoads: 1 }, { maxFleetLoads: 1 }, {}])('runs nested loads under %o', async (options) => {
    const cache = await suite.open(options);
    const tree = (key: string): Promise<number> =>
      cache.getOrRebuild(key, async () =>
        key.length > 4 ? 1 : (await Promise.all(times(3, (id) => tree(key + id)))).reduce((a, b) => a + b),
      );
    expect(await tree('t')).toBe(81);
    expect(cache.stats().gate).toMatchObject({ running: 0, queued: 0 });
  });
});
