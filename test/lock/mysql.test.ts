// needs: mariadb
import { mysqlStore, mysqlTableSql } from 'herdgate/lock/mysql';
import type { PoolOptions } from 'mysql2/promise';
import { describe, test } from 'vitest';
import { mysqlDatabase } from '../../src/rebuild-lock/stores/mysql/database.js';
import { type MariaDbServer, startMariaDb } from '../support/mariadb.js';
import { until } from '../support/server.js';
import { lockContract } from './contract.js';
import { isWrite, sqlCases } from './sql-cases.js';

let server: MariaDbServer;

lockContract('MariaDB', {
  opener: new URL('stores/mysql.ts', import.meta.url),
  async start() {
    server = await startMariaDb();
    return { ports: [server.port], stop: server.stop };
  },
  isAcquire: isWrite,
  isRelease: isWrite,
});

function poolWith(sql: string | undefined, options: PoolOptions) {
  const pool = server.pool(options);
  if (sql) pool.pool.on('connection', (connection) => connection.query(sql));
  return pool;
}

describe('the MySQL store', () => {
  const { open, proxied } = sqlCases({
    server: () => server,
    pool: ({ size = 4, port = server.port, user = 'root', isolation }) =>
      poolWith(isolation && `SET SESSION TRANSACTION ISOLATION LEVEL ${isolation}`, {
        connectionLimit: size,
        port,
        user,
      }),
    store: mysqlStore,
    borrow: (pool) => pool.getConnection(),
    database: mysqlDatabase,
    tableSql: mysqlTableSql,
    limitedUser: (user, table) => [
      `CREATE USER ${user}@localhost`,
      `GRANT SELECT, INSERT, UPDATE, DELETE ON ${table} TO ${user}@localhost`,
    ],
    schema: 'test',
    isolationLevels: ['SERIALIZABLE', 'READ COMMITTED', 'READ UNCOMMITTED'],
  });

  test('under innodb_snapshot_isolation, a row that changed during a write is a conflict, not an outage', async (context) => {
    const strict = "SET innodb_snapshot_isolation = ON, tx_isolation = 'SERIALIZABLE'";
    const locks = open(context, poolWith(strict, {}), { table: 'strict', timeoutMs: 20_000 });
    await locks.withLock('k', () => {});
    const rival = await server.pool().getConnection();
    await rival.query('BEGIN');
    await rival.query('UPDATE strict SET version = version + 1');
    const trying = locks.tryAcquire('k');
    await until(async () => JSON.stringify(await server.query('SHOW PROCESSLIST')).includes('UPDATE `strict`'));
    await rival.query('COMMIT');
    rival.release();
    context.expect(await trying).not.toBeNull();
  });

  test('a waiter polls by reading only', async (context) => {
    const lease = await open(context).acquire('k');
    const { proxy, locks } = await proxied(context, { leaseMs: 600_000 });
    const seen = { reads: 0, writes: 0 };
    proxy.onData = (direction, chunk) => {
      if (direction === 'request') seen[isWrite(chunk.toString('latin1')) ? 'writes' : 'reads']++;
    };
    const waiting = locks.acquire('k');
    await until(() => seen.reads >= 10);
    await lease.release();
    await waiting;
    context.expect(seen.writes).toBe(1);
  });

  test("the pool's options and session settings change nothing, and stay as they were", async (context) => {
    const { expect } = context;
    const pool = poolWith(
      "SET autocommit = 0, time_zone = '+09:00', sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,TRADITIONAL'",
      {
        connectionLimit: 1,
        charset: 'latin1_swedish_ci',
        flags: ['-FOUND_ROWS'],
        namedPlaceholders: true,
        nestTables: true,
        typeCast: (field) => `cast ${field.string()}`,
      },
    );
    const [odd, plain] = [open(context, pool), open(context)];
    const lease = await odd.acquire(`it's :ключ? \\`);
    expect(await plain.tryAcquire(`it's :ключ? \\`)).toBeNull();
    await lease.release();
    expect(await plain.tryAcquire(`it's :ключ? \\`)).not.toBeNull();
    expect(await odd.tryAcquire(`it's :ключ? \\`)).toBeNull();
    expect((await pool.query('SELECT @@autocommit AS autocommit'))[0]).toEqual([{ '': { autocommit: 'cast 0' } }]);
  });
});
