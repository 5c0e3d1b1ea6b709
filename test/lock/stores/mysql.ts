import * as current from 'herdgate/lock/mysql';
import mysql from 'mysql2/promise';
import type { Address, OpenedStore } from '../contract.js';

export const entry = 'rebuild-lock/stores/mysql/index';

export function open({ ports: [port] }: Address, _leaseMs: number, { mysqlStore } = current): OpenedStore {
  const pool = mysql.createPool({ host: '127.0.0.1', port, user: 'root', database: 'test', connectionLimit: 4 });
  return { store: mysqlStore(pool), close: () => pool.end() };
}
