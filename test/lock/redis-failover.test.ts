// needs: redis
import { createLocks } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import { expect, onTestFinished, test } from 'vitest';
import { startSentinel } from '../support/redis.js';
import { until } from '../support/server.js';

test('with replicas: 1, a lock needs the replica, and survives a Sentinel failover', async () => {
  const group = await startSentinel();
  const open = (replicas: number) => createLocks({ store: redisStore(group.client(), { replicas }), waitMs: 40_000 });
  const [holder, other, successor] = [open(1), open(1), open(0)];
  onTestFinished(async () => {
    await Promise.all([holder, other, successor].map((locks) => locks.close()));
    await group.stop();
  });

  const first = await other.acquire('k');
  const handed = holder.acquire('k');
  await until(async () => (await other.inspect('k')).waiters === 1);
  await first.release();
  const lease = await handed;

  group.replica.freeze();
  await expect(other.tryAcquire('unreplicated')).rejects.toThrow(/0 of 1 replicas confirmed/);
  group.replica.thaw();
  await successor.withLock('unreplicated', () => {}, { waitMs: 10_000 });

  await group.master.kill();
  const waiting = successor.withLock('k', ({ fence }) => fence);
  await until(async () => (await successor.inspect('k')).waiters === 1);
  expect((await successor.inspect('k')).holders).toHaveLength(1);
  lease.assertHeld();
  await lease.release();
  expect(await waiting).toBeGreaterThan(lease.fence);
});
