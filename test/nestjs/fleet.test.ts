// needs: redis
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startRedis } from '../support/redis.js';
import { startWorker } from '../support/worker.js';

test('3 processes get 100 cold requests each, and the handler runs once', async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const env = { TSX_TSCONFIG_PATH: join(import.meta.dirname, 'tsconfig.json') };
  const nodes = await Promise.all(
    ['express', 'express', 'fastify'].map(async (platform) => {
      const worker = await startWorker(new URL('fleet-worker.ts', import.meta.url), { env });
      onTestFinished(() => worker.kill());
      return { worker, url: await worker.call('listen', redis.url, platform) };
    }),
  );
  const askAll = (method) => Promise.all(nodes.map(({ worker }) => worker.call(method)));

  const requests = nodes.flatMap(({ url }) =>
    Array.from({ length: 100 }, () => fetch(`${url}/7`).then((r) => r.json())),
  );
  await expect.poll(() => askAll('arrived')).toEqual([100, 100, 100]);
  await askAll('finish');

  const bodies = await Promise.all(requests);
  const runs = await askAll('runs');
  expect(runs.toSorted()).toEqual([0, 0, 1]);
  expect(bodies).toEqual(Array(300).fill({ id: '7', loadedBy: nodes[runs.indexOf(1)].worker.pid }));
});
