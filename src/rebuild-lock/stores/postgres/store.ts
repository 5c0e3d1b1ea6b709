import { systemClock } from '../../../base/clock.js';
import type { LockStore } from '../../store.js';
import { type SqlStoreOptions, sqlSettings } from '../sql/database.js';
import { SqlStore } from '../sql/store.js';
import { postgresDatabase } from './database.js';
import { adoptPool, type PostgresPool } from './driver.js';
import { PostgresListener } from './listener.js';

/**
 * Locks in a PostgreSQL table, which is created on first use. The pool stays yours: the store borrows a connection
 * for each batch of requests, and none for a holder or waiter. While callers wait, it opens one more connection with
 * the pool's settings, to hear by LISTEN when their turn comes.
 */
export function postgresStore(pool: PostgresPool, options?: SqlStoreOptions): LockStore {
  const { table, timeoutMs } = sqlSettings(options);
  const adopted = adoptPool(pool);
  const database = postgresDatabase(adopted, table, timeoutMs);
  return new SqlStore(
    database,
    systemClock,
    timeoutMs,
    (waiters) => new PostgresListener(adopted, waiters, systemClock),
  );
}
