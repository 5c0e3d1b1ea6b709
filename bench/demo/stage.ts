// Starts the database, Redis and the app processes, and takes them down again.
import { randomBytes } from 'node:crypto';
import { Redis } from 'ioredis';
import { locate } from '../../scripts/servers.js';
import { startRedis } from '../../test/support/redis.js';
import { startWorker, type Worker } from '../../test/support/worker.js';
import { Database } from './database.js';
import type { Options } from './options.js';

/** A process that serves at `url`. */
export interface App {
  worker: Worker;
  url: string;
}

export class Stage {
  /** Names the schema, and is part of every Redis key. */
  readonly run = `herdgate_demo_${randomBytes(8).toString('hex')}`;
  readonly #workers: Worker[] = [];
  readonly #cleanups: { what: string; undo(): Promise<unknown> }[] = [];

  /** The URL of a Redis that answers, if one is given or can be started. */
  async redis({ redisUrl }: Options): Promise<string | undefined> {
    if (redisUrl === undefined) {
      if (!locate('redis-server')) return undefined;
      const server = await startRedis();
      this.#cleanups.push({ what: 'redis-server', undo: server.stop });
      return server.url;
    }
    await withRedis(redisUrl, (redis) => redis.ping()).catch((cause) => {
      throw new Error('Cannot use --redis-url', { cause });
    });
    const deleteKeys = async (redis: Redis): Promise<void> => {
      for await (const keys of redis.scanStream({ match: `*${this.run}*`, count: 1000 })) {
        if (keys.length > 0) await redis.unlink(keys);
      }
    };
    this.#cleanups.push({ what: `the keys *${this.run}*`, undo: () => withRedis(redisUrl, deleteKeys) });
    return redisUrl;
  }

  async database({ databaseUrl }: Options): Promise<{ database: Database; url: string }> {
    const url = databaseUrl ?? (await this.process('pglite.ts')).url;
    const database = new Database(url, this.run);
    this.#cleanups.push({ what: 'the database connection', undo: () => database.close() });
    await database.createSchema().catch((cause) => {
      throw new Error(`Cannot create a schema in ${databaseUrl ? '--database-url' : 'PGlite'}`, { cause });
    });
    if (databaseUrl) this.#cleanups.push({ what: `the schema ${this.run}`, undo: () => database.dropSchema() });
    await database.seed();
    return { database, url };
  }

  /** Runs a file of this folder as a server. */
  async process(file: string): Promise<App> {
    const worker = await startWorker(new URL(file, import.meta.url));
    this.#workers.push(worker);
    return { worker, url: await worker.call('start') };
  }

  /** Also ends whatever is waiting for one of them. */
  async stopProcesses(): Promise<void> {
    await Promise.all(this.#workers.map((worker) => worker.kill()));
  }

  /** The processes go first, so that nothing is written after it was deleted. Resolves to what could not be removed. */
  async clear(): Promise<Error[]> {
    await this.stopProcesses();
    const failures: Error[] = [];
    for (const { what, undo } of this.#cleanups.toReversed()) {
      await undo().catch((cause) => failures.push(new Error(`Could not remove ${what}`, { cause })));
    }
    return failures;
  }
}

async function withRedis(url: string, work: (redis: Redis) => Promise<unknown>): Promise<void> {
  const redis = new Redis(url, { lazyConnect: true, retryStrategy: () => null, commandTimeout: 10_000 });
  // `connect` only says that the connection closed. The reason comes as an event.
  let reason: unknown;
  redis.on('error', (error) => {
    reason = error;
  });
  try {
    await redis.connect();
    await work(redis);
  } catch (error) {
    throw reason ?? error;
  } finally {
    redis.disconnect();
  }
}
