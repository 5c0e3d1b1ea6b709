export type { SqlStoreOptions } from '../sql/database.js';
export { mysqlTableSql } from './database.js';
export type { MysqlPool } from './driver.js';
export { mysqlStore } from './store.js';
