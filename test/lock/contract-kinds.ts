import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockTimeoutError } from 'herdgate/lock';
import { test } from 'vitest';
import { gate } from '../support/gate.js';
import { type Rig, testIf } from './contract-rig.js';

export function kindCases(rig: Rig) {
  const shared = testIf(rig.has('shared'));
  const ordered = testIf(rig.has('order'));
  const read = { mode: 'read' } as const;

  test('a mutex has one holder, whom inspect names', async (context) => {
    const { expect } = context;
    const [a, b] = rig.rivals(context);
    expect(await a.inspect('k')).toEqual({ holders: [], waiters: 0 });
    const lease = await a.acquire('k');
    expect(await b.tryAcquire('k')).toBeNull();
    const { holders, waiters } = await b.inspect('k');
    expect({ holders, waiters }).toMatchObject({
      holders: [{ host: hostname(), pid: process.pid, permits: 1 }],
      waiters: 0,
    });
    expect(Math.abs(Date.now() - holders[0].since.getTime())).toBeLessThan(30_000);
    await lease.release();
    await lease.release();
    expect(await b.withLock('k', () => 'in')).toBe('in');
  });

  testIf(rig.has('fences'))('fences grow, also when the lock was free in between', async (context) => {
    const rivals = rig.rivals(context);
    let previous = 0n;
    for (const locks of [...rivals, ...rivals]) {
      const fence = await locks.withLock('k', (lease) => lease.fence);
      context.expect(fence).toBeGreaterThan(previous);
      previous = fence;
    }
  });

  test('any string is a name of its own', async (context) => {
    const [a, b] = rig.rivals(context);
    const long = 'é'.repeat(8191);
    const names = ['', 'k', 'K', 'k ', 'k/', 'k/k', '..', `'"\\;--`, '{k}', '%007bk%007d', '\0', '\ud800', '\ud801'];
    names.push('ключ', '🔒', '🔑', 'e', 'é', `${long}a`, `${long}b`);
    const leases = await Promise.all(names.map((name) => a.acquire(name)));
    context.expect(await Promise.all(names.map((name) => b.tryAcquire(name)))).toEqual(names.map(() => null));
    await Promise.all(leases.map((lease) => lease.release()));
  });

  test('many names of the largest size are taken at once', async (context) => {
    const [a] = rig.rivals(context);
    const names = Array.from({ length: 40 }, (_, at) => `${at}`.padEnd(8192, '\0'));
    const leases = await Promise.all(names.map((name) => a.tryAcquire(name)));
    context.expect(leases).not.toContain(null);
    await Promise.all(leases.map((lease) => lease.release()));
  });

  test('namespaces do not see each other', async (context) => {
    const [a] = rig.rivals(context);
    const [b] = rig.rivals(context, { namespace: `${a.namespace}:x` });
    const inBoth = await a.withLock(['k', 'x:k'], () => b.withLock('k', () => true, { waitMs: 0 }));
    context.expect(inBoth).toBe(true);
  });

  test('a wait that times out or is aborted leaves nothing', async (context) => {
    const { expect } = context;
    const [a, b, c] = rig.rivals(context);
    const lease = await a.acquire('k');
    await expect(b.acquire('k', { waitMs: 100 })).rejects.toBeInstanceOf(LockTimeoutError);
    await rig.untilWaiters(a, 'k', 0);
    const controller = new AbortController();
    const aborted = b.acquire('k', { signal: controller.signal }).catch((error) => error);
    await rig.untilWaiters(a, 'k', 1);
    const behind = c.withLock('k', () => 'in', { waitMs: 8000 });
    await rig.untilWaiters(a, 'k', 2);
    controller.abort('enough');
    expect(await aborted).toBe('enough');
    await rig.untilWaiters(a, 'k', 1);
    expect((await a.inspect('k')).holders).toHaveLength(1);
    await lease.release();
    expect(await behind).toBe('in');
  });

  test('a wait that is aborted before the first answer leaves nothing', async (context) => {
    const [a] = rig.rivals(context);
    const controller = new AbortController();
    const waiting = a.acquire('k', { signal: controller.signal });
    controller.abort('enough');
    await context.expect(waiting).rejects.toBe('enough');
    // It waits for the store's answers, so the check after the test cannot come before the claim.
    await a.close();
  });

  ordered('processes take turns, and each serves its callers in order', async (context) => {
    const [a, b, c] = rig.rivals(context);
    const order: string[] = [];
    const lease = await a.acquire('k');
    const enter = (locks: typeof a, name: string) =>
      locks.withLock('k', async () => {
        order.push(name);
        // The previous holder's process has to be back in the queue before this one leaves.
        if (name === 'c1') await rig.untilWaiters(a, 'k', 1);
      });
    const calls = [enter(b, 'b1'), enter(b, 'b2'), enter(b, 'b3')];
    await rig.untilWaiters(a, 'k', 1);
    calls.push(enter(c, 'c1'), enter(c, 'c2'));
    await rig.untilWaiters(a, 'k', 2);
    await lease.release();
    await Promise.all(calls);
    context.expect(order.slice(0, 3)).toEqual(['b1', 'c1', 'b2']);
    context.expect(order.slice(3).sort()).toEqual(['b3', 'c2']);
  });

  test('a lock that was entered again is held until its last release', async (context) => {
    const [a, b] = rig.rivals(context);
    const outer = await a.acquire('k');
    const inner = await a.acquire('k', { owner: outer });
    await outer.release();
    context.expect(await b.tryAcquire('k')).toBeNull();
    await inner.release();
  });

  test('multi-locks in opposite orders do not deadlock, and take all or none', async (context) => {
    const { expect } = context;
    const [a, b] = rig.rivals(context);
    let inside = 0;
    const work = async () => {
      expect(++inside).toBe(1);
      await sleep(1);
      inside--;
    };
    await Promise.all([1, 2, 3, 4].flatMap(() => [a.withLock(['x', 'y'], work), b.withLock(['y', 'x'], work)]));
    await a.withLock('y', async () => {
      expect(await b.tryAcquire(['x', 'y'])).toBeNull();
      await rig.untilFree(a, 'x');
    });
  });

  shared('readers share, and a waiting writer goes before later readers', async (context) => {
    const { expect } = context;
    const [a, b, c] = rig.rivals(context);
    const readers = await Promise.all([a.acquire('k', read), a.acquire('k', read), b.acquire('k', read)]);
    expect((await c.inspect('k')).holders.map(({ permits }) => permits)).toEqual([Infinity, Infinity, Infinity]);
    const order: string[] = [];
    const writer = c.withLock('k', () => order.push('writer'), { mode: 'write' });
    await rig.untilWaiters(a, 'k', 1);
    expect(await a.tryAcquire('k', read)).toBeNull();
    const late = b.withLock('k', () => order.push('late reader'), read);
    await rig.untilWaiters(a, 'k', 2);
    for (const reader of readers.reverse()) {
      expect(order).toEqual([]);
      await reader.release();
    }
    await Promise.all([writer, late]);
    expect(order).toEqual(['writer', 'late reader']);
  });

  shared('a downgrade lets readers in, and no writer', async (context) => {
    const { expect } = context;
    const [a, b, c] = rig.rivals(context);
    const lease = await a.acquire('k', { mode: 'write' });
    const reading = Promise.all([b.acquire('k', { ...read, waitMs: 8000 }), b.acquire('k', { ...read, waitMs: 8000 })]);
    await rig.untilWaiters(a, 'k', 2);
    let wrote = false;
    const writer = c.withLock('k', () => {
      wrote = true;
    });
    await rig.untilWaiters(a, 'k', 3);
    await lease.downgrade();
    for (const reader of await reading) await reader.release();
    expect(await a.inspect('k')).toMatchObject({ holders: [{ permits: Infinity }], waiters: 1 });
    expect(wrote).toBe(false);
    await lease.release();
    await writer;
  });

  shared('a semaphore admits its permits, and the next when any holder leaves', async (context) => {
    const { expect } = context;
    const [a, b, c] = rig.rivals(context);
    const three = { permits: 3, waitMs: 8000 };
    const held = [await a.acquire('k', three), await b.acquire('k', three), await a.acquire('k', three)];
    expect(await c.tryAcquire('k', { permits: 3 })).toBeNull();
    const waiting = [c.acquire('k', three), c.acquire('k', three)];
    await rig.untilWaiters(a, 'k', 2);
    await held[1].release();
    const first = await waiting[0];
    expect(await a.inspect('k')).toMatchObject({ holders: { length: 3 }, waiters: 1 });
    await first.release();
    await Promise.all([held[0], held[2], await waiting[1]].map((lease) => lease.release()));
  });

  shared('different kinds on one key take turns', async (context) => {
    const { expect } = context;
    const [a, b] = rig.rivals(context);
    const lease = await a.acquire('k', { permits: 2 });
    for (const other of [{}, read, { permits: 3 }]) expect(await b.tryAcquire('k', other)).toBeNull();
    const reader = b.withLock('k', () => a.tryAcquire('k', { permits: 2 }), read);
    await rig.untilWaiters(a, 'k', 1);
    await lease.release();
    expect(await reader).toBeNull();
  });

  testIf(!rig.has('shared'))('readers, semaphores and downgrades are refused', async (context) => {
    const [a] = rig.rivals(context);
    const calls = [a.acquire('k', read), a.acquire('k', { permits: 2 }), a.withLock('k', (lease) => lease.downgrade())];
    const codes = await Promise.all(calls.map((call) => call.catch((error) => error.code)));
    context.expect(codes).toEqual(['UNSUPPORTED', 'UNSUPPORTED', 'UNSUPPORTED']);
  });

  test('a caller gets whichever segment becomes free', async (context) => {
    const { expect } = context;
    const [a, b] = rig.rivals(context);
    const held = await Promise.all([0, 1, 2].map((segment) => a.acquire(`stock#${segment}`)));
    expect(await b.withSegment('stock', 4, (segment) => segment)).toBe(3);
    const waiting = b.withSegment('stock', 4, (segment) => segment, { skip: [3] });
    await rig.untilWaiters(a, 'stock#1', 1);
    await held[1].release();
    expect(await waiting).toBe(1);
    await Promise.all(held.map((lease) => lease.release()));
  });

  test('a job runs once, also for a node that comes late', async (context) => {
    const { expect } = context;
    const [a, b, c] = rig.rivals(context);
    const [started, finished] = [gate(), gate<string>()];
    const first = a.runOnce('report', 1, () => {
      started.open();
      return finished.opened;
    });
    await started.opened;
    const standby = c.runOnce('report', 1, () => 'again', { waitMs: 30_000 });
    expect(await b.runOnce('report', 1, () => 'again')).toEqual({ ran: false, reason: 'running' });
    finished.open('sent');
    expect(await first).toEqual({ ran: true, value: 'sent' });
    expect(await standby).toEqual({ ran: false, reason: 'done' });
    expect(await b.runOnce('report', 1, () => 'again')).toEqual({ ran: false, reason: 'done' });
    expect(await b.runOnce('report', 2, ({ takeover }) => takeover)).toEqual({ ran: true, value: false });
  });

  test('a job that threw is taken over, and a finished one is forgotten after retainMs', async (context) => {
    const { expect } = context;
    const [a, b] = rig.rivals(context);
    const options = { retainMs: rig.shortLeaseMs, waitMs: 30_000 };
    const failure = new Error('failed');
    await expect(a.runOnce('report', 1, () => Promise.reject(failure), options)).rejects.toBe(failure);
    const before = performance.now();
    expect(await b.runOnce('report', 1, ({ attempt }) => attempt, options)).toEqual({ ran: true, value: 2 });
    await expect
      .poll(() => a.runOnce('report', 1, ({ attempt }) => attempt, options), { interval: 100 })
      .toEqual({ ran: true, value: 1 });
    expect(performance.now() - before).toBeGreaterThan(options.retainMs - 5);
  });
}
