// needs: redis, prometheus
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { createCache } from 'herdgate';
import { createLocks } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import { instrument } from 'herdgate/otel';
import { registerMetrics } from 'herdgate/prometheus';
import { Registry } from 'prom-client';
import { describe, expect, onTestFinished, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { gatedLoader } from '../support/gate.js';
import { startRedis } from '../support/redis.js';
import { program } from '../support/server.js';
import { otel, prometheus, type Sample } from './clients.js';

const suite = useCaches();
const ignore = () => {};
const fail = () => Promise.reject(new Error('The database is down'));

function closing<Source extends { close(): Promise<void> }>(source: Source) {
  onTestFinished(() => source.close());
  return source;
}

async function sums(metrics: ReturnType<typeof otel>, name: string, label: string) {
  const totals = {};
  for (const { labels, value } of await metrics.find(name))
    totals[labels[label]] = (totals[labels[label]] ?? 0) + value;
  return totals;
}

describe.each(Object.entries({ prometheus, otel }))('%s', (_name, client) => {
  test('reports the limit, the queue, the time queued and shed loads', async () => {
    const metrics = client();
    const cache = await suite.open({ maxConcurrentLoads: 1, name: 'product' });
    const unlimited = await suite.open({ maxConcurrentLoads: Number.POSITIVE_INFINITY, namespace: 'unlimited' });
    metrics.watch({ cache });
    metrics.watch({ cache: unlimited });
    const loader = gatedLoader<number>();
    const calls = ['a', 'b', 'c'].map((key) => cache.getOrRebuild(key, loader.load));
    await loader.started;
    await cache.getOrRebuild('d', loader.load, { waitMs: 200, fallback: () => 0 });
    await expect.poll(() => metrics.by('cache_shed_total', 'name')).toEqual({ product: 1 });
    const gauges = ['load_limit', 'running_loads', 'queued_loads'].map((name) => metrics.value(`cache_${name}`));
    expect(await Promise.all(gauges)).toEqual([1, 1, 2]);
    loader.finish(1);
    await Promise.all(calls);
    expect(await metrics.value('cache_queue_seconds_count')).toBe(2);
    expect(await metrics.value('cache_queue_seconds_sum')).toBeCloseTo(cache.stats().gate.queuedMs / 1000);
  });

  test.each([
    [3, 300],
    [25, client === otel ? 1300 : 2500],
  ])('with %i namespaces of 100 names, every call counts in its namespace, and %i by name', async (count, named) => {
    const metrics = client();
    for (let space = 0; space < count; space++) {
      const cache = closing(createCache({ namespace: `space${space}` }));
      metrics.watch({ cache });
      for (let id = 0; id < 100; id++) await cache.getOrRebuild(`${id}`, () => id, { name: `name${id}` });
    }
    for (const name of ['cache_calls_total', 'cache_load_seconds_count']) {
      expect(Object.values(await sums(metrics, name, 'namespace'))).toEqual(Array(count).fill(100));
      expect(count * 100 - ((await sums(metrics, name, 'name'))['(other)'] ?? 0)).toBeGreaterThanOrEqual(named);
    }
  });

  test('counts calls by source and loads by outcome, as stats() does', async () => {
    const metrics = client();
    const [cache, other] = [await suite.open({ name: 'product' }), await suite.open()];
    await other.set('shared', 1);
    metrics.watch({ cache });

    const loader = gatedLoader<number>();
    const herd = [1, 2, 3].map(() => cache.getOrRebuild('hot', loader.load, { staleIfErrorMs: 60_000 }));
    await loader.started;
    await sleep(30);
    loader.finish(1);
    await Promise.all(herd);
    await cache.getOrRebuild('hot', fail);
    await cache.getOrRebuild('shared', fail);
    await cache.invalidate('hot', { keepStale: true });
    await cache.getOrRebuild('hot', fail, { staleIfErrorMs: 60_000 });
    await cache.getOrRebuild('slow', () => new Promise(ignore), { loadTimeoutMs: 10, fallback: () => 0 });
    await cache.getOrRebuild('own', () => 1, { bypass: () => true });
    await cache.getOrRebuild('gone', () => Promise.reject({ status: 404 })).catch(ignore);

    const labels = { namespace: suite.namespace, name: 'product' };
    const calls = await metrics.by('cache_calls_total', 'source', labels);
    expect(calls).toEqual({ loaded: 1, joined: 2, memory: 1, redis: 1, stale: 1, fallback: 1, bypass: 1 });
    expect(calls).toEqual(cache.stats().calls);
    expect(await metrics.by('cache_loads_total', 'outcome')).toEqual({ success: 1, failure: 1, timeout: 1, answer: 1 });
    expect(await metrics.by('cache_waits_total', 'outcome')).toEqual({ value: 2 });
    expect(await metrics.value('cache_load_seconds_count')).toBe(4);
    expect(await metrics.value('cache_wait_seconds_bucket', { le: 0.025 })).toBe(0);
    expect(await metrics.value('cache_wait_seconds_bucket', { le: 10 })).toBe(2);
    expect(await metrics.value('cache_memory_bytes')).toBe(cache.stats().memory.bytes);
    expect(await metrics.value('cache_memory_entries')).toBe(2);
  });

  test('shows a load in flight, its refused commit, and an entry that cannot be read', async () => {
    const metrics = client();
    const cache = await suite.open({ memory: false });
    metrics.watch({ cache });
    const loader = gatedLoader<number>();
    const call = cache.getOrRebuild('key', loader.load);
    await loader.started;
    expect(await metrics.value('cache_flights')).toBe(1);
    await cache.set('key', 2);
    loader.finish(1);
    await call;
    expect(await metrics.value('cache_refused_commits_total')).toBe(1);

    const [entry] = (await suite.server.call('keys', '*key}:e')) as string[];
    await suite.server.call('set', entry, 'junk', 'keepttl');
    await cache.get('key');
    expect(await metrics.value('cache_decode_errors_total')).toBe(1);
  });

  test('shows an open breaker under its own name', async () => {
    const metrics = client();
    const cache = closing(createCache({ breaker: { volumeThreshold: 2, resetTimeoutMs: 60_000 } }));
    metrics.watch({ cache });
    await cache.getOrRebuild('fine', () => 1, { name: 'user' });
    for (const key of 'abc')
      await cache.getOrRebuild(key, fail, { name: 'price', isFailure: () => true }).catch(ignore);
    expect(await metrics.value('cache_breaker_state', { name: 'price' })).toBe(2);
    expect(await metrics.value('cache_breaker_state', { name: 'user' })).toBe(0);
    expect(await metrics.find('cache_redis_up')).toEqual([]);
  });

  test('shows Redis going down and coming back, and an unused subscriber as no outage', async () => {
    const metrics = client();
    const server = await startRedis();
    onTestFinished(server.stop);
    const cache = closing(createCache({ redis: server.client({ retryStrategy: () => 20 }), namespace: 'shop' }));
    metrics.watch({ cache });
    const links = () => metrics.by('cache_redis_up', 'part');
    expect(await links()).toEqual({ commands: 1, subscriber: 1 });
    await cache.ready();

    await server.kill();
    await cache.getOrRebuild('key', () => 1);
    await cache.invalidate('key').catch(ignore);
    await expect.poll(links).toEqual({});
    expect(await metrics.value('cache_store_errors_total')).toBeGreaterThan(0);
    expect(await metrics.value('cache_unconfirmed_writes')).toBe(1);

    await server.start();
    await expect.poll(links).toEqual({ commands: 1, subscriber: 1 });
    await expect.poll(() => metrics.value('cache_unconfirmed_writes')).toBe(0);
  });

  test('times lock waits and holds, and counts failed acquisitions', async () => {
    const metrics = client();
    const locks = closing(createLocks({ namespace: 'shop', name: 'stock' }));
    metrics.watch({ locks });
    const lease = await locks.acquire('sku');
    await locks.tryAcquire('sku');
    await locks.acquire('sku', { waitMs: 30 }).catch(ignore);
    const abort = new AbortController();
    const waiter = locks.acquire('sku', { signal: abort.signal }).catch(ignore);
    await expect.poll(() => metrics.value('lock_waiting')).toBe(1);
    expect(await metrics.value('lock_held')).toBe(1);
    abort.abort();
    await waiter;
    await lease.release();

    const labels = { namespace: 'shop', name: 'stock' };
    const failures = await metrics.by('lock_failed_acquisitions_total', 'outcome', labels);
    expect(failures).toEqual({ busy: 1, timeout: 1, aborted: 1 });
    expect(await metrics.value('lock_wait_seconds_count', labels)).toBe(4);
    expect(await metrics.value('lock_wait_seconds_bucket', { le: 10 })).toBe(4);
    expect(await metrics.value('lock_hold_seconds_bucket', { le: 0.025 })).toBe(0);
    expect(await metrics.value('lock_hold_seconds_bucket', { le: 10 })).toBe(1);
    // The alert on a first loss needs a zero to rise from.
    expect(await metrics.value('lock_lost_leases_total', labels)).toBe(0);
  });

  test('counts renewals, lost leases and failed releases', async () => {
    const metrics = client();
    const server = await startRedis();
    onTestFinished(server.stop);
    const locks = closing(createLocks({ store: redisStore(server.client(), { timeoutMs: 500 }) }));
    metrics.watch({ locks });
    await locks.acquire('short', { leaseMs: 1500 });
    const long = await locks.acquire('long');
    await expect.poll(() => metrics.value('lock_renewals_total', { outcome: 'renewed' })).toBeGreaterThan(0);
    await server.kill();
    await long.release().catch(ignore);
    await expect.poll(() => metrics.value('lock_lost_leases_total')).toBe(1);
    expect(await metrics.value('lock_renewals_total', { outcome: 'failed' })).toBeGreaterThan(0);
    expect(await metrics.value('lock_failed_releases_total')).toBeGreaterThan(0);
  });

  test('several caches add up by namespace, a source given twice counts once, and counters outlast a stop', async () => {
    const metrics = client();
    const caches = ['a', 'a', 'b'].map((namespace) => closing(createCache({ namespace })));
    const locks = closing(createLocks());
    const [stop] = caches.map((cache) => metrics.watch({ cache, locks }));
    for (const cache of caches) await cache.getOrRebuild('key', () => 1);
    expect(await metrics.by('cache_loads_total', 'namespace')).toEqual({ a: 2, b: 1 });
    expect(await metrics.by('cache_memory_entries', 'namespace')).toEqual({ a: 2, b: 1 });

    stop();
    stop();
    await caches[0].getOrRebuild('unseen', () => 1);
    await locks.withLock('key', ignore);
    expect(await metrics.by('cache_loads_total', 'namespace')).toEqual({ a: 2, b: 1 });
    expect(await metrics.by('cache_memory_entries', 'namespace')).toEqual({ a: 1, b: 1 });
    expect(await metrics.value('lock_wait_seconds_count')).toBe(1);
  });

  test('ids in names or namespaces add no series past the limit, and are still counted', async () => {
    const metrics = client();
    const [cache, locks] = [closing(createCache()), closing(createLocks())];
    metrics.watch({ cache, locks });
    const use = async (from: number, to: number) => {
      for (let id = from; id < to; id++) {
        await cache.getOrRebuild(`secret:${id}`, () => id, { name: `user:${id}` });
        await locks.withLock(`secret:${id}`, ignore, { name: `user:${id}` });
      }
      return metrics.samples();
    };
    const before = await use(0, 101);
    const after = await use(101, 1000);
    expect(after.length).toBe(before.length);
    expect(JSON.stringify(after)).not.toContain('secret');
    expect(await metrics.value('cache_loads_total', { name: '(other)' })).toBe(900);
    expect(await metrics.value('lock_hold_seconds_count')).toBe(1000);

    for (let id = 0; id < 150; id++) metrics.watch({ locks: createLocks({ namespace: `tenant:${id}` }) });
    expect(await metrics.find('lock_held')).toHaveLength(101);
  });

  test('maxNames moves the limit', async () => {
    const metrics = client();
    const cache = closing(createCache());
    metrics.watch({ cache, maxNames: 2 });
    for (const name of ['a', 'constructor', 'c', 'd']) await cache.getOrRebuild(name, () => 1, { name });
    expect(await metrics.by('cache_loads_total', 'name')).toEqual({ a: 1, constructor: 1, '(other)': 2 });
  });
});

test('both clients report the same series, and the manual lists every metric', async () => {
  const clients = [prometheus(), otel()];
  const [cache, locks] = [await suite.open({ maxConcurrentLoads: 1 }), closing(createLocks())];
  for (const client of clients) client.watch({ cache, locks });
  await Promise.all(['key', 'key', 'queued'].map((key) => cache.getOrRebuild(key, () => sleep(1))));
  await locks.withLock('key', ignore);
  const series = (samples: Sample[]) => samples.map(({ name, labels }) => `${name} ${Object.entries(labels).sort()}`);
  const [first, second] = await Promise.all(clients.map((client) => client.samples()));
  expect(series(first).sort()).toEqual(series(second).sort());
  const manual = readFileSync('docs/monitoring.md', 'utf8');
  for (const { name } of first) expect(manual).toContain(`\`${name.replace(/_(bucket|sum|count)$/, '')}\``);
});

test('promtool accepts the page, whatever the names hold', async () => {
  const registry = new Registry();
  const [cache, locks] = [await suite.open(), closing(createLocks())];
  registerMetrics(registry, { cache, locks });
  for (const name of ['__proto__', 'a"b\\c\nd} 1', '价格']) {
    await cache.getOrRebuild(name, () => 1, { name });
    await locks.withLock(name, ignore, { name });
  }
  const input = await registry.metrics();
  expect(input).toContain('name="__proto__",outcome="success"} 1');
  expect(execFileSync(program('promtool'), ['check', 'metrics'], { input, encoding: 'utf8' })).toBe('');
});

test('works on an OpenMetrics registry, and after registry.clear()', async () => {
  const registry = new Registry();
  registry.setContentType(Registry.OPENMETRICS_CONTENT_TYPE);
  const cache = closing(createCache({ namespace: 'shop' }));
  registerMetrics(registry, { cache })();
  registry.clear();
  registerMetrics(registry, { cache });
  await registry.metrics();
  registerMetrics(registry, { locks: createLocks() });
  await cache.getOrRebuild('key', () => 1);
  expect(await registry.metrics()).toContain('cache_loads_total{namespace="shop",name="default",outcome="success"} 1');
});

test('a wrong call is refused with its cause, and registers nothing', () => {
  const registry = new Registry();
  const [cache, locks] = [closing(createCache()), createLocks()];
  expect(() => registerMetrics({ cache })).toThrow('must be a prom-client Registry');
  expect(() => registerMetrics(registry, cache)).toThrow('Pass { cache } or { locks }');
  expect(() => registerMetrics(registry, {})).toThrow('nothing to watch');
  expect(() => registerMetrics(registry, { cache: locks })).toThrow('cache must come from createCache()');
  expect(() => registerMetrics(registry, { lock: locks })).toThrow('Did you mean locks?');
  expect(() => instrument({ cache, meterProvider: registry })).toThrow('meterProvider must be a MeterProvider');
  expect(registry.getMetricsAsArray()).toEqual([]);
});

test('stats() names the ten most contended keys and locks, worst first', async () => {
  const [cache, locks] = [closing(createCache()), closing(createLocks())];
  const contend = (key: string, callers: number, work: () => Promise<unknown>) =>
    Promise.all(
      Array.from({ length: callers }, () => [cache.getOrRebuild(key, work), locks.withLock(key, work)]).flat(),
    );
  await contend('alone', 1, () => sleep(1));
  expect([cache.stats().contended, locks.stats().contended]).toEqual([[], []]);

  // The hot key is waited for during all the others, so it is the worst at any speed.
  const hot = gatedLoader<number>();
  const herd = contend('hot', 21, hot.load);
  await hot.started;
  await Promise.all(Array.from({ length: 1000 }, (_, id) => contend(`cold:${id}`, 2, () => sleep(1))));
  hot.finish(1);
  await herd;
  for (const { contended } of [cache.stats(), locks.stats()]) {
    expect(contended).toHaveLength(10);
    expect(contended[0]).toMatchObject({ key: 'hot', waits: 20 });
    expect(contended).toEqual(contended.toSorted((a, b) => b.waitMs - a.waitMs));
  }
});
