// The database of a storm: a pool that serves queries in order of arrival, and ignores abort signals.
import { setTimeout as sleep } from 'node:timers/promises';
import { host } from '../contenders/redis.js';
import { machineTime, together } from '../harness/loop.js';
import type { Sample } from '../harness/row.js';

/** Runs a query that keeps one worker busy for `ms`. */
export type Pool = (ms: number) => Promise<unknown>;

/** It books each query's end in advance, so late timers do not lower its capacity. */
export function simulatedPool(workers: number): Pool {
  if (workers === Infinity) return sleep;
  const freeAt = new Array<number>(workers).fill(0);
  return (ms) => {
    const now = machineTime();
    const earliest = Math.min(...freeAt);
    const end = Math.max(now, earliest) + ms;
    freeAt[freeAt.indexOf(earliest)] = end;
    return sleep(end - now);
  };
}

/** A `pg` pool with its connections open. */
export async function postgresPool(port: number, workers: number): Promise<Pool> {
  const { default: pg } = await import('pg');
  const pool = new pg.Pool({ host, port, user: 'postgres', max: workers, idleTimeoutMillis: 0 });
  const query: Pool = (ms) => pool.query('select pg_sleep($1)', [ms / 1000]);
  await together(workers, () => query(1));
  return query;
}

const OTHER_QUERY_EVERY_MS = 50;

/** Records the loads that reach a pool. A load counts from when it is sent until it is answered, queued or not. */
export class Database {
  readonly #pool: Pool;
  readonly #sent: number[] = [];
  readonly #answered: number[] = [];
  readonly #otherWaits: number[] = [];

  constructor(pool: Pool) {
    this.#pool = pool;
  }

  get loads(): number {
    return this.#sent.length;
  }

  get running(): number {
    return this.#sent.length - this.#answered.length;
  }

  async load(ms: number): Promise<void> {
    this.#sent.push(machineTime());
    await this.#pool(ms);
    this.#answered.push(machineTime());
  }

  /** While `storm` lasts, sends the quick queries that the rest of an app would, and records their waits. */
  async withOtherQueries(storm: Promise<void>): Promise<void> {
    const queries: Promise<unknown>[] = [];
    const timer = setInterval(() => {
      const start = machineTime();
      queries.push(this.#pool(0).then(() => this.#otherWaits.push(machineTime() - start)));
    }, OTHER_QUERY_EVERY_MS);
    await storm.finally(() => clearInterval(timer));
    await Promise.all(queries);
  }

  sample(): Sample {
    return { sent: this.#sent, answered: this.#answered, otherWaits: this.#otherWaits };
  }
}
