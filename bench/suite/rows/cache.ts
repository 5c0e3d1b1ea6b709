import {
  behindFlight,
  mapFloor,
  missFloor,
  nodeRedisRecipe,
  readFloor,
  recipe,
  underMutex,
  wakeFloor,
} from '../contenders/by-hand.js';
import {
  copyingPeers,
  fastRedisPeers,
  herdgate,
  plainRedisPeers,
  redisPeers,
  sharingLayeredLoader,
  sharingPeers,
} from '../contenders/caches.js';
import { bothWays, connect } from '../contenders/redis.js';
import { copyPage, copyProduct, page } from '../contenders/values.js';
import { hits, misses, stampede } from '../contenders/workloads.js';
import { all, cost, field, quantile, type Row, rate, rateAgainst } from '../harness/row.js';

export const cache: Row[] = [
  {
    name: 'memory-hit-small',
    work: 'Memory hit, own copy of 200 B, 10,000 keys',
    server: 'redis',
    measures: [rateAgainst('bentocache', 'calls/s', { ratio: 10 }), rate('calls/s')],
    ...field(hits(), { herdgate: herdgate(), rivals: copyingPeers, floor: { 'Map and copy': mapFloor(copyProduct) } }),
  },
  {
    name: 'memory-hit-large',
    work: 'Memory hit, own copy of 100 rows (20 KB), 500 keys',
    server: 'redis',
    measures: [rateAgainst('bentocache', 'calls/s', { ratio: 6 }), rate('calls/s')],
    ...field(hits({ value: page(100), keys: 500 }), {
      herdgate: herdgate(),
      rivals: copyingPeers,
      floor: { 'Map and copy': mapFloor(copyPage) },
    }),
  },
  {
    name: 'memory-hit-shared',
    work: 'Memory hit with `shareValues`, 10,000 keys',
    server: 'redis',
    measures: [rate('calls/s', { ratio: 1 })],
    ...field(hits({ shared: true }), {
      herdgate: herdgate({ shareValues: true }),
      rivals: sharingLayeredLoader,
      floor: { 'Map and clock': mapFloor() },
      others: sharingPeers,
    }),
  },
  {
    name: 'redis-hit-concurrent',
    work: 'Redis hit, memory off, 200 B, 256 callers',
    server: 'redis',
    measures: [rate('calls/s', { ratio: 2 })],
    ...field(hits({ concurrency: 256 }), {
      herdgate: herdgate({ memory: false }),
      rivals: redisPeers,
      floor: { 'bare MGET': readFloor('mget') },
    }),
  },
  {
    name: 'redis-hit-serial',
    work: 'Redis hit, memory off, 200 B, one caller',
    server: 'redis',
    measures: [rate('calls/s', { ratio: 0.9 })],
    ...field(hits(), {
      herdgate: herdgate({ memory: false }),
      rivals: plainRedisPeers,
      floor: { 'bare GET': readFloor('get') },
    }),
  },
  {
    name: 'cold-miss',
    work: 'Lock, load and store a new key, 256 callers. The other caches take no lock',
    server: 'redis',
    measures: [rate('calls/s', { ratio: 2.5 }), rateAgainst('recipe on node-redis', 'calls/s', { ratio: 1 })],
    ...field(misses(256), {
      herdgate: herdgate(),
      rivals: bothWays('SET NX recipe', recipe),
      floor: { 'two bare scripts': missFloor },
      others: { 'recipe on node-redis': nodeRedisRecipe, ...fastRedisPeers() },
    }),
  },
  {
    name: 'stampede-loads',
    work: 'One cold key, 4 processes with 500 callers each',
    server: 'redis',
    processes: 4,
    maxRounds: 2,
    measures: [cost('loads', 'loads', { atMost: 1 })],
    ...field(stampede(500, 100), { herdgate: herdgate(), rivals: plainRedisPeers }),
  },
  {
    name: 'stampede-wake',
    work: "The same: the callers' p99 wait after the loader has ended. The rivals sit behind a local flight",
    server: 'redis',
    processes: 4,
    measures: [
      {
        unit: 'ms',
        better: 'lower',
        target: { ratio: 4 },
        of: (samples) => quantile(all(samples, 'answeredAt'), 0.99) - Math.min(...all(samples, 'loadEnds')),
      },
    ],
    ...field(stampede(500, 100), {
      herdgate: herdgate(),
      rivals: {
        ...bothWays('redis-semaphore', (open) => behindFlight(underMutex(open))),
        'SET NX recipe': behindFlight(recipe(connect)),
      },
      floor: { 'bare pub/sub': wakeFloor },
      others: { 'redis-semaphore polling every 1 ms': behindFlight(underMutex(connect, 1)) },
    }),
  },
  {
    name: 'stampede-commands',
    work: 'The same with a 2 s loader: commands that Redis ran, those inside scripts included',
    server: 'redis',
    processes: 4,
    maxRounds: 1,
    measures: [{ unit: 'commands', better: 'lower', target: { ratio: 2 }, of: (_, redis) => redis.commands }],
    ...field(stampede(500, 2000), {
      herdgate: herdgate(),
      rivals: { 'SET NX recipe': behindFlight(recipe(connect)) },
      floor: { 'bare pub/sub': wakeFloor },
    }),
  },
];
