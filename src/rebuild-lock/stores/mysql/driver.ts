import { describe, UsageError } from '../../../base/errors.js';

/** A pool of `mysql2/promise`. */
export interface MysqlPool {
  getConnection(): Promise<unknown>;
}

/** The parts of mysql2 that the store uses. It never loads the package: the app's pool brings it. */
export interface Connection {
  query(query: object): Promise<[unknown, unknown]>;
  release(): void;
  destroy(): void;
}

export interface Pool {
  getConnection(): Promise<Connection>;
}

export function checkPool(value: unknown): Pool {
  const pool = value as (Pool & { promise?: unknown; execute?: unknown }) | undefined;
  const refuse = (given: string, fix: string): UsageError =>
    new UsageError('INVALID_ARGUMENT', `mysqlStore takes a pool of mysql2/promise, but was given ${given}. ${fix}`);
  // The older mysql package has pools too, but no execute.
  if (typeof pool?.getConnection !== 'function' || typeof pool.execute !== 'function') {
    // A string would be a URL, with its password.
    const given = typeof value === 'string' ? 'a string' : describe(value);
    throw refuse(given, 'Pass `mysql.createPool(...)` (npm install mysql2)');
  }
  if (typeof pool.promise === 'function') throw refuse('one with callbacks', 'Pass `pool.promise()`');
  return pool;
}
