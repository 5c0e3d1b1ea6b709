import { systemClock } from '../../../base/clock.js';
import type { LockStore } from '../../store.js';
import { type SqlStoreOptions, sqlSettings } from '../sql/database.js';
import { SqlStore } from '../sql/store.js';
import { mysqlDatabase } from './database.js';
import { checkPool, type MysqlPool } from './driver.js';

/**
 * Locks in a MySQL or MariaDB table, which is created on first use. The pool stays yours: the store borrows a
 * connection for each batch of requests, and none for a holder or waiter. Waiters queue in the table, and poll it.
 */
export function mysqlStore(pool: MysqlPool, options?: SqlStoreOptions): LockStore {
  const { table, timeoutMs } = sqlSettings(options);
  return new SqlStore(mysqlDatabase(checkPool(pool), table), systemClock, timeoutMs);
}
