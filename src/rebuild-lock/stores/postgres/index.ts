export type { SqlStoreOptions } from '../sql/database.js';
export { postgresTableSql } from './database.js';
export type { PostgresPool } from './driver.js';
export { postgresStore } from './store.js';
