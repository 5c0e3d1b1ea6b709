// One of the shop's processes. compare.ts tells it which sale to run.
import { createLocks } from 'herdgate/lock';
import { postgresStore } from 'herdgate/lock/postgres';
import { redisStore } from 'herdgate/lock/redis';
import pg from 'pg';
import { type Shop, type StrategyName, strategies } from './strategies.js';

export interface Sale {
  strategy: StrategyName;
  customers: number;
  workMs: number;
}

export interface Takings {
  sold: number;
  /** From the start to the last sale. */
  ms: number;
}

const CUSTOMERS_AT_ONCE = 16;
const { SALE_POSTGRES: connectionString, SALE_REDIS: redisUrl, SALE_TABLE: table = '' } = process.env;

const db = new pg.Pool({ connectionString });
// With a pool of their own, the locks never queue behind the work that they guard.
const lockPool = new pg.Pool({ connectionString, max: 2 });
const store = redisUrl ? redisStore(redisUrl) : postgresStore(lockPool, { table: `${table}_locks` });
const locks = createLocks({ store, namespace: table, waitMs: 60_000 });

async function run({ strategy, customers, workMs }: Sale): Promise<Takings> {
  const { sell, segments } = strategies[strategy];
  const shop: Shop = { db, locks, table, workMs, empty: new Set() };
  const takings = { sold: 0, ms: 0 };
  const start = performance.now();
  let waiting = customers;
  const till = async () => {
    while (waiting-- > 0 && shop.empty.size < segments) {
      if (!(await sell(shop))) continue;
      takings.sold++;
      takings.ms = performance.now() - start;
    }
  };
  await Promise.all(Array.from({ length: CUSTOMERS_AT_ONCE }, till));
  return takings;
}

await locks.withLock('warm-up', () => db.query('SELECT 1'));
process.on('message', async (sale: Sale) => process.send?.(await run(sale)));
process.on('disconnect', () => process.exit());
process.send?.('ready');
