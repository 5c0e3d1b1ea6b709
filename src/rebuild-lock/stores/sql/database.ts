import { applyOptions, invalidOption, milliseconds } from '../../../base/options.js';

/** Options of `postgresStore` and `mysqlStore`. */
export interface SqlStoreOptions {
  /** The table, as `name` or `schema.name`. Its case counts. Default `'herdgate_locks'`. */
  table?: string | undefined;
  /** How long to wait for a connection from the pool, and for each statement. Default 2 000. */
  timeoutMs?: number | undefined;
}

/** One lock as it is stored. */
export interface Row {
  name: string;
  /** 0 if there is no row. */
  version: number;
  state: string;
  /** In microseconds. Until then, only the process that chose this time should write. */
  reservedUntil: number;
}

/** A row to write if nobody else has changed it. The write ends any reservation. */
export interface Change extends Omit<Row, 'reservedUntil'> {
  /** The version that was read. */
  previous: number;
  /** In milliseconds. From then on only the version matters. */
  expiresAt: number;
  /** One message for each waiter that this change lets in. */
  handOvers: string[];
}

export interface Snapshot {
  /** The database's clock, in microseconds since 1970. */
  micros: number;
  rows: Row[];
}

/**
 * A connection from the app's pool. Each call commits by itself, so a process that is paused or cut off never holds
 * a row lock.
 */
export interface PooledConnection {
  read(names: string[]): Promise<Snapshot>;
  /** The first `limit` rows, by name, that may have a holder and whose name is from `from` and before `to`. */
  readHeld(from: string, to: string, limit: number): Promise<Snapshot>;
  /**
   * Resolves to the changes that are known to be written; the others may or may not be. They come sorted by name, so
   * that batches lock rows in one order. No row is created once the database's clock has passed `beforeMicros`.
   */
  write(changes: Change[], beforeMicros: number): Promise<Change[]>;
  /** Reserves the rows that are not reserved, whatever their version, and gives them a new one. */
  reserve(names: string[], untilMicros: number): Promise<unknown>;
  /** Deletes up to `limit` rows that expired over `ageMs` ago, and counts them. */
  sweep(ageMs: number, limit: number): Promise<number>;
  createTable(): Promise<void>;
  /** Gives the connection back to the pool. */
  release(): void;
  /** Closes the connection, whatever it is doing. */
  destroy(): void;
}

/** `clash`: another session was in the way. `setup`: only a change of rights or configuration will help. */
export type Fault = 'no table' | 'clash' | 'setup';

/** What differs between SQL databases. */
export interface Database {
  readonly name: string;
  /** The drivers' error codes that mean something other than an outage. */
  readonly faults: Readonly<Record<string, Fault>>;
  connect(): Promise<PooledConnection>;
}

/** A LIKE pattern for a row's state. Only a claim that was granted has this field. */
export const HAS_HOLDER = '%"since":%';

export const DEFAULT_TABLE = 'herdgate_locks';

/** Leaves room for the index's suffix within PostgreSQL's 63 bytes, and needs no escaping inside quotes. */
const TABLE = /^([\w$-]{1,63}\.)?[\w$-]{1,52}$/;

export function checkTable(value: unknown, name = 'table'): string {
  if (typeof value === 'string' && TABLE.test(value)) return value;
  throw invalidOption(name, 'a name or schema.name, of up to 52 letters, digits, _, $ and -', value);
}

export const quoteTable = (table: string, quote: string): string =>
  quote + table.replace('.', `${quote}.${quote}`) + quote;

export function sqlSettings(options: SqlStoreOptions | undefined): { table: string; timeoutMs: number } {
  const checks = { table: checkTable, timeoutMs: milliseconds(10) };
  return applyOptions({ table: DEFAULT_TABLE, timeoutMs: 2000 }, options, checks);
}

/** A row of a read: the clock, then a lock's columns, which are null if no lock was found. */
export type ReadRow = [
  micros: string,
  name: string | null,
  version: string,
  state: string,
  reserved: string,
  ...more: string[],
];

export function toSnapshot(found: ReadRow[]): Snapshot {
  const rows = found.flatMap(([, name, version, state, reserved]) =>
    name ? { name, version: Number(version), state, reservedUntil: Number(reserved) } : [],
  );
  return { micros: Number(found[0]?.[0]), rows };
}
