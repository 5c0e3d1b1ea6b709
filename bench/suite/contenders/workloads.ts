// What is asked of a cache. Each workload turns a cache into a contender, and checks the answers.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { loop, machineTime, together } from '../harness/loop.js';
import type { Contender, Sample } from '../harness/row.js';
import type { Cached, Get } from './caches.js';
import { product, type Value } from './values.js';

export type Workload = (cached: Cached) => Contender;

/** A database that answers at once, and counts its queries. */
export function database(value: (id: number) => Value = product): { loads: number; load: Get } {
  const db = {
    loads: 0,
    async load(id: number): Promise<Value> {
      db.loads++;
      return value(id);
    },
  };
  return db;
}

/** Asks for `count` keys, a hundred at a time. */
export async function fill(get: Get, count: number, first = 0): Promise<void> {
  for (let at = 0; at < count; at += 100) await together(Math.min(100, count - at), (n) => get(first + at + n));
}

/** Changes every object inside a value, which the next caller must not see. */
function spoil(value: unknown): void {
  if (typeof value !== 'object' || value === null) return;
  Object.values(value).forEach(spoil);
  Object.assign(value, { spoiled: true });
}

interface Hits {
  value?: (id: number) => Value;
  keys?: number;
  concurrency?: number;
  /** Whether callers may be given one and the same object. */
  shared?: boolean;
  /** Whether values are compared as JSON, because they refer to an ORM's internals. */
  asJson?: boolean;
}

/** Reads warm keys in a scattered order. */
export function hits({ value = product, keys = 10_000, concurrency, shared, asJson }: Hits = {}): Workload {
  return (cached) => async (place) => {
    const db = database(value);
    const get = await cached(db.load, place);
    await fill(get, keys);
    const shown = (each: Value): unknown => (asJson ? JSON.parse(JSON.stringify(each)) : each);
    for (let id = 0; id < Math.min(keys, 8); id++) {
      if (!shared && !asJson) spoil(await get(id));
      assert.deepEqual(shown(await get(id)), shown(value(id)));
    }
    // 7919 is prime, so every key comes up once before any comes again.
    const ids = Uint32Array.from({ length: keys }, (_, n) => (n * 7919) % keys);
    return loop({
      concurrency,
      call: (n) => get(ids[n % keys] as number),
      isRight: (result, n) => result.id === ids[n % keys],
      after() {
        assert.equal(db.loads, keys, `${db.loads - keys} loads in a run of hits`);
        assert.equal(get.memoryMisses?.() ?? 0, 0, 'A run of memory hits went to Redis');
      },
    });
  };
}

/** Asks for keys that nobody has asked for before. */
export function misses(concurrency: number, value?: (id: number) => Value): Workload {
  return (cached) => async (place) => {
    const db = database(value);
    return loop({
      concurrency,
      call: await cached(db.load, place),
      isRight: (result, n) => result.id === n,
      after: (calls) => assert.equal(db.loads, calls, `${db.loads} loads for ${calls} cold keys`),
    });
  };
}

/** In each round, `callers` in every process ask for one cold key at once. */
export function stampede(callers: number, loadMs: number): Workload {
  return (cached) => async (place) => {
    let loadEnds: number[] = [];
    let delayMs = 0;
    const get = await cached(async (id) => {
      await sleep(delayMs);
      loadEnds.push(machineTime());
      return product(id);
    }, place);
    async function rush(id: number, ms: number): Promise<Sample> {
      loadEnds = [];
      delayMs = ms;
      const answeredAt = await together(callers, async () => {
        assert.equal((await get(id)).id, id);
        return machineTime();
      });
      return { loads: loadEnds.length, loadEnds, answeredAt };
    }
    return async ({ round }) => {
      // A server's code is warm by the time a key expires, and one stampede is too little to warm it.
      for (let id = -20; round === 0 && id < 0; id++) await rush(id, 5);
      // The loader's time varies, so that no poll interval keeps in step with it.
      return rush(round, round === 0 ? 5 : loadMs + ((round * 17) % 50));
    };
  };
}
