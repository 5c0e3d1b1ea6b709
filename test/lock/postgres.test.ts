// needs: postgres
import { postgresStore, postgresTableSql } from 'herdgate/lock/postgres';
import pg811 from 'pg811';
import { describe, type TestContext, test } from 'vitest';
import { postgresDatabase } from '../../src/rebuild-lock/stores/postgres/database.js';
import { type PostgresServer, startPostgres } from '../support/postgres.js';
import { until } from '../support/server.js';
import { lockContract } from './contract.js';
import { isWrite, sqlCases } from './sql-cases.js';

let server: PostgresServer;

lockContract('PostgreSQL', {
  opener: new URL('stores/postgres.ts', import.meta.url),
  async start() {
    server = await startPostgres();
    return { ports: [server.port], stop: server.stop };
  },
  isAcquire: isWrite,
  isRelease: isWrite,
});

describe('the PostgreSQL store', () => {
  const { open, proxied } = sqlCases({
    server: () => server,
    pool: ({ size = 4, port = server.port, user = 'postgres', isolation }) =>
      server.pool({ max: size, port, user, options: isolation && `-c default_transaction_isolation=${isolation}` }),
    store: postgresStore,
    borrow: (pool) => pool.connect(),
    database: (pool, table) => postgresDatabase(pool, table, 10_000),
    tableSql: postgresTableSql,
    limitedUser: (user, table) => [
      'REVOKE CREATE ON SCHEMA public FROM PUBLIC',
      `CREATE USER ${user}`,
      `GRANT SELECT, INSERT, UPDATE, DELETE ON ${table} TO ${user}`,
    ],
    schema: 'public',
    isolationLevels: ['serializable', 'repeatable\\ read'],
  });

  /** A waiter behind a proxy, whose own requests are too far apart to get it the lock in time. */
  async function waitBehindProxy(context: TestContext, { deaf = false } = {}) {
    const holder = open(context);
    const { proxy, locks } = await proxied(context, { leaseMs: 600_000 });
    const seen = { reads: 0, beats: 0 };
    const listeners = () => [...proxy.connections].filter(({ opening }) => opening.includes('LISTEN'));
    proxy.onData = (direction, chunk, connection) => {
      if (direction === 'request' && chunk.includes('LEFT JOIN')) seen.reads++;
      if (direction === 'request' || !listeners().includes(connection) || !chunk.includes('herdgate_beat')) return;
      if (deaf) connection.hold();
      seen.beats++;
    };
    const lease = await holder.acquire('k');
    const waiting = locks.withLock('k', () => 'in');
    await until(() => seen.beats >= (deaf ? 1 : 2));
    return { lease, waiting, seen, listeners };
  }

  test('a waiter does not poll, and is handed the lock', async (context) => {
    const { lease, waiting, seen } = await waitBehindProxy(context);
    await until(() => seen.beats >= 3);
    const before = seen.reads;
    await until(() => seen.beats >= 4);
    await lease.release();
    context.expect(await waiting).toBe('in');
    // The one read is that of its release.
    context.expect(seen.reads - before).toBe(1);
  });

  test.for(['cut', 'hold'] as const)('a hand-over that is lost (%s) costs time only', async (fault, context) => {
    const { lease, waiting, listeners } = await waitBehindProxy(context);
    context.expect(listeners()).toHaveLength(1);
    listeners()[0][fault]();
    await lease.release();
    context.expect(await waiting).toBe('in');
  });

  test('a LISTEN that never hears anything, as behind a pooler, leaves the waiter polling', async (context) => {
    const { lease, waiting } = await waitBehindProxy(context, { deaf: true });
    await lease.release();
    context.expect(await waiting).toBe('in');
  });

  test("the app's type parsers and session settings change nothing, and stay as they were", async (context) => {
    const options = '-c standard_conforming_strings=off -c synchronous_commit=off -c timezone=Asia/Tokyo';
    const pool = server.pool({ max: 1, options, types: { getTypeParser: () => (text) => ({ text }) } });
    await open(context, pool).acquire(`it's \\`);
    context.expect(await open(context).tryAcquire(`it's \\`)).toBeNull();
    const { rows } = await pool.query(
      "SELECT current_setting('synchronous_commit') AS commit, current_setting('statement_timeout') AS timeout",
    );
    context.expect(rows).toEqual([{ commit: { text: 'off' }, timeout: { text: '0' } }]);
  });

  test('on pg 8.11 too, a connection that was returned inside a transaction grants nothing', async (context) => {
    const pool = new pg811.Pool({ connectionString: server.url, max: 1 });
    const [locks, other] = [open(context, pool), open(context)];
    await locks.withLock('k', () => {});
    const connection = await pool.connect();
    await connection.query('BEGIN');
    connection.release();
    await locks.acquire('k');
    context.expect((await other.inspect('k')).holders).toHaveLength(1);
  });

  test('a pool without an error listener survives the end of its connections', async (context) => {
    const pool = server.pool({ application_name: 'unguarded' }).removeAllListeners('error');
    const locks = open(context, pool);
    await locks.withLock('k', () => {});
    await server.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'unguarded'");
    await until(() => pool.totalCount === 0);
    context.expect(await locks.withLock('k', () => 'in')).toBe('in');
  });
});
