// One process of a fleet, on the release or on this checkout. It reads, writes and counts until it is stopped.
import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { importRelease } from './support/release.js';
import { notify, serve } from './support/worker.js';

const isRelease = process.env.VERSION === 'release';
const { createCache } = await (isRelease ? importRelease() : import('herdgate'));
const { createLocks } = await (isRelease ? importRelease('rebuild-lock/index') : import('herdgate/lock'));
const { redisStore } = await (isRelease
  ? importRelease('rebuild-lock/stores/redis/index')
  : import('herdgate/lock/redis'));

const { REDIS_URL: redis, DATA_DIR: dir } = process.env;
// The timeouts leave room for a busy machine, which would otherwise pass for an outage or a crash.
const options = { redis, namespace: 'shop', ttlMs: 600_000, storeTimeoutMs: 20_000, leaseMs: 20_000 };
const cache = createCache(options);
const withoutMemory = createCache({ ...options, memory: false });
const locks = createLocks({ store: redisStore(redis, { timeoutMs: 20_000 }), waitMs: 60_000 });
await Promise.all([cache.ready(), withoutMemory.ready()]);

/** The database is a folder of numbers. */
const select = (name: string) => Number(readFileSync(join(dir, name), 'utf8'));
function update(name: string, value: number) {
  writeFileSync(join(dir, `${process.pid}`), String(value));
  renameSync(join(dir, `${process.pid}`), join(dir, name));
}

async function loadRow() {
  const value = select('row');
  await sleep(3);
  return value;
}
const readRow = (from) => from.getOrRebuild('row', loadRow, { tags: 'rows' });

const tally = { writes: 0, reads: 0, oldValues: 0, oldFences: 0 };
let isRunning = true;

/** Unsafe without the lock. `confirmed` is the latest value whose invalidation has resolved. */
const write = () =>
  locks.withLock('row', async ({ fence }) => {
    const value = select('row') + 1;
    if (fence <= select('fence')) tally.oldFences++;
    await sleep(5);
    update('fence', Number(fence));
    update('row', value);
    await [
      () => cache.invalidate('row'),
      () => cache.invalidateTags('rows'),
      () => cache.set('row', value, { tags: 'rows' }),
    ][value % 3]();
    update('confirmed', value);
    tally.writes++;
  });

/** Memory may lag by the pub/sub delay, so only a read from Redis has to be current at once. */
async function read() {
  const confirmed = select('confirmed');
  const [current] = await Promise.all([readRow(withoutMemory), readRow(cache)]);
  if (current < confirmed) tally.oldValues++;
  tally.reads++;
  await sleep(2);
}

const traffic = [write, read].map(async (step) => {
  while (isRunning) await step();
});

serve({
  tally: () => tally,
  remembered: () => readRow(cache),

  stampede(key: string) {
    const load = async () => {
      notify('load', key);
      await sleep(100);
      return process.pid;
    };
    return Promise.all(Array.from({ length: 50 }, () => cache.getOrRebuild(key, load)));
  },

  async stop() {
    isRunning = false;
    await Promise.all(traffic);
    return tally;
  },

  close: async () => void (await Promise.all([locks, cache, withoutMemory].map((part) => part.close()))),
});
