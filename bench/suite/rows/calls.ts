import assert from 'node:assert/strict';
import type { Cache, CacheOptions } from 'herdgate';
import { mapFloor } from '../contenders/by-hand.js';
import { type Cached, direct, type Get, herdgate, idOf, keyOf, openCache, type Use } from '../contenders/caches.js';
import { batchedLua, connect } from '../contenders/redis.js';
import * as uses from '../contenders/uses.js';
import { mixed, type Value } from '../contenders/values.js';
import { database, fill, hits, misses } from '../contenders/workloads.js';
import { loop, weighted } from '../harness/loop.js';
import { type Contender, field, type Row, rate, WRAPPER } from '../harness/row.js';

const KEYS = 10_000;
const BATCH = 50;

function wrapper(name: string, work: string, cached: Cached, bare = herdgate()): Row {
  return {
    name,
    work: `Memory hit, eight shapes of value: ${work}`,
    server: 'redis',
    measures: [rate('calls/s', WRAPPER)],
    ...field(hits({ value: mixed }), { herdgate: cached, rivals: { 'direct call': bare } }),
  };
}

const nestDecorated: Use = async (cache, load) => (await import('../contenders/nest.js')).decorated(cache, load);

type GetMany = (cache: Cache, load: Get, keys: string[]) => Promise<(Value | undefined)[]>;

const inOneCall: GetMany = (cache, load, keys) =>
  cache.getOrRebuildMany(keys, async (missing) => {
    const values = await Promise.all(missing.map((key) => load(idOf(key))));
    return new Map(values.map((value) => [keyOf(value.id), value]));
  });

const oneByOne: GetMany = (cache, load, keys) =>
  Promise.all(keys.map((key) => cache.getOrRebuild(key, () => load(idOf(key)))));

/** The batches go round `keys` keys, which are warm unless there is no end to them. */
function many(name: string, work: string, keys: number, options?: CacheOptions): Row {
  const workload = (getMany: GetMany): Contender =>
    weighted(BATCH, async (place) => {
      const [cache, db] = [await openCache(place, options), database(mixed)];
      const warm = Number.isFinite(keys) ? keys : 0;
      await fill(direct(cache, db.load), warm);
      const idAt = (n: number, at: number): number => (n * BATCH + at) % keys;
      const offsets = Array.from({ length: BATCH }, (_, at) => at);
      const keysOf = (n: number): string[] => offsets.map((at) => keyOf(idAt(n, at)));
      return loop({
        concurrency: 4,
        call: (n) => getMany(cache, db.load, keysOf(n)),
        isRight: (values, n) => offsets.every((at) => values[at]?.id === idAt(n, at)),
        after: (calls) => assert.equal(db.loads, warm || calls * BATCH),
      });
    });
  return {
    name,
    work: `\`getOrRebuildMany\` of ${BATCH} keys, 4 callers: ${work}`,
    server: 'redis',
    measures: [rate('keys/s', WRAPPER)],
    ...field(workload, { herdgate: inOneCall, rivals: { 'one call per key': oneByOne } }),
  };
}

const bareWrite: Contender = async (place) => {
  const write = await batchedLua(
    await connect(place),
    "redis.call('set', key, arg) and redis.call('publish', 'w', key)",
  );
  return loop({ concurrency: 64, call: (n) => write([keyOf(n % KEYS), '']) });
};

/** Every round starts with all keys cached. `loadsAfter` is what a read of a written key must then cost. */
function write(name: string, use: Use, change: (cache: Cache, id: number) => Promise<void>, loadsAfter: number): Row {
  const contender: Contender = async (place) => {
    const [cache, db] = [await openCache(place), database(mixed)];
    const get = await use(cache, db.load);
    const round = loop({
      concurrency: 64,
      call: (n) => change(cache, n % KEYS),
      async after(calls) {
        const [id, before] = [(calls - 1) % KEYS, db.loads];
        assert.deepEqual(await get(id), mixed(id));
        assert.equal(db.loads - before, loadsAfter);
      },
    });
    return (turn) => fill(get, KEYS).then(() => round(turn));
  };
  return {
    name,
    work: 'Writes that go round 10,000 cached keys, 64 callers',
    server: 'redis',
    measures: [rate('calls/s')],
    herdgate: contender,
    floor: { 'bare SET and PUBLISH': bareWrite },
  };
}

export const calls: Row[] = [
  wrapper('call-options', 'options given with each call', herdgate({}, uses.withOptions)),
  wrapper('wrap-scalar', '`wrap` with a number', herdgate({}, uses.wrapped)),
  wrapper(
    'wrap-object',
    '`wrap` with a nested object, against a key made with `JSON.stringify`',
    herdgate({}, uses.wrappedObject),
    herdgate({}, uses.stringifiedObject),
  ),
  wrapper('decorator', '`@SingleFlight`', herdgate({}, uses.decorated)),
  wrapper('decorator-nest', '`@SingleFlight` on a Nest provider', herdgate({}, nestDecorated)),
  wrapper('scope', '`scope`, with 50 tenants', herdgate({ scope: uses.currentTenant }, uses.asTenant)),
  wrapper('tagged-memory-hit', 'two tags', herdgate({}, uses.tagged)),
  {
    name: 'tagged-redis-hit',
    work: 'Redis hit with two tags, memory off, 256 callers',
    server: 'redis',
    measures: [rate('calls/s')],
    ...field(hits({ value: mixed, concurrency: 256 }), {
      herdgate: herdgate({ memory: false }, uses.tagged),
      rivals: { 'no tags': herdgate({ memory: false }) },
    }),
  },
  {
    name: 'tagged-miss',
    work: 'Cold miss with two tags, 256 callers',
    server: 'redis',
    rounds: 5,
    warmUpMs: 800,
    measures: [rate('calls/s', { ratio: 0.7 })],
    ...field(misses(256, mixed), { herdgate: herdgate({}, uses.tagged), rivals: { 'no tags': herdgate() } }),
  },
  many('many-memory-hit', 'memory hits', KEYS),
  many('many-redis-hit', 'Redis hits', KEYS, { memory: false }),
  many('many-miss', 'cold misses', Infinity),
  write('set', direct, (cache, id) => cache.set(keyOf(id), mixed(id)), 0),
  write('invalidate', direct, (cache, id) => cache.invalidate(keyOf(id)), 1),
  write('invalidate-tags', uses.tagged, (cache, id) => cache.invalidateTags(keyOf(id)), 1),
];

export const events: Row[] = [
  {
    name: 'events-no-listener',
    work: 'The cheapest call, a `shareValues` hit. What unheard events cost is within its distance from the floor',
    server: 'redis',
    measures: [rate('calls/s')],
    ...field(hits({ shared: true }), {
      herdgate: herdgate({ shareValues: true }),
      rivals: { 'empty listeners': herdgate({ shareValues: true }, uses.withListeners) },
      floor: { 'Map and clock': mapFloor() },
    }),
  },
  wrapper('prometheus-hit', 'Prometheus on', herdgate({}, uses.withPrometheus)),
  {
    name: 'prometheus-miss',
    work: 'Cold miss with Prometheus on, 256 callers',
    server: 'redis',
    measures: [rate('calls/s', WRAPPER)],
    ...field(misses(256, mixed), {
      herdgate: herdgate({}, uses.withPrometheus),
      rivals: { 'no listener': herdgate() },
    }),
  },
];
