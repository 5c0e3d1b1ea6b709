// needs: redis
import { expect, onTestFinished, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { startWorker } from '../support/worker.js';

const suite = useCaches('redis');

/** One request to a process that is frozen afterwards. The cache is another process's. */
async function invoke(WAIT_UNTIL: string) {
  const cache = await suite.open({ memory: false });
  await Promise.all([cache.set('doomed', 1), cache.set('row', 'old', { staleMs: 60_000 })]);
  await cache.invalidate('row', { keepStale: true });
  const env = { REDIS_URL: suite.server.url, NAMESPACE: suite.namespace, WAIT_UNTIL };
  const worker = await startWorker(new URL('serverless-worker.ts', import.meta.url), { env });
  onTestFinished(() => {
    worker.thaw();
    return worker.kill();
  });
  const frozen = worker.next('frozen');
  worker.call('request').catch(() => {});
  expect(await frozen).toBe('page');
  return { cache, worker };
}

test('with waitUntil, a process that is frozen after its response leaves no lease or write behind', async () => {
  const { cache } = await invoke('yes');
  expect([await suite.leases(), await cache.get('row'), await cache.get('doomed')]).toEqual([[], 'new', undefined]);
  const pages = await suite.server.call('keys', '*~http:*');
  expect(pages.filter((key) => !key.endsWith(':c'))).toHaveLength(1);
});

test('without it, the frozen process keeps its lease', async () => {
  const { cache, worker } = await invoke('');
  expect([(await suite.leases()).length > 0, await cache.get('row')]).toEqual([true, undefined]);
  // The worker says that it is frozen just before it stops, so a single SIGCONT could come too early.
  const leasesOnceThawed = () => {
    worker.thaw();
    return suite.leases();
  };
  await expect.poll(leasesOnceThawed).toEqual([]);
});
