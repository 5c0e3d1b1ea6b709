// One app process. It runs a cache for each scenario that asks, on a client with default options.
import { setTimeout as sleep } from 'node:timers/promises';
import { createCache } from 'herdgate';
import { connect, disconnect } from '../support/clients.js';
import { until } from '../support/server.js';
import { serve } from '../support/worker.js';
import { isHealthy } from './health.js';

const KEYS = 12;
const apps = new Map();

async function start(name: string, target) {
  const redis = await connect(target, { library: process.env.CLIENT, wait: false });
  const cache = createCache({ redis, namespace: name, ttlMs: 200 });
  const report = { reads: 0, slowestMs: 0, problems: [] as string[] };
  const loading = new Set<string>();
  const reading = new Set<Promise<void>>();

  async function load({ key }) {
    if (loading.has(key)) report.problems.push(`two loads of ${key} at once`);
    loading.add(key);
    await sleep(30);
    loading.delete(key);
    return key;
  }

  async function read(key: string) {
    const startedAt = performance.now();
    const value = await cache.getOrRebuild(key, load, { tags: key.endsWith('1') ? ['odd'] : [] }).catch(String);
    if (value !== key) report.problems.push(`${key} gave ${value}`);
    report.reads++;
    report.slowestMs = Math.max(report.slowestMs, performance.now() - startedAt);
  }

  await until(() => cache.ready().then(() => isHealthy(cache)));
  const timer = setInterval(() => {
    for (let index = 0; index < KEYS; index++) {
      const call = read(`k${index}`).then(() => void reading.delete(call));
      reading.add(call);
    }
  }, 20);
  apps.set(name, { redis, cache, report, reading, timer });
}

serve({
  start,
  stats: (name: string) => apps.get(name).cache.stats(),
  /** 20 callers for each of some cold keys. Returns how many loads this process made. */
  async herd(name: string, keys: string[]) {
    let loads = 0;
    const load = () => sleep(150, ++loads);
    const { cache } = apps.get(name);
    const crowd = (key: string) => Array.from({ length: 20 }, () => cache.getOrRebuild(key, load, { ttlMs: 60_000 }));
    await Promise.all(keys.flatMap(crowd));
    return loads;
  },
  async stop(name: string) {
    const { redis, cache, report, reading, timer } = apps.get(name);
    clearInterval(timer);
    await Promise.all(reading);
    await cache.close();
    await disconnect(redis);
    return report;
  },
});
