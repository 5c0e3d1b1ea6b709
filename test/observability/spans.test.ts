import { setTimeout as sleep } from 'node:timers/promises';
import { type Cache, createCache } from 'herdgate';
import { createLocks, type Locks } from 'herdgate/lock';
import { instrument } from 'herdgate/otel';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { advanceClock } from '../support/clock.js';
import { gatedLoader } from '../support/gate.js';
import { startTracing } from './tracing.js';

const { inSpan, spans, reset } = startTracing();
const ignore = () => {};
let cache: Cache;
let locks: Locks;

beforeEach(() => {
  reset();
  cache = createCache({ namespace: 'shop', name: 'product' });
  locks = createLocks({ namespace: 'shop', name: 'stock' });
});
afterEach(() => Promise.all([cache.close(), locks.close()]));

test("a load is under its caller's span, the loader's spans are under it, and its waiter links to it", async () => {
  instrument({ cache });
  const loader = gatedLoader<number>();
  const winner = inSpan('winner', () => cache.getOrRebuild('key', () => inSpan('query', loader.load)));
  await loader.started;
  const waiter = inSpan('waiter', () => cache.getOrRebuild('key', loader.load));
  await sleep(30);
  loader.finish(1);
  await Promise.all([winner, waiter]);
  await inSpan('hit', () => cache.getOrRebuild('key', loader.load));

  const about = { 'herdgate.namespace': 'shop', 'herdgate.name': 'product' };
  const [load, ...moreLoads] = spans('herdgate.cache.load');
  const [wait, ...moreWaits] = spans('herdgate.cache.wait');
  expect([moreLoads, moreWaits]).toEqual([[], []]);
  expect(load).toMatchObject({ parent: spans('winner')[0].id, failed: false });
  expect(load.attributes).toEqual({ ...about, 'herdgate.outcome': 'success' });
  expect(spans('query')[0].parent).toBe(load.id);
  expect(wait).toMatchObject({ parent: spans('waiter')[0].id, links: [{ traceId: load.traceId, id: load.id }] });
  expect(wait.ms).toBeGreaterThan(25);
  expect(Math.abs(wait.startedAt - spans('waiter')[0].startedAt)).toBeLessThan(5000);
});

test('a wait is dated by the wall clock, also after the machine was suspended', async () => {
  instrument({ locks });
  advanceClock(3_600_000);
  const before = Date.now();
  await locks.withLock('key', ignore);
  expect(Math.abs(spans('herdgate.lock.wait')[0].startedAt - before)).toBeLessThan(60_000);
});

test('a batch is one load span, and a waiter that times out still links to it', async () => {
  instrument({ cache });
  const loader = gatedLoader<Map<string, number>>();
  const batch = cache.getOrRebuildMany(['a', 'b'], loader.load);
  await loader.started;
  await cache.getOrRebuild('b', () => 1, { waitMs: 5 }).catch(ignore);
  loader.finish(new Map());
  await batch;
  expect(spans('herdgate.cache.load')).toHaveLength(1);
  const [{ id }] = spans('herdgate.cache.load');
  expect(spans('herdgate.cache.wait')).toMatchObject([{ failed: true, links: [{ id }] }]);
});

test('a failure marks the span and a "not found" does not, and no key is recorded', async () => {
  instrument({ cache });
  await cache.getOrRebuild('secret1', () => Promise.reject(new TypeError('secret1'))).catch(ignore);
  await cache.getOrRebuild('secret2', () => Promise.reject({ status: 404 })).catch(ignore);
  await cache.getOrRebuild('secret3', () => new Promise(ignore), { loadTimeoutMs: 5 }).catch(ignore);
  expect(spans('herdgate.cache.load')).toMatchObject([
    { failed: true, attributes: { 'herdgate.outcome': 'failure', 'error.type': 'TypeError' } },
    { failed: false, attributes: { 'herdgate.outcome': 'answer' } },
    { failed: true, attributes: { 'herdgate.outcome': 'timeout', 'error.type': 'LOAD_TIMEOUT' } },
  ]);
  expect(JSON.stringify(spans('herdgate.cache.load'))).not.toContain('secret');
});

test("each lock wait is under its own caller's span, not that of the holder who woke it", async () => {
  instrument({ locks, recordKeys: true });
  const work = gatedLoader<number>();
  const holder = inSpan('holder', () => locks.withLock('sku', work.load));
  await work.started;
  const waiter = inSpan('waiter', () => locks.withLock('sku', ignore));
  await inSpan('impatient', () => locks.acquire('sku', { waitMs: 30 })).catch(ignore);
  work.finish(1);
  await Promise.all([holder, waiter]);

  const attributes = { 'herdgate.key': 'sku', 'herdgate.lock.kind': 'mutex', 'herdgate.lock.contended': true };
  expect(spans('herdgate.lock.wait')).toMatchObject([
    { parent: spans('holder')[0].id, failed: false, attributes: { 'herdgate.lock.contended': false } },
    { parent: spans('impatient')[0].id, failed: true, attributes: { 'herdgate.outcome': 'timeout' } },
    { parent: spans('waiter')[0].id, failed: false, attributes },
  ]);
  expect(spans('herdgate.lock.wait')[2].ms).toBeGreaterThan(25);
});

test('a cache given twice has one span for each load, and stopping ends the open ones', async () => {
  const stops = [instrument({ cache }), instrument({ cache, locks })];
  const loader = gatedLoader<number>();
  const call = cache.getOrRebuild('key', loader.load);
  await loader.started;
  for (const stop of stops) stop();
  loader.finish(1);
  await call;
  await cache.getOrRebuild('later', () => 1);
  expect(spans('herdgate.cache.load')).toHaveLength(1);
});
