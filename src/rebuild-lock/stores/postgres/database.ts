import { ignore } from '../../../base/errors.js';
import {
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
import type { Client, Pool } from './driver.js';

/** Where hand-overs are announced. Tokens are unique, so all tables can share it. */
export const CHANNEL = 'herdgate_locks';

const MICROS = '(extract(epoch FROM statement_timestamp()) * 1000000)::bigint';
/** Whatever parsers the app has set, every value comes as text. */
const AS_TEXT = { rowMode: 'array', types: { getTypeParser: () => String } };

const FAULTS: Database['faults'] = {
  '42P01': 'no table',
  '40P01': 'clash', // deadlock
  // The three ways to lose a race to create the table.
  '23505': 'clash',
  '42P07': 'clash',
  '42710': 'clash',
  '28000': 'setup', // no such user
  '28P01': 'setup', // wrong password
  '3D000': 'setup', // no such database
  '3F000': 'setup', // no such schema
  '42501': 'setup', // no right
  '42703': 'setup', // no such column
};

/** Means the same under either setting of standard_conforming_strings. */
const literal = (text: string): string => `E'${text.replace(/['\\]/g, '$&$&')}'`;

/** The SQL that creates the lock table, for a migration. It is safe to run again. */
export function postgresTableSql(table: string = DEFAULT_TABLE): string {
  const quoted = quoteTable(checkTable(table), '"');
  return `CREATE TABLE IF NOT EXISTS ${quoted} (
  name text COLLATE "C" PRIMARY KEY,
  version bigint NOT NULL,
  state text NOT NULL,
  expires_at bigint NOT NULL,
  reserved_until bigint NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS "${table.split('.').pop()}_expires_at" ON ${quoted} (expires_at);`;
}

export function postgresDatabase(pool: Pool, table: string, timeoutMs: number): Database {
  return {
    name: 'PostgreSQL',
    faults: FAULTS,
    connect: async () => adapt(await pool.connect(), table, timeoutMs),
  };
}

function adapt(client: Client, table: string, timeoutMs: number): PooledConnection {
  const quoted = quoteTable(table, '"');
  // A client that is checked out has no listener, and would end the process when its connection dies.
  client.on('error', ignore);

  /**
   * Statements in one message are one transaction, which the server finishes without the client. That takes literals
   * in place of parameters, and leaves nothing in the session, so it also suits a pooler.
   */
  async function run<Row>(sql: string): Promise<{ rows: Row[]; rowCount: number | null }> {
    // A stricter level would fail a whole batch for one changed row. The timeout ends what the client gave up on.
    const text = `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = ${timeoutMs}; ${sql}`;
    return [await client.query({ text, ...AS_TEXT })].flat().pop() as { rows: Row[]; rowCount: number | null };
  }

  /**
   * Every write follows a read, which checks that the app has left no transaction open on this connection: a grant
   * would stay uncommitted in it. A transaction of our own begins with this very message.
   */
  async function select(joined: string): Promise<Snapshot> {
    const { rows } = await run<ReadRow>(`
      SELECT ${MICROS}, name, version, state, reserved_until, transaction_timestamp() = statement_timestamp()
      FROM (SELECT) AS clock LEFT JOIN ${joined}`);
    if (rows[0]?.[5] !== 't') throw new Error('a connection was returned to the pool inside a transaction');
    return toSnapshot(rows);
  }

  return {
    read: (names) => select(`${quoted} ON name IN (${names.map(literal)})`),

    readHeld: (from, to, limit) =>
      select(`(
        SELECT * FROM ${quoted} WHERE name >= ${literal(from)} AND name < ${literal(to)}
        AND expires_at > ${MICROS} / 1000 AND state LIKE ${literal(HAS_HOLDER)} ORDER BY name LIMIT ${limit}
      ) AS held ON true ORDER BY name`),

    async write(changes, beforeMicros) {
      const values = changes.map(
        ({ name, version, state, expiresAt, previous, handOvers }) =>
          `(${literal(name)}, ${version}, ${literal(state)}, ${expiresAt}, ${previous}, ${literal(handOvers.join())})`,
      );
      // With synchronous_commit off, a crash would forget a grant that its holder still trusts.
      const { rows } = await run<[string]>(`
        SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
        WITH given (name, version, state, expires_at, previous, hand_overs) AS (VALUES ${values}),
        written AS (
          INSERT INTO ${quoted} AS stored (name, version, state, expires_at)
          SELECT name, version, state, expires_at FROM given WHERE ${MICROS} < ${beforeMicros}
          ON CONFLICT (name) DO UPDATE
          SET version = excluded.version, state = excluded.state, expires_at = excluded.expires_at, reserved_until = 0
          WHERE stored.version = (SELECT previous FROM given WHERE given.name = excluded.name LIMIT 1)
          RETURNING name
        )
        SELECT name, (
          SELECT count(pg_notify('${CHANNEL}', message)) FROM unnest(string_to_array(hand_overs, ',')) AS message
        ) FROM written JOIN given USING (name)`);
      const written = new Set(rows.map(([name]) => name));
      return changes.filter(({ name }) => written.has(name));
    },

    reserve: (names, untilMicros) =>
      run(`
        UPDATE ${quoted} SET version = version + 1, reserved_until = ${untilMicros} WHERE name = ANY (ARRAY(
          SELECT name FROM ${quoted} WHERE name IN (${names.map(literal)}) AND reserved_until < ${MICROS}
          ORDER BY name FOR UPDATE
        ))`),

    async sweep(ageMs, limit) {
      const { rowCount } = await run(`
        DELETE FROM ${quoted} WHERE name = ANY (ARRAY(
          SELECT name FROM ${quoted} WHERE expires_at < ${MICROS} / 1000 - ${ageMs}
          ORDER BY expires_at LIMIT ${limit} FOR UPDATE SKIP LOCKED
        ))`);
      return rowCount ?? 0;
    },

    createTable: () => run(postgresTableSql(table)).then(ignore),

    release() {
      client.off('error', ignore);
      client.release();
    },

    destroy: () => client.release(true),
  };
}
