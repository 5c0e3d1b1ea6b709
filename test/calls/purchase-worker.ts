// One shop process. Each purchase reads the stock through the cache, and writes back what it read minus one.

import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { createCache, transactional } from 'herdgate';
import { createLocks } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import pg from 'pg';
import { serve } from '../support/worker.js';

const ROLLED_BACK = new Error('The payment was refused');

serve({
  async run({ redis, postgres, products, purchases, buyers }) {
    const pool = new pg.Pool({ connectionString: postgres, max: buyers + 4 });
    const cache = createCache({ redis, namespace: 'shop', storeTimeoutMs: 10_000 });
    const locks = createLocks({ store: redisStore(redis), namespace: 'shop', waitMs: 60_000, leaseMs: 30_000 });
    const connection = new AsyncLocalStorage<pg.PoolClient>();
    const query = async (sql, values) => (await (connection.getStore() ?? pool).query(sql, values)).rows;
    const find = cache.wrap('product', async (id) => (await query('SELECT * FROM products WHERE id = $1', [id]))[0]);
    const seen = { sold: 0, rolledBack: 0, reads: 0, uncommitted: 0, ownWritesMissed: 0 };

    const inTransaction = (work) =>
      transactional(async () => {
        const client = await pool.connect();
        try {
          await client.query('BEGIN');
          await connection.run(client, work);
          await client.query('COMMIT');
        } catch (error) {
          await client.query('ROLLBACK');
          throw error;
        } finally {
          client.release();
        }
      });

    /** A purchase that is going to be rolled back marks its row, so that a reader can tell. */
    async function sell(id, { stock }, isDoomed) {
      await query('UPDATE products SET stock = $2, is_doomed = $3 WHERE id = $1', [id, stock - 1, isDoomed]);
      await find.invalidate(id);
      if ((await find(id)).stock !== stock - 1) seen.ownWritesMissed++;
      if (isDoomed) throw ROLLED_BACK;
    }

    /** The two ways to nest them. In the first the read goes through the cache, in the second the lock outlasts its callback. */
    const lockOutside = (id, isDoomed) =>
      locks.withLock(`product:${id}`, async () => {
        const product = await find(id);
        await inTransaction(() => sell(id, product, isDoomed));
      });
    const lockInside = (id, isDoomed) =>
      inTransaction(() => locks.withLock(`product:${id}`, async () => sell(id, await find(id), isDoomed)));

    let next = 0;
    async function buy() {
      for (let n = next++; n < purchases; n = next++) {
        try {
          await (n % 3 ? lockOutside : lockInside)(n % products, n % 7 === 0);
          seen.sold++;
        } catch (error) {
          if (error !== ROLLED_BACK) throw error;
          seen.rolledBack++;
        }
      }
    }
    async function browse() {
      while (next < purchases) {
        if ((await find(seen.reads++ % products)).is_doomed) seen.uncommitted++;
        await sleep(1);
      }
    }
    await Promise.all([browse(), browse(), ...Array.from({ length: buyers }, buy)]);
    await Promise.all([locks.close(), cache.close(), pool.end()]);
    return seen;
  },
});
