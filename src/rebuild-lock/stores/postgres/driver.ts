import { describe, ignore, UsageError } from '../../../base/errors.js';

/** A `Pool` of the `pg` package. */
export interface PostgresPool {
  readonly totalCount: number;
  connect(): Promise<unknown>;
}

interface Result {
  rows: unknown[];
  rowCount: number | null;
}

/** The parts of pg that the store uses. It never loads the package: the app's pool brings it. */
export interface Client {
  connect(): Promise<unknown>;
  /** A text of several statements gives a result for each. */
  query(query: object | string): Promise<Result | Result[]>;
  on(event: 'error' | 'end', listener: () => void): unknown;
  on(event: 'notification', listener: (message: { channel: string; payload: string }) => void): unknown;
  off(event: 'error', listener: () => void): unknown;
  release(destroy?: boolean): void;
  end(): Promise<void>;
  unref?(): void;
}

export interface Pool extends NodeJS.EventEmitter {
  readonly Client: new (options: object) => Client;
  readonly options: object;
  readonly ending: boolean;
  connect(): Promise<Client>;
  query(query: object): Promise<unknown>;
}

export function adoptPool(value: unknown): Pool {
  const pool = value as (Pool & PostgresPool) | undefined;
  if (typeof pool?.connect !== 'function' || typeof pool.totalCount !== 'number') {
    // A string would be a URL, with its password.
    const given = typeof value === 'string' ? 'a string' : describe(value);
    const message = `postgresStore takes a pool, but was given ${given}. Pass \`new pg.Pool(...)\` (npm install pg)`;
    throw new UsageError('INVALID_ARGUMENT', message);
  }
  // Without a listener, a server restart would end the process through a connection that the store left idle.
  if (!pool.listeners('error').includes(ignore)) pool.on('error', ignore);
  return pool;
}
