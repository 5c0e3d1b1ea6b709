import { randomUUID } from 'node:crypto';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { tempDir } from '../support/server.js';
import type { Rig } from './contract-rig.js';

/** Room for a busy machine, and for a server that expires sessions in ticks. Far below the default lease. */
const SLACK_MS = 5000;

export function processCases(rig: Rig) {
  if (!rig.has('processes')) return;
  describe('with real processes', () => {
    const leaseMs = rig.shortLeaseMs;
    const fenced = rig.has('fences');
    let workers: Awaited<ReturnType<Rig['worker']>>[] = [];
    beforeAll(async () => {
      workers = await Promise.all([rig.worker(), rig.worker(), rig.worker()]);
    });
    afterAll(() => Promise.all(workers.map((worker) => worker.kill())));

    test('an unsafe read-modify-write stays exact, and fences grow', async ({ expect, onTestFinished }) => {
      const dir = tempDir('counter');
      onTestFinished(() => rmSync(dir, { recursive: true }));
      const file = join(dir, 'counter');
      writeFileSync(file, '0');
      const namespace = randomUUID();
      await Promise.all(workers.map((worker) => worker.open({ namespace })));
      const results = await Promise.all(workers.map((worker) => worker.call('count', 'n', file, 3, 10, fenced)));

      expect(readFileSync(file, 'utf8')).toBe('90');
      if (!fenced) return;
      const written = results.flat().sort(([a], [b]) => a - b);
      for (let at = 1; at < written.length; at++) expect(written[at][1]).toBeGreaterThan(written[at - 1][1]);
    });

    test.concurrent('a killed holder frees its lock within a lease, and its job is taken over', async (context) => {
      const { expect } = context;
      const [locks] = rig.rivals(context);
      const worker = workers[0];
      await worker.open({ namespace: locks.namespace, leaseMs });
      await worker.call('acquire', 'k');
      await worker.call('startJob', 'report', 'monday');
      expect((await locks.inspect('k')).holders).toMatchObject([{ pid: worker.pid }]);
      const waiting = locks.withLock('k', () => performance.now());
      const standby = locks.runOnce('report', 'monday', ({ attempt, takeover }) => ({ attempt, takeover }), {
        waitMs: 30_000,
      });
      await rig.untilWaiters(locks, 'k', 1);
      const killedAt = performance.now();
      await worker.kill();

      expect(await waiting).toBeGreaterThan(killedAt);
      expect((await waiting) - killedAt).toBeLessThan(leaseMs + SLACK_MS);
      expect(await standby).toEqual({ ran: true, value: { attempt: 2, takeover: true } });
    });

    test.concurrent('a killed waiter holds up those behind it for a lease at most', async (context) => {
      const [holder, behind] = rig.rivals(context);
      const worker = workers[1];
      await worker.open({ namespace: holder.namespace, leaseMs });
      const lease = await holder.acquire('k');
      worker.call('acquire', 'k').catch(() => {});
      await rig.untilWaiters(holder, 'k', 1);
      const waiting = behind.withLock('k', () => performance.now());
      await rig.untilWaiters(holder, 'k', 2);
      await worker.kill();
      const killedAt = performance.now();
      await lease.release();

      context.expect((await waiting) - killedAt).toBeLessThan(leaseMs + SLACK_MS);
    });

    test.concurrent('a holder that was paused past its lease learns it, and can harm no one', async (context) => {
      const { expect } = context;
      const [successor, other] = rig.rivals(context);
      const worker = workers[2];
      await worker.open({ namespace: successor.namespace, leaseMs });
      const holding = worker.next('holding');
      const outcome = worker.call('holdUntilResumed', 'k', fenced).catch((error) => error);
      await holding;
      worker.freeze();

      let newestFence = 0n;
      const guardedWrite = (fence: bigint) => {
        if (fence < newestFence) return 'refused';
        newestFence = fence;
        return 'written';
      };
      const lease = await successor.acquire('k');
      if (fenced) expect(guardedWrite(lease.fence)).toBe('written');
      const lateWrite = worker.next('write');
      worker.thaw();
      await worker.call('resume');

      expect(await lateWrite).toMatchObject({ asserted: 'LOCK_LOST', aborted: true });
      if (fenced) expect(guardedWrite((await lateWrite).fence)).toBe('refused');
      expect(await outcome).toMatchObject({ name: 'LockLostError' });
      // By the end of its close, the paused holder has sent its release.
      await worker.call('close');
      expect((await other.inspect('k')).holders).toMatchObject([{ pid: process.pid }]);
      expect(await other.tryAcquire('k')).toBeNull();
      await lease.release();
    });

    test.concurrent('a holder and a waiter both outlast their leases', async (context) => {
      const [observer] = rig.rivals(context);
      const options = { namespace: observer.namespace, leaseMs };
      const [holder, waiter] = await Promise.all([rig.open(context, options), rig.open(context, options)]);
      const lease = await holder.acquire('k');
      let released = false;
      const waiting = waiter.withLock('k', () => released);
      await context.expect.poll(() => holder.stats().renewals, { timeout: 30_000 }).toBeGreaterThanOrEqual(4);
      lease.assertHeld();
      released = true;
      await lease.release();
      context.expect(await waiting).toBe(true);
    });
  });
}
