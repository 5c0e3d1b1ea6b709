import * as current from 'herdgate/lock/postgres';
import pg from 'pg';
import type { Address, OpenedStore } from '../contract.js';

export const entry = 'rebuild-lock/stores/postgres/index';

export function open({ ports: [port] }: Address, _leaseMs: number, { postgresStore } = current): OpenedStore {
  const pool = new pg.Pool({ host: '127.0.0.1', port, user: 'postgres', max: 4 });
  return { store: postgresStore(pool), close: () => pool.end() };
}
