// needs: redis
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { type RedisServer, startRedis } from '../support/redis.js';
import { startWorker, type Worker } from '../support/worker.js';
import { clientOf, times } from './support.js';

let redis: RedisServer;
let workers: Worker[];
let clients: ReturnType<typeof clientOf>[];
const all = (method: string) => Promise.all(workers.map((worker) => worker.call(method)));
const total = async (count: string) => (await all('counts')).reduce((sum, counts) => sum + counts[count], 0);

beforeAll(async () => {
  redis = await startRedis();
  const file = new URL('fleet-worker.ts', import.meta.url);
  workers = await times(3, () => startWorker(file, { env: { REDIS_URL: redis.url } }));
  clients = (await all('listen')).map(clientOf);
});
beforeEach(() => all('reset'));
afterAll(async () => {
  await Promise.all(workers.map((worker) => worker.kill()));
  await redis.stop();
});

test.each(['/route/1', '/front/1'])('3 processes x 100 cold requests for %s run the handler once', async (path) => {
  const herd = times(300, (at) => clients[at % 3](path));
  await expect.poll(() => total('arrived')).toBe(300);
  await all('open');
  const replies = await herd;
  expect(await total('runs')).toBe(1);
  const distinct = new Set(replies.map(({ status, bytes }) => `${status} ${bytes.toString('hex')}`));
  expect([...distinct]).toEqual([expect.stringMatching(/^200 00ff/)]);

  await workers[0].call('purge', path);
  for (const get of clients) await expect.poll(async () => (await get(path)).body).not.toBe(replies[0].body);
  expect(await total('runs')).toBe(2);
});

test("when the leader's process dies, one waiter takes over", async () => {
  const [doomed] = workers.splice(0, 1);
  const running = doomed.next('running');
  const leader = clients[0]('/route/2').catch(() => 'cut off');
  await running;
  const herd = times(20, (at) => clients[1 + (at % 2)]('/route/2'));
  await expect.poll(() => total('arrived')).toBe(20);
  await doomed.kill();
  await all('open');
  expect([await leader, new Set((await herd).map(({ status }) => status)), await total('runs')]).toEqual([
    'cut off',
    new Set([200]),
    1,
  ]);
});
