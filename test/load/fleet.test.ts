// needs: redis
import { setTimeout as sleep } from 'node:timers/promises';
import { createCache } from 'herdgate';
import { expect, onTestFinished, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { gate } from '../support/gate.js';
import { startRedis } from '../support/redis.js';
import { startWorker } from '../support/worker.js';

const suite = useCaches();

async function member() {
  const env = { REDIS_URL: suite.server.url, NAMESPACE: suite.namespace };
  const worker = await startWorker(new URL('./fleet-worker.ts', import.meta.url), { env });
  onTestFinished(worker.kill);
  await worker.call('ready');
  return worker;
}

test('processes stay within the cap, fill it, and each gets its part', async () => {
  const workers = await Promise.all([member(), member(), member()]);
  const spans = (await Promise.all(workers.map((worker, id) => worker.call('load', `p${id}`, 80)))) as number[][][];
  const all = spans.flat();
  expect(Math.max(...all.map(([at]) => all.filter(([began, ended]) => began <= at && at < ended).length))).toBe(4);
  const firstDone = Math.min(...spans.map((own) => Math.max(...own.map(([, ended]) => ended))));
  for (const own of spans) expect(own.filter(([began]) => began < firstDone).length).toBeGreaterThan(15);
  await Promise.all(workers.map((worker) => worker.call('close')));
  expect(await suite.server.call('keys', '*}:s')).toEqual([]);
});

test('a live process keeps its slots past a lease, and a dead one loses them', async () => {
  const holder = await member();
  await Promise.all([holder.next('hung'), holder.call('hang', 4)]);
  const cache = await suite.open({ maxFleetLoads: 4 });
  const call = cache.getOrRebuild('k', () => 'loaded');
  expect(await Promise.race([call, sleep(1800, 'queued')])).toBe('queued');
  await holder.kill();
  expect(await call).toBe('loaded');
  await suite.server.call('flushall');
});

test('more caches than slots take turns', async () => {
  const caches = await Promise.all([1, 2, 3].map(() => suite.open({ maxFleetLoads: 1 })));
  const order: number[] = [];
  const isFair = () => new Set(order).size === 3;
  const load = (id: number) => (isFair() ? 0 : sleep(10, order.push(id)));
  await Promise.all(
    caches.flatMap((cache, id) =>
      Array.from({ length: 200 }, (_, key) => cache.getOrRebuild(`${id}:${key}`, () => load(id))),
    ),
  );
  expect(order.length).toBeLessThan(150);
});

test('it works within the documented ACL, and a wait does not lift it', async () => {
  const commands = 'eval evalsha mget get getrange set del pttl pexpire time publish subscribe info'.split(' ');
  await suite.server.call(
    'acl',
    'setuser',
    'app',
    'on',
    '>pw',
    '~hg:*',
    '&hg:*',
    ...commands.map((name) => `+${name}`),
  );
  const options = { redis: suite.server.url.replace('//', '//app:pw@'), maxFleetLoads: 1 };
  const [one, other] = [await suite.open(options), await suite.open(options)];
  const [started, hold] = [gate(), gate()];
  const first = one.getOrRebuild('a', () => started.open() ?? hold.opened);
  await started.opened;
  await expect(other.getOrRebuild('b', () => 1, { waitMs: 200 })).rejects.toMatchObject({ code: 'WAIT_TIMEOUT' });
  hold.open();
  await first;
  expect(await other.getOrRebuild('b', () => 2)).toBe(2);
  expect(one.stats().storeErrors + other.stats().storeErrors).toBe(0);
});

test('without Redis the cap is each process’s own', async () => {
  const server = await startRedis();
  const cache = createCache({ redis: server.url, namespace: 'n', maxFleetLoads: 3, logger: false });
  onTestFinished(() => cache.close());
  await cache.ready();
  await server.stop();
  let atOnce = 0;
  const load = () => sleep(20, ++atOnce).finally(() => atOnce--);
  const seen = await Promise.all(Array.from({ length: 12 }, (_, id) => cache.getOrRebuild(`k${id}`, load)));
  expect(Math.max(...seen)).toBe(3);
});
