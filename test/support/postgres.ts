import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import pg from 'pg';
import { freePort, program, startServer, tempDir } from './server.js';

const run = promisify(execFile);

/**
 * A real PostgreSQL. `durable` keeps the server's defaults; without it nothing is flushed to disk, which still survives
 * `kill`. `config` holds settings such as `max_connections=20`. `stop` also ends the pools made by `pool`.
 */
export async function startPostgres({ durable = false, config = [] as string[] } = {}) {
  const port = await freePort();
  const dir = tempDir('postgres');
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
  // PostgreSQL refuses to run as root.
  const isRoot = process.getuid?.() === 0;
  const asUser = isRoot ? ['setpriv', '--reuid=postgres', '--regid=postgres', '--clear-groups'] : [];
  if (isRoot) await run('chown', ['postgres', dir]);
  const initdb = [program('initdb'), '-D', dir, '-A', 'trust', '-U', 'postgres', '-E', 'UTF8'];
  await run('env', [...asUser, ...initdb, '--no-sync', '--no-locale'], { cwd: dir });

  /** Runs SQL on a connection of its own, and gives the rows. */
  async function query(sql: string, values?: unknown[]) {
    const client = new pg.Client(url).on('error', () => {});
    await client.connect();
    try {
      return (await client.query(sql, values)).rows;
    } finally {
      await client.end();
    }
  }

  const settings = [...(durable ? [] : ['fsync=off']), ...config].flatMap((setting) => ['-c', setting]);
  const server = await startServer({
    command: [...asUser, program('postgres'), '-D', dir, '-h', '127.0.0.1', '-p', `${port}`, '-k', '', ...settings],
    dir,
    isUp: () => query('SELECT 1'),
    // An immediate shutdown: a crash that takes the backends along.
    killSignal: 'SIGQUIT',
  });
  const pools: pg.Pool[] = [];
  return {
    start: server.start,
    kill: server.kill,
    port,
    url,
    query,
    pool(options: pg.PoolConfig = {}) {
      const pool = new pg.Pool({ host: '127.0.0.1', port, user: 'postgres', database: 'postgres', ...options });
      pools.push(pool.on('error', () => {}));
      return pool;
    },
    async stop() {
      await server.stop();
      for (const pool of pools) if (!pool.ending) void pool.end();
    },
  };
}

export type PostgresServer = Awaited<ReturnType<typeof startPostgres>>;
