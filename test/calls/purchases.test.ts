// needs: redis, postgres
import { createCache } from 'herdgate';
import { expect, onTestFinished, test } from 'vitest';
import { startPostgres } from '../support/postgres.js';
import { startRedis } from '../support/redis.js';
import { startWorker } from '../support/worker.js';

test('10,000 contended purchases in two processes lose no update, and nobody reads an uncommitted row', async () => {
  const [redis, postgres] = await Promise.all([startRedis(), startPostgres({ config: ['synchronous_commit=off'] })]);
  const workers = await Promise.all([1, 2].map(() => startWorker(new URL('purchase-worker.ts', import.meta.url))));
  const cache = createCache({ redis: redis.url, namespace: 'shop', storeTimeoutMs: 10_000 });
  onTestFinished(async () => {
    await Promise.all([cache.close(), ...workers.map((worker) => worker.kill())]);
    await Promise.all([redis.stop(), postgres.stop()]);
  });
  await postgres.query(`CREATE TABLE products (id int PRIMARY KEY, stock int, is_doomed boolean);
    INSERT INTO products SELECT id, 5000, false FROM generate_series(0, 3) AS id`);

  const plan = { redis: redis.url, postgres: postgres.url, products: 4, purchases: 5000, buyers: 8 };
  for (const seen of await Promise.all(workers.map((worker) => worker.call('run', plan)))) {
    expect(seen).toMatchObject({ sold: 4285, rolledBack: 715, uncommitted: 0, ownWritesMissed: 0 });
    expect(seen.reads).toBeGreaterThan(0);
  }

  const rows = await postgres.query('SELECT * FROM products ORDER BY id');
  expect(rows.reduce((sold, { stock }) => sold + 5000 - stock, 0)).toBe(2 * 4285);
  const find = cache.wrap('product', (id) => rows[id]);
  expect(await Promise.all(rows.map(({ id }) => find(id)))).toEqual(rows);
}, 240_000);
