// needs: postgres, redis
import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { promisify } from 'node:util';
import fc from 'fast-check';
import { createLocks, type Locks } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import type { Redis } from 'ioredis';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { reserve } from '../../examples/flash-sale/shop/checkout.js';
import { prepareOrders, writeOrders } from '../../examples/flash-sale/shop/orders.js';
import { Stock } from '../../examples/flash-sale/shop/stock.js';
import { type PostgresServer, startPostgres } from '../support/postgres.js';
import { type RedisServer, startRedis } from '../support/redis.js';

let postgres: PostgresServer;
let redis: RedisServer;
let client: Redis;
let locks: Locks;

beforeAll(async () => {
  [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
  client = redis.client();
  locks = createLocks({ store: redisStore(client), waitMs: 30_000 });
});
afterAll(async () => {
  await locks.close();
  await Promise.all([postgres.stop(), redis.stop()]);
});

async function openShop(levels: number[], payMs = 60_000) {
  const stock = new Stock(client, `stock_${randomBytes(4).toString('hex')}`);
  await stock.fill(levels);
  return { stock, locks, workMs: 0, payMs };
}

const sum = (counts: number[]) => counts.reduce((total, count) => total + count, 0);

test("with a buyers' process and a consumer killed, nothing is oversold or lost, and nothing is left behind", async () => {
  const args = ['--only', 'shop', '--units', '203', '--postgres', postgres.url, '--redis', redis.url];
  const { stdout } = await promisify(execFile)('npm', ['run', '--silent', 'example:flash-sale', '--', ...args]);
  const rows = [...stdout.matchAll(/^(?:one lock|ten segments)((?: +-?\d+){7})$/gm)];
  expect(rows).toHaveLength(2);
  for (const [, cells] of rows) {
    const [paid, inStock, oversold, lost, expired, killed] = cells.trim().split(/ +/).map(Number);
    expect({ units: paid + inStock, oversold, lost, killed }).toEqual({ units: 203, oversold: 0, lost: 0, killed: 2 });
    expect(Math.min(paid, expired)).toBeGreaterThan(0);
  }
  expect(await postgres.query("SELECT tablename FROM pg_tables WHERE tablename LIKE 'flash%'")).toEqual([]);
  expect(await redis.call('keys', '{flash*')).toEqual([]);
});

test('nobody hears "sold out" while the segments together have enough', async () => {
  const levels = fc.array(fc.nat(6), { minLength: 1, maxLength: 10 });
  const quantities = fc.array(fc.integer({ min: 1, max: 12 }), { minLength: 1, maxLength: 15 });
  const property = fc.asyncProperty(levels, quantities, async (before, wanted) => {
    const shop = await openShop(before);
    const served = await Promise.all(wanted.map((quantity, at) => reserve(shop, { id: `${at}`, quantity })));
    const after = await shop.stock.levels();
    expect(Math.min(...after)).toBeGreaterThanOrEqual(0);
    expect(sum(after) + sum(wanted.filter((_, at) => served[at]))).toBe(sum(before));
    for (const refused of wanted.filter((_, at) => !served[at])) expect(refused).toBeGreaterThan(sum(after));
  });
  await fc.assert(property, { seed: 18, numRuns: 40 });
});

test('an order that is sent twice reserves once, and a holder that was overtaken writes nothing', async () => {
  const shop = await openShop([5, 5]);
  const order = { id: 'a', quantity: 2 };
  expect(await Promise.all([reserve(shop, order), reserve(shop, order)])).toEqual([true, true]);
  await shop.stock.read([0, 2n ** 52n]);
  expect(await shop.stock.reserve([0, 1n], { id: 'b', quantity: 1 }, 1000)).toBe(false);
  expect(await shop.stock.move([0, 1n], 1, 1)).toBe(false);
  expect(sum(await shop.stock.levels())).toBe(8);
});

test('an unpaid reservation goes back, and an event that is delivered again changes nothing', async () => {
  const shop = await openShop([3], 0);
  const { stock } = shop;
  const db = postgres.pool();
  await prepareOrders(db, stock);
  await reserve(shop, { id: 'unpaid', quantity: 2 });
  await reserve(shop, { id: 'paid', quantity: 1 });
  const crash = () => {
    throw new Error('crashed');
  };
  await expect(writeOrders(db, stock, 'first', crash)).rejects.toThrow('crashed');
  await stock.pay('paid');
  await stock.returnUnpaid();
  expect([await stock.pay('unpaid'), await stock.levels()]).toEqual([false, [2]]);

  await expect.poll(() => writeOrders(db, stock, 'second').then(() => client.xlen(stock.key('events')))).toBe(0);
  expect(await postgres.query(`SELECT * FROM ${stock.name} ORDER BY id`)).toEqual([
    { id: 'paid', quantity: 1, status: 'paid' },
    { id: 'unpaid', quantity: 2, status: 'expired' },
  ]);
});
