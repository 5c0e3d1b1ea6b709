// needs: redis
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { startRedis } from '../support/redis.js';

async function outputOf(script: string) {
  const args = ['--import', 'tsx', '--input-type=module', '--eval', script];
  return (await promisify(execFile)(process.execPath, args, { timeout: 25_000 })).stdout.trim();
}

test('a waiting caller keeps the process alive, and a held lock does not', async () => {
  const output = await outputOf(`
    import { createLocks } from 'herdgate/lock';
    const locks = createLocks();
    await locks.acquire('k', { maxHoldMs: 200 });
    await locks.acquire('k', { waitMs: Infinity });
    console.log('acquired');
  `);
  expect(output).toBe('acquired');
});

test("the process ends with the app's Redis client, although a lock has had to wait", async () => {
  const server = await startRedis();
  onTestFinished(server.stop);
  const output = await outputOf(`
    import { createLocks } from 'herdgate/lock';
    import { redisStore } from 'herdgate/lock/redis';
    import { Redis } from 'ioredis';
    const redis = new Redis('${server.url}');
    const [a, b] = [1, 2].map(() => createLocks({ store: redisStore(redis) }));
    await a.acquire('k', { maxHoldMs: 200 });
    console.log(await b.withLock('k', () => 'acquired'));
    await redis.quit();
  `);
  expect(output).toBe('acquired');
});
