import assert from 'node:assert/strict';
import { direct, type Get, openCache, type Use } from '../contenders/caches.js';
import { bentoMember, herdgateMember, type Join, layeredMember } from '../contenders/members.js';
import { bothWays } from '../contenders/redis.js';
import { tagged, tagsOf } from '../contenders/uses.js';
import { serviceValue, tiny } from '../contenders/values.js';
import { database, fill } from '../contenders/workloads.js';
import { loop, scatter, together } from '../harness/loop.js';
import { type Contender, field, type Place, type Row, rate, sum } from '../harness/row.js';

const CALLERS = 32;

/** The id of call `n`, when a key's popularity is about 1 / id. */
const zipf = (keys: number, n: number): number => Math.floor(keys ** scatter(n));

const [KEYS, ROOM] = [40_000, 8000];

function service(join: Join): Contender {
  return async (place) => {
    const db = database(serviceValue);
    const { get, invalidate } = await join(db.load, place);
    await fill(get, KEYS);
    const ids = Uint32Array.from({ length: 2 ** 20 }, (_, n) => zipf(KEYS, n));
    const idOf = (n: number): number => ids[n % ids.length] as number;
    const isWrite = (n: number): boolean => n % 100 === 99;
    return loop<unknown>({
      concurrency: CALLERS,
      call: (n) => (isWrite(n) ? invalidate([idOf(n)]) : get(idOf(n))),
      isRight: (result, n) => isWrite(n) || (result as { id: number }).id === idOf(n),
      after: () => assert.ok(db.loads > KEYS, 'No write led to a load'),
    });
  };
}

function serviceRow(name: string, work: string, ratio: number, use: Use, rivals: Record<string, Join>): Row {
  const herdgate = herdgateMember({ memory: { maxEntries: ROOM } }, use);
  const measures = [rate('calls/s', { ratio })];
  return { name, work, server: 'redis', measures, ...field(service, { herdgate, rivals }) };
}

const layeredLoader = bothWays('layered-loader', (open) => layeredMember(open, ROOM));
const bentocache = bothWays('bentocache', (open) => bentoMember(open, { maxItems: ROOM, hasBus: false, tags: tagsOf }));

export const traffic: Row[] = [
  serviceRow('service', "A service's traffic, with invalidation by key", 1.1, direct, layeredLoader),
  serviceRow('service-tagged', 'The same with two tags on each entry', 5, tagged, bentocache),
];

const TRACE = { keys: 20_000, room: 2000, calls: 60_000 };

/** A memory tier, and how many calls it has answered. */
type Tier = (load: Get, place: Place) => Promise<{ get: Get; hits(): number }>;

const memoryTier: Tier = async (load, place) => {
  const cache = await openCache(place, { memory: { maxEntries: TRACE.room } });
  return { get: direct(cache, load), hits: () => cache.stats().calls.memory };
};

const plainLru: Tier = async (load) => {
  const { LRUCache } = await import('lru-cache');
  const cache = new LRUCache<number, ReturnType<Get>>({ max: TRACE.room });
  let hits = 0;
  function get(id: number): ReturnType<Get> {
    const kept = cache.get(id);
    if (kept) hits++;
    const value = kept ?? load(id);
    cache.set(id, value);
    return value;
  }
  return { get, hits: () => hits };
};

function hitRate(name: string, what: string, idOf: (n: number) => number): Row {
  const workload =
    (tier: Tier): Contender =>
    async (place) => {
      const { get, hits } = await tier(database(tiny).load, place);
      let next = 0;
      return async () => {
        const [before, end] = [hits(), next + TRACE.calls];
        await together(CALLERS, async () => {
          while (next < end) await get(idOf(next++));
        });
        return { percent: (100 * (hits() - before)) / TRACE.calls };
      };
    };
  return {
    name: `hit-rate-${name}`,
    work: what,
    server: 'redis',
    maxRounds: 1,
    measures: [{ unit: '% from memory', better: 'higher', of: (samples) => sum(samples, 'percent') }],
    ...field(workload, { herdgate: memoryTier, rivals: { 'plain LRU': plainLru } }),
  };
}

export const hitRates: Row[] = [
  hitRate('zipf', '20,000 keys of Zipf popularity, and room for 2,000 in memory', (n) => zipf(TRACE.keys, n)),
  hitRate('scan', 'The same, and 4,000 of every 10,000 calls scan other keys', (n) =>
    n % 10_000 < 4000 ? TRACE.keys + n : zipf(TRACE.keys, n),
  ),
  hitRate(
    'shifting',
    'The same keys, of which others become popular every 15,000 calls',
    (n) => (zipf(TRACE.keys, n) + 4500 * Math.floor(n / 15_000)) % TRACE.keys,
  ),
];
