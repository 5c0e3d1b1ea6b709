// needs: redis
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { startWorker, type Worker } from '../support/worker.js';

const suite = useCaches();
const file = new URL('fleet-worker.ts', import.meta.url);
let workers: Worker[];

beforeAll(async () => {
  workers = await Promise.all(Array.from({ length: 4 }, () => startWorker(file)));
});
afterAll(() => Promise.all(workers.map((worker) => worker.kill())));

const all = (method: string, ...args: unknown[]) => Promise.all(workers.map((worker) => worker.call(method, ...args)));
const totalLoads = async () => (await all('loads')).reduce((sum, count) => sum + count);
const open = (options = {}) => all('open', { redis: suite.server.url, namespace: suite.namespace, ...options });
const nextLoader = () =>
  new Promise<Worker>((resolve) => {
    for (const worker of workers) worker.events.removeAllListeners('loading').once('loading', () => resolve(worker));
  });

test.each([
  { case: 'a quick loader', holdMs: 0, options: {} },
  { case: 'a loader that takes three leases', holdMs: 3100, options: {} },
  { case: 'no memory tier', holdMs: 0, options: { memory: false } },
])('4 processes x 500 callers make one load: $case', async ({ holdMs, options }) => {
  await open({ leaseMs: 1000, ...options });
  const loading = nextLoader();
  const results = all('stampede', 'k', 500);
  const holder = await loading;
  await suite.contended();
  await sleep(holdMs);
  await all('release');
  expect(await results).toEqual(workers.map(() => [holder.pid]));
  expect(await totalLoads()).toBe(1);
});

test('when the holder is killed one waiter takes over, within about a lease', async () => {
  const leaseMs = 1000;
  await open({ leaseMs });
  const loading = nextLoader();
  const results = Promise.allSettled(workers.map((worker) => worker.call('stampede', 'k', 500)));
  const holder = await loading;
  await suite.contended();
  const takeover = nextLoader();
  await holder.kill();
  const killedAt = performance.now();
  const heir = await takeover;
  expect(performance.now() - killedAt).toBeLessThan(2 * leaseMs);

  workers = workers.filter((worker) => worker !== holder);
  await all('release');
  expect((await results).flatMap((result) => result.value ?? [])).toEqual([heir.pid, heir.pid, heir.pid]);
  expect(await totalLoads()).toBe(1);
});

test('an invalidation from another process during a load: the old value is never served afterwards', async () => {
  await open();
  const loading = nextLoader();
  const before = workers[0].call('stampede', 'k', 10);
  await loading;
  const writer = await suite.open();
  await writer.invalidate('k');
  await workers[0].call('release');
  expect(await before).toEqual([workers[0].pid]);
  expect(await writer.get('k')).toBeUndefined();
  expect(await writer.getOrRebuild('k', () => 'new')).toBe('new');
  expect(await all('stampede', 'k', 10)).toEqual(workers.map(() => ['new']));
});

test('a loader that fails for 3 s under 3 busy processes runs at most 15 times, and errors keep their class', async () => {
  await open();
  const seen = await all('failFor', 'k', Date.now() + 3000);
  expect(seen).toHaveLength(3);
  for (const { calls, foreign } of seen) expect([calls > 100, foreign]).toEqual([true, 0]);
  expect(await totalLoads()).toBeLessThanOrEqual(15);
});

test('under steady traffic for 20 TTLs only the elected callers wait', async () => {
  const options = { ttlMs: 900 };
  await open();
  const cache = await suite.open();
  await cache.getOrRebuild('k', () => sleep(60, 'row'), options);
  const sources = await all('traffic', 'k', Date.now() + 20 * options.ttlMs, options);
  expect(new Set(sources.flatMap(Object.keys))).toEqual(new Set(['memory', 'redis', 'loaded']));
  const loads = await totalLoads();
  // No rebuild starts in the first half of an entry's life.
  expect([loads >= 19, loads <= 45]).toEqual([true, true]);
});
