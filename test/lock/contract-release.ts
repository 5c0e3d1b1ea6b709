// A fleet in which one process runs the released version.
import { randomUUID } from 'node:crypto';
import { test } from 'vitest';
import { type Rig, testIf } from './contract-rig.js';

export function releaseCases(rig: Rig) {
  const fleet = async (context) => {
    const [current] = rig.rivals(context, { namespace: randomUUID().slice(0, 8) });
    return { current, old: await rig.released(context, { namespace: current.namespace }) };
  };

  test.for(['k', 'é'.repeat(300)])(
    'each excludes the other, hands the lock on, and fences grow (%#)',
    async (key, context) => {
      const { expect } = context;
      const { current, old } = await fleet(context);
      let holder = { locks: old, lease: await old.acquire(key) };
      for (const locks of [current, old, current]) {
        expect(await locks.tryAcquire(key)).toBeNull();
        expect((await locks.inspect(key)).holders).toEqual(
          (await holder.locks.inspect(key)).holders.map((found) => ({
            ...found,
            since: rig.has('order') ? found.since : expect.any(Date),
          })),
        );
        const waiting = locks.acquire(key);
        await rig.untilWaiters(holder.locks, key, 1);
        await holder.lease.release();
        const lease = await waiting;
        if (rig.has('fences')) expect(lease.fence).toBeGreaterThan(holder.lease.fence);
        holder = { locks, lease };
      }
      await holder.lease.release();
    },
  );

  test("each reads the other's job records", async (context) => {
    const { expect } = context;
    const { current, old } = await fleet(context);
    const options = { waitMs: 30_000 };
    for (const [first, second, id] of [
      [old, current, new Date(0)],
      [current, old, 7],
    ] as const) {
      await expect(first.runOnce('job', id, () => Promise.reject('failed'))).rejects.toBe('failed');
      expect(await second.runOnce('job', id, ({ attempt }) => attempt, options)).toEqual({ ran: true, value: 2 });
      expect(await first.runOnce('job', id, () => {}, options)).toEqual({ ran: false, reason: 'done' });
    }
  });

  test("the release's lock can be listed and forced", async (context) => {
    const { current, old } = await fleet(context);
    await old.acquire('order:1');
    context.expect(await current.list()).toMatchObject([{ key: 'order:1', holders: [{ pid: process.pid }] }]);
    await current.forceRelease('order:1');
    await current.withLock('order:1', () => {}, { waitMs: 8000 });
  });

  testIf(rig.has('detach'))('the release waits for a detached lock', async (context) => {
    const { current, old } = await fleet(context);
    const token = await current.withLock('k', (lease) => lease.detach());
    context.expect(await old.tryAcquire('k')).toBeNull();
    const waiting = old.withLock('k', () => 'in');
    await rig.untilWaiters(current, 'k', 1);
    await (await current.resume(token)).release();
    context.expect(await waiting).toBe('in');
  });
}
