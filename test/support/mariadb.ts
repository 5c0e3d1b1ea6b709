import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import mysql from 'mysql2/promise';
import { freePort, program, startServer, tempDir } from './server.js';

/**
 * A real MariaDB with the database `test`. `durable` keeps the server's defaults; without it a commit is not flushed
 * to disk, which still survives `kill`. `flags` go to mariadbd. `stop` also ends the pools made by `pool`.
 */
export async function startMariaDb({ durable = false, flags = [] as string[] } = {}) {
  const port = await freePort();
  const dir = tempDir('mariadb');
  const address = { host: '127.0.0.1', port, user: 'root' };
  const common = ['--no-defaults', `--datadir=${dir}`, `--tmpdir=${dir}`];
  if (process.getuid?.() === 0) common.push('--user=root');
  if (!durable) common.push('--innodb-log-file-size=8M', '--innodb-flush-log-at-trx-commit=2');
  const install = [...common, '--auth-root-authentication-method=normal', '--skip-test-db'];
  await promisify(execFile)(program('mariadb-install-db'), install);

  async function queryIn(database: string | undefined, sql: string, values?: unknown[]) {
    const connection = await mysql.createConnection({ ...address, database });
    try {
      return (await connection.query(sql, values))[0];
    } finally {
      connection.destroy();
    }
  }

  const listen = ['--bind-address=127.0.0.1', `--port=${port}`, `--socket=${join(dir, 's.sock')}`];
  const server = await startServer({
    command: [program('mariadbd'), ...common, ...listen, ...flags],
    dir,
    isUp: () => queryIn(undefined, 'CREATE DATABASE IF NOT EXISTS test'),
  });
  const pools: mysql.Pool[] = [];
  return {
    ...server,
    port,
    url: `mysql://root@127.0.0.1:${port}/test`,
    /** Runs SQL on a connection of its own, and gives the rows. */
    query: (sql: string, values?: unknown[]) => queryIn('test', sql, values),
    pool(options: mysql.PoolOptions = {}) {
      const pool = mysql.createPool({ ...address, database: 'test', ...options });
      pools.push(pool);
      return pool;
    },
    async stop() {
      await server.stop();
      await Promise.allSettled(pools.map((pool) => pool.end()));
    },
  };
}

export type MariaDbServer = Awaited<ReturnType<typeof startMariaDb>>;
