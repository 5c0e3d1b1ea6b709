import type { CacheOptions } from 'herdgate';
import { missFloor, readFloor, recipe } from '../contenders/by-hand.js';
import { copyingPeers, direct, fastRedisPeers, herdgate, type Use } from '../contenders/caches.js';
import { type Orm, orms } from '../contenders/orms.js';
import { bothWays, type Connect, connect, connectCluster, connectNodeRedis } from '../contenders/redis.js';
import { datedOrder, mixed, mixedPage, Order, type Page, page, type Value } from '../contenders/values.js';
import { hits, misses, type Workload } from '../contenders/workloads.js';
import { type Contender, field, type Row, rate } from '../harness/row.js';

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

/** The rival caches plain rows with herdgate, and makes instances of them after each hit. */
function ormRows(orm: keyof typeof orms): Row[] {
  const row = (tier: 'memory' | 'redis', length: number): Row => {
    const load = { keys: 100, concurrency: tier === 'memory' ? 1 : 64, asJson: true };
    const contender =
      (use: (made: Orm) => Use): Contender =>
      async (place) => {
        const made = await orms[orm]();
        const value = page(length, (id) => made.hydrate(datedOrder(id)));
        return hits({ ...load, value })(herdgate({ types: made.types, memory: tier === 'memory' }, use(made)))(place);
      };
    const byHand =
      ({ hydrate }: Orm): Use =>
      (cache, query) => {
        const get = direct(cache, (id) => query(id).then(() => page(length, datedOrder)(id)));
        return (id) => get(id).then((plain) => ({ id, rows: (plain as Page).rows.map(hydrate) }));
      };
    return {
      name: `${orm.toLowerCase()}-${tier}${length > 1 ? '-large' : ''}`,
      work: `${tier === 'memory' ? 'Memory hit' : 'Redis hit, 64 callers,'} on ${length} of ${orm}'s rows`,
      server: 'redis',
      measures,
      herdgate: contender(() => direct),
      rivals: { 'hydrating plain rows': contender(byHand) },
    };
  };
  return [row('memory', 1), row('memory', 50), row('redis', 50)];
}

export const values: Row[] = [
  ...againstPeers('value-mixed', 'small values of eight shapes', mixed, 4000, 256),
  ...againstPeers('value-pages', '100 rows (20 KB) of eight shapes', mixedPage, 500, 16),
  ...againstPlain('value-dates', 'rows with two Dates each', datedOrder),
  ...againstPlain('value-classes', 'class instances with two Dates each', (id) => new Order(id), { types: [Order] }),
  ...ormRows('Sequelize'),
  ...ormRows('Mongoose'),
];

/** A hit and a miss where a command may name the keys of one slot only. */
function slotted(server: 'cluster' | 'sharded', where: string, open: Connect): Row[] {
  return [
    {
      name: `${server}-hit`,
      work: `Redis hit ${where}, memory off, 256 callers`,
      server,
      measures,
      ...field(hits({ keys: 4000, concurrency: 256 }), {
        herdgate: herdgate(noMemory, direct, open),
        rivals: fastRedisPeers(open),
      }),
    },
    {
      name: `${server}-miss`,
      work: `Cold miss ${where}, 256 callers`,
      server,
      measures,
      ...field(misses(256), { herdgate: herdgate({}, direct, open), rivals: bothWays('SET NX recipe', recipe, open) }),
    },
  ];
}

function onNodeRedis(name: string, work: string, workload: Workload, options?: CacheOptions): Row {
  const [nodeRedis, ioredis] = [herdgate(options, direct, connectNodeRedis), herdgate(options)];
  return {
    name: `node-redis-${name}`,
    work: `On node-redis: ${work}`,
    server: 'redis',
    measures,
    ...field(workload, { herdgate: nodeRedis, rivals: { 'on ioredis': ioredis } }),
  };
}

export const network: Row[] = [
  onNodeRedis('hit', 'Redis hit, 200 B, 256 callers', hits({ keys: 4000, concurrency: 256 }), noMemory),
  onNodeRedis('hit-serial', 'Redis hit, 200 B, one caller', hits({ keys: 1000 }), noMemory),
  onNodeRedis(
    'hit-large',
    'Redis hit, 20 KB, 16 callers',
    hits({ value: page(100), keys: 200, concurrency: 16 }),
    noMemory,
  ),
  onNodeRedis('miss', 'cold miss, 256 callers', misses(256)),
  ...slotted('cluster', 'on a Cluster of three', connectCluster),
  ...slotted('sharded', 'behind one address for many shards', connect),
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
