// What is asked of a cache. Each workload turns a cache into a contender, and checks the answers.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { loop, machineTime, together } from '../harness/loop.js';
import type { Contender, Contenders, Row, Sample } from '../harness/row.js';
import type { Cached, Get } from './caches.js';
import { product, type Value } from './values.js';

export type Workload<Subject = Cached> = (subject: Subject) => Contender;

type Roles = 'rivals' | 'floor' | 'others';
export type Field<Subject> = { herdgate: Subject } & { [Role in Roles]?: Record<string, Subject> };

/** Gives a row's contenders one and the same workload. */
export function field<Subject>(workload: Workload<Subject>, subjects: Field<Subject>): Pick<Row, 'herdgate' | Roles> {
  const each = (role: Roles): Contenders =>
    Object.fromEntries(Object.entries(subjects[role] ?? {}).map(([name, subject]) => [name, workload(subject)]));
  return {
    herdgate: workload(subjects.herdgate),
    rivals: each('rivals'),
    floor: each('floor'),
    others: each('others'),
  };
}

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

export interface Hits {
  value?: (id: number) => Value;
  keys?: number;
  concurrency?: number;
  /** Whether callers may be given one and the same object. */
  shared?: boolean;
}

/** Reads warm keys in a scattered order. */
export function hits({ value = product, keys = 10_000, concurrency, shared }: Hits = {}): Workload {
  return (cached) => async (place) => {
    const db = database(value);
    const get = await cached(db.load, place);
    for (let from = 0; from < keys; from += 100) await together(Math.min(100, keys - from), (n) => get(from + n));
    assert.deepEqual(await get(1), value(1));
    if (!shared) assert.notEqual(await get(1), await get(1), 'Two callers got the same object');
    // 7919 is prime, so every key comes up once before any comes again.
    const ids = Uint32Array.from({ length: keys }, (_, n) => (n * 7919) % keys);
    return loop({
      concurrency,
      call: (n) => get(ids[n % keys] as number),
      isRight: (result, n) => result.id === ids[n % keys],
      after: () => assert.equal(db.loads, keys, `${db.loads - keys} loads in a run of hits`),
    });
  };
}

/** Asks for keys that nobody has asked for before. */
export function misses(concurrency: number): Workload {
  return (cached) => async (place) => {
    const db = database();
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
