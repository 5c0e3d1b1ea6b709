// One process of the soak: random reads and writes, with its history appended to a file.
import { createHook } from 'node:async_hooks';
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { createCache } from 'herdgate';
import { Redis } from 'ioredis';
import { Actor, PlannedFailure, type ReadOrder, type WriteOrder } from '../model/actor.js';
import { until } from '../support/server.js';
import { serve } from '../support/worker.js';
import { FLAKY, NAMESPACE, pick, TERMS } from './terms.js';

const { NODE, PORT, HISTORY } = process.env;
const KEYS = Object.keys(TERMS.keys);
/** Few keys are written often, so that an old value elsewhere lives long enough to be seen. */
const hotKey = () => KEYS[Math.floor(Math.random() ** 2 * KEYS.length)];

/** Unlike `process.getActiveResourcesInfo`, this also sees the timers that keep no process alive. */
const timers = new Set<number>();
createHook({
  init: (id, type) => void (type === 'Timeout' && timers.add(id)),
  destroy: (id) => void timers.delete(id),
}).enable();

const redis = new Redis(Number(PORT), '127.0.0.1').on('error', () => {});
await redis.ping();

async function resources() {
  await sleep(20);
  await new Promise(setImmediate);
  const listeners = (emitter) => emitter.eventNames().reduce((sum, name) => sum + emitter.listenerCount(name), 0);
  return {
    timers: timers.size,
    sockets: process.getActiveResourcesInfo().filter((kind) => kind === 'TCPSocketWrap').length,
    listeners: listeners(redis) + listeners(process),
  };
}

let lines: string[] = [];
const calls = new Set<Promise<unknown>>();
let atStart: Awaited<ReturnType<typeof resources>>;
let actor: Actor;
let traffic: NodeJS.Timeout;
let passers = 0;

function flush() {
  appendFileSync(HISTORY, lines.join(''));
  lines = [];
}

function track(call: Promise<unknown>) {
  calls.add(call);
  call.then(() => calls.delete(call));
}

function read() {
  const how = pick<ReadOrder['how']>(['get', 'getOrRebuildMany', ...Array(8).fill('getOrRebuild')]);
  const keys = [hotKey(), hotKey(), hotKey()];
  const mayFail = how === 'getOrRebuild' && keys[0] === FLAKY;
  return actor.read({ how, keys, staleMs: pick([0, 0, 0, 300]) }, async () => {
    await sleep(Math.random() < 0.002 ? 1500 : Math.random() * 30);
    if (mayFail && Math.random() < 0.5) throw new PlannedFailure();
  });
}

function write() {
  const kinds: WriteOrder['kind'][] = ['set', 'set', 'invalidate', 'invalidate', 'invalidate', 'invalidateTags'];
  const kind = Math.random() < 0.01 ? 'clear' : pick(kinds);
  return actor.write({ kind, key: hotKey(), keepStale: Math.random() < 0.2, holdMs: Math.random() < 0.05 ? 50 : 0 });
}

function tick() {
  for (let count = 0; count < 5; count++) track(read());
  if (Math.random() < 0.05) track(write());
  // Keys that never come again: whatever is kept for each would add up.
  track(actor.cache.getOrRebuild(`once:${NODE}:${passers++}`, () => 'x'.repeat(200), { ttlMs: 500 }));
  if (lines.length > 500) flush();
}

serve({
  async start() {
    // herdgate keeps one idle timer per process, from its first call on.
    await createCache().getOrRebuild('first', () => 1);
    atStart = await resources();
    const options = { namespace: NAMESPACE, memory: { maxEntries: 300 }, leaseMs: 1500, outageTtlMs: TERMS.trustMs };
    actor = new Actor(NODE, redis, options, TERMS, (event) => lines.push(`${JSON.stringify(event)}\n`));
    await actor.healthy();
    traffic = setInterval(tick, 10);
  },
  healthy: () => actor.healthy(),
  heap() {
    flush();
    globalThis.gc();
    return process.memoryUsage().heapUsed;
  },
  crash() {
    actor.stop();
    flush();
    process.kill(process.pid, 'SIGKILL');
  },
  async drain() {
    clearInterval(traffic);
    await until(() => calls.size + actor.cache.stats().flights === 0);
  },
  /** Returns what the process holds now and did not before it had a cache. */
  async close() {
    actor.stop();
    flush();
    await actor.cache.close();
    let leaks: string[];
    const noLeaks = async () => {
      const grown = Object.entries(await resources()).filter(([name, count]) => count > atStart[name]);
      leaks = grown.map(([name, count]) => `${NODE} leaked ${count - atStart[name]} ${name}`);
      return leaks.length === 0;
    };
    await until(noLeaks, 3000).catch(() => {});
    return leaks;
  },
});
