// needs: redis, postgres
import { afterAll, beforeAll, expect, test } from 'vitest';
import { type PostgresServer, startPostgres } from '../support/postgres.js';
import { type RedisServer, startRedis } from '../support/redis.js';
import { startWorker, type Worker } from '../support/worker.js';

let postgres: PostgresServer;
let redis: RedisServer;
let workers: Worker[] = [];

beforeAll(async () => {
  [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
  const env = { DATABASE_URL: postgres.url, REDIS_URL: redis.url };
  workers = await Promise.all([1, 2].map(() => startWorker(new URL('fleet-worker.ts', import.meta.url), { env })));
});
afterAll(async () => {
  await Promise.all(workers.map((worker) => worker.kill()));
  await Promise.all([postgres?.stop(), redis?.stop()]);
});

async function total(name: string, labels = {}) {
  const values = await Promise.all(workers.map((worker) => worker.call('value', name, labels)));
  return values.reduce((sum, value = 0) => sum + value, 0);
}

test("a waiter's span links to the load in another process", async () => {
  const [winner, waiter] = workers;
  const first = winner.call('request');
  await winner.call('started');
  const second = waiter.call('request');
  const [claim] = (await redis.call('keys', '*gated}:c')) as string[];
  await expect.poll(() => redis.call('get', claim)).toMatch(/\|1$/);
  // Its Redis connection answers in order, so by now it has heard that the key is taken.
  await waiter.call('roundTrip');
  await winner.call('finish');
  await Promise.all([first, second]);

  const [{ id, traceId }] = await winner.call('spans', 'herdgate.cache.load');
  const [request] = await waiter.call('spans', 'request');
  expect(await waiter.call('spans', 'herdgate.cache.wait')).toMatchObject([
    { parent: request.id, links: [{ id, traceId }] },
  ]);
  expect(await waiter.call('spans', 'herdgate.cache.load')).toEqual([]);
});

test("the fleet's load counter equals the database's own count", async () => {
  const before = await total('cache_loads_total');
  await postgres.query('create sequence queries');
  await Promise.all(workers.map((worker) => worker.call('traffic')));
  await expect.poll(() => total('cache_flights')).toBe(0);

  const [{ queries }] = await postgres.query('select last_value::int as queries from queries');
  expect(queries).toBeGreaterThanOrEqual(7);
  await expect.poll(() => total('cache_loads_total')).toBe(before + queries);
  expect(await total('cache_loads_total', { outcome: 'failure' })).toBe(Math.floor(queries / 7));
  expect(await total('cache_calls_total')).toBeGreaterThan(queries);
});
