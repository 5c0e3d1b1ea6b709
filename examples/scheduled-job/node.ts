// One node of the fleet. Every node has the same schedule, and `runOnce` picks the one that does each run.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks, type JobRun } from 'herdgate/lock';
import { postgresStore } from 'herdgate/lock/postgres';
import pg from 'pg';

export interface Schedule {
  /** The times of the ticks, in milliseconds since 1970. */
  ticks: number[];
  /** The node that starts this tick, counted from 1, dies in the middle of it. */
  crashAt: number;
}

const { JOB_NODE: node, JOB_POSTGRES: connectionString, JOB_TABLE: table } = process.env;
const pool = new pg.Pool({ connectionString });
// The lease is how long a crash goes unnoticed. It is short here, to keep the example short.
const locks = createLocks({ store: postgresStore(pool, { table }), leaseMs: 2000 });

process.on('disconnect', () => process.exit());
process.send?.('ready');
const [{ ticks, crashAt }] = (await once(process, 'message')) as [Schedule];

async function sendReport(tick: number, { attempt, takeover, signal }: JobRun): Promise<void> {
  // After a takeover part of the work may have been done, so a real job must be safe to repeat.
  console.log(`tick ${tick}: ${node} ${takeover ? `takes over (attempt ${attempt})` : 'starts'}`);
  await sleep(100, undefined, { signal });
  if (tick === crashAt && !takeover) process.kill(process.pid, 'SIGKILL');
  console.log(`tick ${tick}: ${node} finishes`);
}

await Promise.all(
  ticks.map(async (time, index) => {
    await sleep(Math.max(0, time - Date.now()));
    // The run's id is the time it was due, never the time it is now: the nodes' clocks and timers differ.
    // With waitMs the other nodes stand by, ready to take over.
    await locks.runOnce('report', new Date(time), (run) => sendReport(index + 1, run), { waitMs: 30_000 });
  }),
);
await locks.close();
await pool.end();
process.disconnect();
