// needs: redis
// Four processes, each on another client, read expiring keys while Redis fails in each way.
// An unhandled rejection would end a process.
import { setTimeout as sleep } from 'node:timers/promises';
import slotOf from 'cluster-key-slot';
import { afterAll, beforeAll, type TestContext, test } from 'vitest';
import { started } from '../redis/links.js';
import { startProxy } from '../support/proxy.js';
import { type RedisServer, startCluster, startRedis, startSentinel } from '../support/redis.js';
import { until } from '../support/server.js';
import { startWorker, type Worker } from '../support/worker.js';

let workers: Worker[];
let scenarios = 0;

beforeAll(async () => {
  const file = new URL('traffic-worker.ts', import.meta.url);
  workers = await Promise.all(
    ['ioredis', 'ioredis5', 'redis', 'redis5'].map((CLIENT) => startWorker(file, { env: { CLIENT } })),
  );
});
afterAll(() => Promise.all(workers.map((worker) => worker.kill())));

const at = (port: number) => ({ port });

async function startTraffic({ expect }: TestContext, target: object) {
  const name = `app${scenarios++}`;
  const all = (method: string, ...args: unknown[]) =>
    Promise.all(workers.map((worker) => worker.call(method, name, ...args)));
  let herds = 0;
  await all('start', target);

  /** Waits until every process has got further by `measure`. */
  async function progress(measure: (stats) => number, by: number) {
    const before = (await all('stats')).map(measure);
    await until(async () => (await all('stats')).every((stats, index) => measure(stats) >= before[index] + by));
  }

  /** The fleet's loads per cold key. Several keys, so that they cover a Cluster's nodes. */
  async function loadsPerKey() {
    const keys = Array.from({ length: 8 }, () => `cold${herds++}`);
    return (await all('herd', keys)).reduce((sum, loads) => sum + loads) / keys.length;
  }

  const flows = () => progress(({ calls }) => calls.loaded + calls.joined + calls.redis, 40);
  await flows();
  return {
    name,
    flows,
    loadsPerKey,
    /** Every process has met the fault, and goes on serving. */
    async degrades() {
      await progress((stats) => stats.storeErrors, 1);
      await flows();
    },
    /** Call at the moment from which Redis works again. */
    async recovers() {
      const recoveredAt = performance.now();
      let askedAt = 0;
      await until(async () => {
        askedAt = performance.now();
        return (await loadsPerKey()) === 1;
      });
      expect(askedAt - recoveredAt).toBeLessThan(5000);
      await until(async () => (await all('stats')).every(({ redis }) => redis.subscriber === 'up'));
      for (const { problems, slowestMs } of await all('stop')) {
        expect(problems).toEqual([]);
        // A read may sit out a lease that the fault orphaned. ioredis alone would hold it for over a minute.
        expect(slowestMs).toBeLessThan(8000);
      }
    },
  };
}

test.concurrent.for([
  { fault: 'frozen', fail: (s) => s.master.freeze() },
  { fault: 'killed', fail: (s) => s.master.kill() },
])('Sentinel replaces a master that is $fault', async ({ fail }, context) => {
  const group = await started(context, startSentinel());
  // Long enough for a client that reconnects to be sent to the dead master again.
  await group.sentinel.call('sentinel', 'set', 'main', 'down-after-milliseconds', 3500);
  const traffic = await startTraffic(context, group.options);
  await fail(group);
  await traffic.degrades();
  const master = () => group.sentinel.call('sentinel', 'get-master-addr-by-name', 'main');
  await until(async () => Number((await master())[1]) === group.replica.port);
  await traffic.recovers();
});

test.concurrent('a Cluster moves the slots of busy keys, and of the namespace', async (context) => {
  const { nodes, seeds } = await started(context, startCluster());
  const traffic = await startTraffic(context, { seeds });
  const idOf = (node: RedisServer) => node.call('cluster', 'myid') as Promise<string>;
  const moves = [];
  for (const [index, from] of nodes.entries()) {
    const keys = (await from.call('keys', '*:t')) as string[];
    keys.push(...((await from.call('keys', '*:e')) as string[]).slice(0, 2));
    for (const slot of new Set(keys.map(slotOf))) moves.push({ slot, from, to: nodes[(index + 1) % nodes.length] });
  }
  context.expect(moves.length).toBeGreaterThan(1);
  for (const { slot, from, to } of moves) {
    await to.call('cluster', 'setslot', slot, 'importing', await idOf(from));
    await from.call('cluster', 'setslot', slot, 'migrating', await idOf(to));
  }
  await traffic.flows();
  for (const { slot, from, to } of moves) {
    const keys = (await from.call('cluster', 'getkeysinslot', slot, 100)) as string[];
    if (keys.length > 0) await from.call('migrate', '127.0.0.1', to.port, '', 0, 5000, 'replace', 'keys', ...keys);
  }
  await traffic.flows();
  for (const { slot, to } of moves) {
    for (const node of new Set([to, ...nodes])) await node.call('cluster', 'setslot', slot, 'node', await idOf(to));
  }
  await traffic.recovers();
});

test.concurrent.for([
  { fault: 'frozen', fail: (s) => s.freeze(), heal: (s) => s.thaw() },
  { fault: 'killed, and restarts empty', fail: (s) => s.kill(), heal: (s) => s.start() },
])('a Cluster node is $fault', async ({ fail, heal }, context) => {
  const { nodes, seeds } = await started(context, startCluster());
  const traffic = await startTraffic(context, { seeds });
  const node = nodes[Math.floor((slotOf(`${traffic.name}:k0`) * nodes.length) / 16384)];
  await fail(node);
  await traffic.degrades();
  await sleep(2500);
  await heal(node);
  for (const each of nodes) await until(async () => String(await each.call('cluster', 'info')).includes('state:ok'));
  await traffic.recovers();
});

const maxmemory = (server: RedisServer, bytes: number) => server.call('config', 'set', 'maxmemory', bytes);

test.concurrent.for([
  { fault: 'killed, and restarts empty', fail: (s) => s.kill(), heal: (s) => s.start() },
  { fault: 'frozen', fail: (s) => s.freeze(), heal: (s) => s.thaw() },
  { fault: 'out of memory', fail: (s) => maxmemory(s, 1), heal: (s) => maxmemory(s, 0) },
  {
    fault: 'read-only',
    fail: (s) => s.call('replicaof', '127.0.0.1', s.port),
    heal: (s) => s.call('replicaof', 'no', 'one'),
  },
])('Redis is $fault', async ({ fail, heal }, context) => {
  const server = await started(context, startRedis());
  const traffic = await startTraffic(context, at(server.port));
  await fail(server);
  await traffic.degrades();
  context.expect(await traffic.loadsPerKey()).toBe(workers.length);
  await heal(server);
  await traffic.recovers();
});

test.concurrent('Redis is black-holed', async (context) => {
  const server = await started(context, startRedis());
  const proxy = await started(context, startProxy(server.port));
  const traffic = await startTraffic(context, at(proxy.port));
  proxy.blackHole();
  await traffic.degrades();
  context.expect(await traffic.loadsPerKey()).toBe(workers.length);
  await sleep(2500);
  proxy.heal();
  await traffic.recovers();
});

test.concurrent('Redis loses its keys and its scripts, again and again', async (context) => {
  const server = await started(context, startRedis());
  const traffic = await startTraffic(context, at(server.port));
  for (let round = 0; round < 20; round++) {
    await server.call('flushall');
    await server.call('script', 'flush');
    await sleep(35);
  }
  await traffic.flows();
  await traffic.recovers();
});

test.concurrent('Redis is out of memory and evicts', async (context) => {
  const server = await started(context, startRedis(['maxmemory 4mb', 'maxmemory-policy allkeys-random']));
  const traffic = await startTraffic(context, at(server.port));
  const neighbour = server.client();
  for (let index = 0; index < 400; index++) {
    await neighbour.set(`filler${index}`, 'x'.repeat(100_000));
    if (index % 4 === 0) await sleep(5);
  }
  context.expect(await neighbour.info('stats')).toMatch(/evicted_keys:\d{3}/);
  await traffic.flows();
  await maxmemory(server, 0);
  await traffic.recovers();
});
