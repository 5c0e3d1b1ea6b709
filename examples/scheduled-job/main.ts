// Three nodes share a schedule. Each tick is completed once, also the one whose node is killed while it runs.
//
//   npm run example:scheduled-job -- [--postgres URL]
//
// Without --postgres it starts a server of its own.
import { fork } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { parseArgs } from 'node:util';
import pg from 'pg';
import { startPostgres } from '../../test/support/postgres.js';
import type { Schedule } from './node.js';

const TICKS = 5;
const TICK_MS = 1000;

const { values: args } = parseArgs({ options: { postgres: { type: 'string' } } });
const server = args.postgres ? undefined : await startPostgres();
const url = args.postgres ?? server?.url;
const db = new pg.Pool({ connectionString: url });
const table = `scheduled_job_${randomBytes(4).toString('hex')}`;

const nodes = ['node-a', 'node-b', 'node-c'].map((name) => {
  const env = { ...process.env, JOB_NODE: name, JOB_POSTGRES: url, JOB_TABLE: table };
  const child = fork(new URL('node.ts', import.meta.url), { env });
  const ended = once(child, 'exit').then(([code, signal]) => {
    if (signal === 'SIGKILL') console.log(`${name} has crashed`);
    else if (code !== 0) throw new Error(`${name} failed`);
  });
  return { child, ended, ready: Promise.race([once(child, 'message'), ended]) };
});

try {
  await Promise.all([db.query('SELECT 1'), ...nodes.map(({ ready }) => ready)]);
  const start = Math.ceil(Date.now() / TICK_MS) * TICK_MS;
  const schedule: Schedule = { ticks: Array.from({ length: TICKS }, (_, at) => start + at * TICK_MS), crashAt: 3 };
  for (const { child } of nodes) child.send(schedule);
  await Promise.all(nodes.map(({ ended }) => ended));
} finally {
  for (const { child } of nodes) child.kill();
  await db.query(`DROP TABLE IF EXISTS ${table}`);
  await db.end();
  await server?.stop();
}
