import { ignore } from '../../../base/errors.js';
import {
  type Change,
  checkTable,
  type Database,
  DEFAULT_TABLE,
  HAS_HOLDER,
  type PooledConnection,
  quoteTable,
  type ReadRow,
  type Snapshot,
  toSnapshot,
} from '../sql/database.js';
import type { Connection, Pool } from './driver.js';

/** UNIX_TIMESTAMP(NOW()) would go through the session's time zone, and be wrong for an hour each autumn. */
const MICROS = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6))";
/** Whatever the pool's settings, every value comes as text. */
const AS_TEXT = {
  rowsAsArray: true,
  nestTables: false,
  namedPlaceholders: false,
  typeCast: (field: { string(encoding: string): string | null }) => field.string('utf8'),
};
const SERVER_STATUS_IN_TRANS = 1;

const FAULTS: Database['faults'] = {
  ER_NO_SUCH_TABLE: 'no table',
  ER_LOCK_DEADLOCK: 'clash',
  ER_CHECKREAD: 'clash', // with innodb_snapshot_isolation, a row changed after the statement began
  ER_TABLE_DEF_CHANGED: 'clash',
  ER_ACCESS_DENIED_ERROR: 'setup',
  ER_DBACCESS_DENIED_ERROR: 'setup',
  ER_TABLEACCESS_DENIED_ERROR: 'setup',
  ER_COLUMNACCESS_DENIED_ERROR: 'setup',
  ER_NO_DB_ERROR: 'setup',
  ER_BAD_DB_ERROR: 'setup',
  ER_BAD_FIELD_ERROR: 'setup',
};

/** Means the same in every sql_mode and character set, and needs no prepared statement for each size of batch. */
const literal = (text: string): string => `X'${Buffer.from(text).toString('hex')}'`;

/** The SQL that creates the lock table, for a migration. It is safe to run again. */
export function mysqlTableSql(table: string = DEFAULT_TABLE): string {
  return `CREATE TABLE IF NOT EXISTS ${quoteTable(checkTable(table), '`')} (
  name VARBINARY(255) NOT NULL PRIMARY KEY,
  version BIGINT NOT NULL,
  state LONGBLOB NOT NULL,
  expires_at BIGINT NOT NULL,
  reserved_until BIGINT NOT NULL DEFAULT 0,
  INDEX (expires_at)
) ENGINE = InnoDB`;
}

export function mysqlDatabase(pool: Pool, table: string): Database {
  return { name: 'MySQL', faults: FAULTS, connect: async () => adapt(await pool.getConnection(), table) };
}

function adapt(connection: Connection, table: string): PooledConnection {
  const quoted = quoteTable(table, '`');
  let restoreAutocommit = false;

  const run = async <T>(sql: string): Promise<T> => (await connection.query({ sql, ...AS_TEXT }))[0] as T;

  async function countChanged(sql: string): Promise<number> {
    const { affectedRows, serverStatus } = await run<{ affectedRows: number; serverStatus: number }>(sql);
    if (serverStatus & SERVER_STATUS_IN_TRANS) {
      throw new Error('a connection was returned to the pool inside a transaction');
    }
    return affectedRows;
  }

  function insertSql(changes: Change[], beforeMicros: number): string {
    const rows = changes.map(
      ({ name, version, state, expiresAt }) =>
        `SELECT ${literal(name)} AS n, ${version} AS v, ${literal(state)} AS s, ${expiresAt} AS e`,
    );
    return `INSERT IGNORE INTO ${quoted} (name, version, state, expires_at)
      SELECT * FROM (${rows.join(' UNION ALL ')}) AS given WHERE ${MICROS} < ${beforeMicros}`;
  }

  function updateSql(changes: Change[]): string {
    const names = changes.map(({ name }) => literal(name));
    const each = (value: (change: Change) => string | number): string =>
      `CASE name ${changes.map((change, at) => `WHEN ${names[at]} THEN ${value(change)}`).join(' ')} END`;
    // A scan, which the planner likes for a small table, would lock every row.
    return `UPDATE ${quoted} FORCE INDEX (PRIMARY)
      SET version = ${each(({ version }) => version)},
        state = ${each(({ state }) => literal(state))},
        expires_at = ${each(({ expiresAt }) => expiresAt)},
        reserved_until = 0
      WHERE name IN (${names}) AND version = ${each(({ previous }) => previous)}`;
  }

  /** The server counts the rows that it wrote, but does not name them. */
  async function allOrUnknown(changes: Change[], toSql: (changes: Change[]) => string): Promise<Change[]> {
    return changes.length > 0 && (await countChanged(toSql(changes))) === changes.length ? changes : [];
  }

  async function select(joined: string): Promise<Snapshot> {
    const sql = `SELECT ${MICROS}, name, version, state, reserved_until, @@autocommit + 0
      FROM (SELECT 1) AS clock LEFT JOIN ${joined}`;
    const rows = await run<ReadRow[]>(sql);
    if (rows[0]?.[5] !== '0') return toSnapshot(rows);
    // That read can be from an old snapshot. Turning autocommit on would commit what the app left behind.
    await run('ROLLBACK');
    await run('SET autocommit = 1');
    restoreAutocommit = true;
    return toSnapshot(await run(sql));
  }

  return {
    read: (names) => select(`${quoted} ON name IN (${names.map(literal)})`),

    readHeld: (from, to, limit) =>
      select(`(
        SELECT * FROM ${quoted} WHERE name >= ${literal(from)} AND name < ${literal(to)}
        AND expires_at > ${MICROS} DIV 1000 AND state LIKE ${literal(HAS_HOLDER)} ORDER BY name LIMIT ${limit}
      ) AS held ON true ORDER BY name`),

    async write(changes, beforeMicros) {
      const created = changes.filter(({ previous }) => previous === 0);
      const updated = changes.filter(({ previous }) => previous !== 0);
      return [
        ...(await allOrUnknown(updated, updateSql)),
        ...(await allOrUnknown(created, (rows) => insertSql(rows, beforeMicros))),
      ];
    },

    reserve: (names, untilMicros) =>
      countChanged(`UPDATE ${quoted} FORCE INDEX (PRIMARY) SET version = version + 1, reserved_until = ${untilMicros}
        WHERE name IN (${names.map(literal)}) AND reserved_until < ${MICROS}`),

    sweep: (ageMs, limit) =>
      countChanged(
        `DELETE FROM ${quoted} WHERE expires_at < ${MICROS} DIV 1000 - ${ageMs} ORDER BY expires_at LIMIT ${limit}`,
      ),

    createTable: () => run(mysqlTableSql(table)).then(ignore),

    release() {
      // The driver runs a connection's statements in order, so this comes before the next borrower's.
      if (restoreAutocommit) run('SET autocommit = 0').catch(ignore);
      connection.release();
    },

    destroy: () => connection.destroy(),
  };
}
