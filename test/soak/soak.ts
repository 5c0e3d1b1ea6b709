// Mixed load on four processes, with one random fault after another, held to the checker of the model test.
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isSubscriber } from '../faults/scene.js';
import { publishMark } from '../model/actor.js';
import { check, type Event, now } from '../model/history.js';
import { startProxy } from '../support/proxy.js';
import { type RedisServer, startRedis } from '../support/redis.js';
import { tempDir } from '../support/server.js';
import { startWorker } from '../support/worker.js';
import { NAMESPACE, pick, TERMS } from './terms.js';

const PROCESSES = 4;
const MAX_HEAP_GROWTH = 3 * 1024 * 1024;
/** The default load timeout and a lease, which a stamp has to outlast, and some slack. */
const MAX_KEY_LIFE_MS = 40_000;
const MAX_READ_MS = 15_000;

const shuffled = <T>(items: T[]) =>
  items
    .map((item) => ({ item, rank: Math.random() }))
    .sort((a, b) => a.rank - b.rank)
    .map(({ item }) => item);

/** Keys that would stay for ever or for too long, and leases that nobody holds. */
async function leakedKeys(server: RedisServer) {
  const redis = server.client();
  const leaks: string[] = [];
  for (const key of await redis.keys('*')) {
    const [lifeMs, value] = await Promise.all([redis.pttl(key), redis.get(key)]);
    if (lifeMs === -1 || lifeMs > MAX_KEY_LIFE_MS) leaks.push(`${key} has a life of ${lifeMs} ms`);
    const leaseEnd = key.endsWith('}:c') && /^[^|]+\|(\d+)/.exec(value ?? '')?.[1];
    if (leaseEnd && Number(leaseEnd) > Date.now()) leaks.push(`${key} is still leased`);
  }
  return leaks;
}

/** `maxFaultMs` is how long a fault may last. The calm after it lasts about as long. */
export async function soak({ durationMs, maxFaultMs, log = (_: string) => {} }) {
  const dir = tempDir('soak');
  const server = await startRedis();
  const proxies = await Promise.all(Array.from({ length: PROCESSES }, () => startProxy(server.port)));
  const upsets: Event[] = [];
  const marker = server.client({ enableOfflineQueue: false, retryStrategy: () => 20 });
  const marks = setInterval(() => publishMark(marker, NAMESPACE).catch(() => {}), 20);
  let started = 0;

  async function startNode(index: number) {
    const name = `n${started++}`;
    const env = { NODE: name, PORT: String(proxies[index].port), HISTORY: join(dir, name) };
    const worker = await startWorker(new URL('worker.ts', import.meta.url), { env, execArgv: ['--expose-gc'] });
    await worker.call('start');
    return worker;
  }

  async function lasting(begin: () => unknown, end: () => unknown) {
    await begin();
    await sleep(Math.random() * maxFaultMs);
    await end();
  }

  async function losingKeys(fault: () => Promise<unknown>) {
    const start = now();
    await fault();
    upsets.push({ type: 'upset', node: '*', start, end: now() });
  }

  const config = (name: string, value: string | number) => () => server.call('config', 'set', name, value);
  const anyNode = () => Math.floor(Math.random() * PROCESSES);
  const connections = () => [...proxies[anyNode()].connections];
  const faults = {
    'Redis frozen': () => lasting(server.freeze, server.thaw),
    'Redis restarted': () => losingKeys(() => lasting(server.kill, server.start)),
    'Redis flushed': () => losingKeys(() => server.call('flushall')),
    'scripts flushed': () => server.call('script', 'flush'),
    'Redis full': () => lasting(config('maxmemory', 1), config('maxmemory', 0)),
    async 'Redis evicting'() {
      await config('maxmemory-policy', 'allkeys-random')();
      const used = Number(/used_memory:(\d+)/.exec(String(await server.call('info', 'memory')))[1]);
      await losingKeys(() => lasting(config('maxmemory', used - 50_000), config('maxmemory', 0)));
      await config('maxmemory-policy', 'noeviction')();
    },
    'Redis read-only': () =>
      lasting(
        () => server.call('replicaof', '127.0.0.1', server.port),
        () => server.call('replicaof', 'no', 'one'),
      ),
    'process black-holed': (proxy = pick(proxies)) => lasting(proxy.blackHole, proxy.heal),
    'subscriber black-holed': (held = connections().findLast(isSubscriber)) => held && lasting(held.hold, held.resume),
    'subscriber cut': () => connections().findLast(isSubscriber)?.cut(),
    'commit reply lost': () => pick(proxies).loseReplyTo((request) => request.includes('\nj{')),
    'process frozen': (worker = pick(workers)) => lasting(worker.freeze, worker.thaw),
    // The first process is spared, so that its heap tells of the whole run.
    async 'process killed'(index = 1 + (anyNode() % (PROCESSES - 1))) {
      await workers[index].call('crash').catch(() => {});
      workers[index] = await startNode(index);
    },
  };

  const workers = await Promise.all(proxies.map((_, index) => startNode(index)));
  const all = (method: string) => Promise.all(workers.map((worker) => worker.call(method)));
  try {
    const heaps: number[] = [];
    const startedAt = now();
    let deck: string[] = [];
    let faultCount = 0;
    for (; now() < startedAt + durationMs; faultCount++) {
      if (deck.length === 0) deck = shuffled(Object.keys(faults));
      const fault = deck.pop();
      log(`${((now() - startedAt) / 1000).toFixed(0).padStart(4)} s  ${fault}`);
      await faults[fault]();
      await all('healthy');
      await sleep(maxFaultMs / 2);
      heaps.push(await workers[0].call('heap'));
    }
    await all('drain');
    await all('healthy');
    const leaks = (await all('close')).flat();
    // Leases that a fault orphaned just now have to run out.
    await sleep(1500);
    leaks.push(...(await leakedKeys(server)));

    const history: Event[] = readdirSync(dir).flatMap((file) =>
      readFileSync(join(dir, file), 'utf8')
        .split('\n')
        .slice(0, -1)
        .map((line) => JSON.parse(line)),
    );
    const count = (type: string) => history.filter((event) => event.type === type).length;
    const slowestReadMs = history.reduce((max, e) => (e.type === 'read' ? Math.max(max, e.end - e.start) : max), 0);
    // The first third is warm-up. A leak raises the floor, whatever the calls in flight add to it.
    const third = Math.ceil(heaps.length / 3);
    const heap = { middle: Math.min(...heaps.slice(third, 2 * third)), end: Math.min(...heaps.slice(-third)) };
    const problems = [...check([...history, ...upsets], TERMS), ...leaks];
    if (heap.end - heap.middle > MAX_HEAP_GROWTH)
      problems.push(`the heap grew from ${heap.middle} to ${heap.end} bytes`);
    if (slowestReadMs > MAX_READ_MS) problems.push(`a read took ${slowestReadMs} ms`);
    return {
      faults: faultCount,
      reads: count('read'),
      loads: count('load'),
      writes: count('write'),
      slowestReadMs,
      heap,
      problems,
    };
  } finally {
    clearInterval(marks);
    await Promise.all(workers.map((worker) => worker.kill()));
    await Promise.all([...proxies.map((proxy) => proxy.stop()), server.stop()]);
    rmSync(dir, { recursive: true });
  }
}
