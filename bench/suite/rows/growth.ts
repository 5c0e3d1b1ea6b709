import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { behindFlight, mapFloor, missFloor } from '../contenders/by-hand.js';
import {
  type Cached,
  copyingPeers,
  direct,
  herdgate,
  openCache,
  plainRedisPeers,
  type Use,
} from '../contenders/caches.js';
import { manyTags, nested, tagged } from '../contenders/uses.js';
import { copyProduct, datedOrder, mixed, page, product, type Value } from '../contenders/values.js';
import { database, fill, hits, misses, stampede } from '../contenders/workloads.js';
import { together, weighted } from '../harness/loop.js';
import { type Contender, cost, field, type Row, rate, type Target } from '../harness/row.js';

/** Ten times the size may cost about ten times as much: here, up to a quarter more for each unit. */
const LINEAR: Target = { ratio: 0.8 };

function tenfold(name: string, work: string, unit: string, size: number, at: (size: number) => Contender): Row {
  const rivals = { 'a tenth of the size': at(size / 10) };
  return { name, work, server: 'redis', measures: [rate(unit, LINEAR)], herdgate: at(size), rivals };
}

let outages = 0;

const watched = herdgate({}, (cache, load) => {
  cache.on('storeError', () => outages++);
  cache.on('link', ({ state }) => state === 'down' && outages++);
  return direct(cache, load);
});

/** Starts `size` calls in one tick. That loop is the app's own, so stalls are counted from its end. */
function burst(cached: Cached, size: number, keysFor: (callers: number) => number): Contender {
  return async (place) => {
    const db = database();
    const get = await cached(db.load, place);
    return async ({ round }) => {
      const callers = round === 0 ? Math.min(size, 20_000) : size;
      const keys = keysFor(callers);
      const idOf = (n: number): number => round * keys + (n % keys);
      [db.loads, outages] = [0, 0];
      const start = performance.now();
      const calls = together(callers, (n) => get(idOf(n)));
      let [stall, lastTick] = [0, performance.now()];
      const tick = (): void => {
        stall = Math.max(stall, performance.now() - lastTick);
        lastTick = performance.now();
      };
      const timer = setInterval(tick, 1);
      const results = await calls.finally(() => clearInterval(timer));
      tick();
      assert.ok(results.every((result, n) => result.id === idOf(n)));
      assert.equal(db.loads, keys, `${db.loads} loads for ${keys} cold keys`);
      return { perSecond: (1000 * callers) / (lastTick - start), stall, outages };
    };
  };
}

function burstRow(name: string, work: string, keysFor: (callers: number) => number, floor: Cached): Row {
  const at = (callers: number, cached = watched): Contender => burst(cached, callers, keysFor);
  return {
    ...tenfold(name, work, 'calls/s', 100_000, at),
    maxRounds: 2,
    measures: [rate('calls/s', LINEAR), cost('stall', 'ms', { atMost: 100 }), cost('outages', 'events', { atMost: 0 })],
    floor: { 'bare promises': at(100_000, floor) },
  };
}

async function heapBytes(): Promise<number> {
  await nextTurn();
  // Buffers are freed by the collection after the one that finds them dead.
  for (let pass = 0; pass < 2; pass++) (gc as () => void)();
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}

const ENTRIES = 10_000;

/** Every round adds entries, and reads them once, since a cache may keep more for an entry that was hit. */
function footprint(cached: Cached): Contender {
  return async (place) => {
    const get = await cached(database().load, place);
    return async ({ round }) => {
      const before = await heapBytes();
      for (let pass = 0; pass < 2; pass++) await fill(get, ENTRIES, round * ENTRIES);
      return { bytes: ((await heapBytes()) - before) / ENTRIES };
    };
  };
}

function maxBytesRow(name: string, what: string, value: (id: number) => Value, use: Use = direct): Row {
  const maxBytes = 16 * 2 ** 20;
  const contender: Contender = async (place) => async (turn) => {
    const cache = await openCache(place, { namespace: `shop${turn.round}`, memory: { maxBytes } });
    const db = database(value);
    const get = await use(cache, db.load);
    const before = await heapBytes();
    while (db.loads <= 1.5 * cache.stats().memory.entries) {
      const first = db.loads;
      for (let pass = 0; pass < 2; pass++) await fill(get, 100, first);
    }
    const share = ((await heapBytes()) - before) / maxBytes;
    await cache.close();
    return { heap: share };
  };
  return {
    name,
    work: `The heap that a full memory tier of 16 MiB adds to an empty one: ${what}`,
    server: 'redis',
    maxRounds: 1,
    measures: [cost('heap', 'times `maxBytes`', { atMost: 1.2 })],
    herdgate: contender,
  };
}

const article = (id: number): Value & { text: string } => ({
  id,
  text: Array.from({ length: 500 }, (_, word) => `чайник${id + word}`).join(' '),
});

export const growth: Row[] = [
  {
    ...tenfold('growth-keys', 'Memory hits over 50,000 keys', 'calls/s', 50_000, (keys) => hits({ keys })(herdgate())),
    floor: { 'Map and copy': hits({ keys: 50_000 })(mapFloor(copyProduct)) },
  },
  burstRow('growth-callers', '100,000 callers at once on one cold key', () => 1, behindFlight(mapFloor())),
  burstRow('growth-cold-keys', '100,000 cold keys at once', (callers) => callers, missFloor),
  tenfold('growth-tags-hit', 'Redis hits with 100 tags on each entry, 64 callers', 'tags/s', 100, (tags) =>
    weighted(tags, hits({ keys: 1000, concurrency: 64 })(herdgate({ memory: false }, manyTags(tags)))),
  ),
  tenfold('growth-tags-miss', 'Cold misses with 100 tags on each entry, 64 callers', 'tags/s', 100, (tags) =>
    weighted(tags, misses(64)(herdgate({}, manyTags(tags)))),
  ),
  tenfold(
    'growth-nested-hit',
    'Redis hits on entries built from 1,000 cached calls, 16 callers',
    'parts/s',
    1000,
    (parts) => weighted(parts, hits({ keys: 20, concurrency: 16 })(herdgate({ memory: false }, nested(parts)))),
  ),
  tenfold('growth-nested-miss', 'Cold misses that make 1,000 cached calls, 16 callers', 'parts/s', 1000, (parts) =>
    weighted(parts, misses(16)(herdgate({}, nested(parts)))),
  ),
  tenfold('growth-value-hit', 'Memory hits on 10,000 rows (2 MB)', 'rows/s', 10_000, (rows) =>
    weighted(rows, hits({ value: page(rows), keys: 4 })(herdgate())),
  ),
  tenfold('growth-value-miss', 'Cold misses on 10,000 rows (2 MB)', 'rows/s', 10_000, (rows) =>
    weighted(rows, misses(1, page(rows))(herdgate())),
  ),
  ...[2, 32].map(
    (processes): Row => ({
      name: `growth-processes-${processes}`,
      work: `One cold key, ${processes} processes with 100 callers each`,
      server: 'redis',
      processes,
      maxRounds: 3,
      measures: [cost('loads', 'loads', { atMost: 1 })],
      herdgate: stampede(100, 300)(herdgate()),
    }),
  ),
];

export const bytes: Row[] = [
  {
    name: 'bytes-memory',
    work: 'Heap for each entry of 200 B. The peers keep JSON text',
    server: 'redis',
    maxRounds: 2,
    measures: [cost('bytes', 'bytes', { atMost: 550 })],
    ...field(footprint, { herdgate: herdgate(), rivals: copyingPeers, floor: { 'value in a Map': mapFloor() } }),
  },
  {
    name: 'bytes-redis',
    work: "Redis's memory for each entry of 200 B",
    server: 'redis',
    maxRounds: 1,
    measures: [{ unit: 'bytes', better: 'lower', of: (_, redis) => redis.bytes / ENTRIES }],
    ...field(footprint, { herdgate: herdgate(), rivals: plainRedisPeers }),
  },
  maxBytesRow('max-bytes-small', 'small values of eight shapes', mixed),
  maxBytesRow('max-bytes-tagged', '200 B with two tags', product, tagged),
  maxBytesRow('max-bytes-rows', '100 rows with Dates', page(100, datedOrder)),
  maxBytesRow('max-bytes-text', '5,000 characters of Cyrillic', article),
];
