import type { CacheOptions } from 'herdgate';
import { missFloor, readFloor, recipe } from '../contenders/by-hand.js';
import { copyingPeers, direct, fastRedisPeers, herdgate, twoTierPeers } from '../contenders/caches.js';
import { bothWays, connectCluster } from '../contenders/redis.js';
import { datedOrder, mixed, mixedPage, Order, page, tiny, type Value } from '../contenders/values.js';
import { hits, misses, zipf } from '../contenders/workloads.js';
import { field, type Row, rate } from '../harness/row.js';

const measures = [rate('calls/s')];
const noMemory = { memory: false };

function againstPeers(name: string, what: string, value: (id: number) => Value, keys: number, callers: number): Row[] {
  return [
    {
      name: `${name}-memory`,
      work: `Memory hit, own copy of ${what}`,
      server: 'redis',
      measures,
      ...field(hits({ value, keys }), { herdgate: herdgate(), rivals: copyingPeers }),
    },
    {
      name: `${name}-redis`,
      work: `Redis hit on ${what}, memory off, ${callers} callers`,
      server: 'redis',
      measures,
      ...field(hits({ value, keys, concurrency: callers }), { herdgate: herdgate(noMemory), rivals: fastRedisPeers() }),
    },
  ];
}

/** No peer gives these back as they were, so they are compared with plain rows. */
function againstPlain(name: string, what: string, row: (id: number) => object, options?: CacheOptions): Row[] {
  return (['memory', 'redis'] as const).map((tier) => {
    const cached = herdgate({ ...options, memory: tier === 'memory' });
    const load = { keys: 1000, concurrency: tier === 'memory' ? 1 : 64 };
    return {
      name: `${name}-${tier}`,
      work: `${tier === 'memory' ? 'Memory hit' : 'Redis hit, 64 callers,'} on 20 ${what}`,
      server: 'redis',
      measures,
      herdgate: hits({ ...load, value: page(20, row) })(cached),
      rivals: { 'plain rows': hits({ ...load, value: page(20) })(cached) },
    };
  });
}

export const values: Row[] = [
  ...againstPeers('value-tiny', '20 B', tiny, 10_000, 256),
  ...againstPeers('value-mixed', 'small values of eight shapes', mixed, 10_000, 256),
  ...againstPeers('value-pages', '100 rows (20 KB) of eight shapes', mixedPage, 500, 16),
  ...againstPeers('value-huge', '10,000 rows (2 MB)', page(10_000), 4, 2),
  ...againstPlain('value-dates', 'rows with two Dates each', datedOrder),
  ...againstPlain('value-classes', 'class instances with two Dates each', (id) => new Order(id), { types: [Order] }),
  {
    name: 'zipf-eviction',
    work: '30,000 keys of Zipf popularity in Redis, room for 3,000 in memory, 64 callers. layered-loader gives no copies',
    server: 'redis',
    measures,
    ...field(zipf(30_000, 64), { herdgate: herdgate({ memory: { maxEntries: 3000 } }), rivals: twoTierPeers(3000) }),
  },
];

export const network: Row[] = [
  {
    name: 'cluster-hit',
    work: 'Redis hit on a Cluster of three, memory off, 256 callers',
    server: 'cluster',
    measures,
    ...field(hits({ concurrency: 256 }), {
      herdgate: herdgate(noMemory, direct, connectCluster),
      rivals: fastRedisPeers(connectCluster),
    }),
  },
  {
    name: 'cluster-miss',
    work: 'Cold miss on a Cluster of three, 256 callers',
    server: 'cluster',
    measures,
    ...field(misses(256), {
      herdgate: herdgate({}, direct, connectCluster),
      rivals: bothWays('SET NX recipe', recipe, connectCluster),
    }),
  },
  {
    name: 'delayed-hit',
    work: 'Redis hit with 1 ms of delay, memory off, 64 callers',
    server: 'redis-delayed',
    measures,
    ...field(hits({ keys: 2000, concurrency: 64 }), {
      herdgate: herdgate(noMemory),
      rivals: fastRedisPeers(),
      floor: { 'bare MGET': readFloor('mget') },
    }),
  },
  {
    name: 'delayed-miss',
    work: 'Cold miss with 1 ms of delay, one caller: it counts round trips',
    server: 'redis-delayed',
    measures,
    ...field(misses(1), {
      herdgate: herdgate(),
      rivals: bothWays('SET NX recipe', recipe),
      floor: { 'two bare scripts': missFloor },
    }),
  },
];
