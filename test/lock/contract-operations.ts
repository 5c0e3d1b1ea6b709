import { once } from 'node:events';
import { type Lease, LockLostError, RunOnce } from 'herdgate/lock';
import { test } from 'vitest';
import { gate } from '../support/gate.js';
import { until } from '../support/server.js';
import { type Rig, testIf } from './contract-rig.js';

const releaseAll = (leases: Lease[]) => Promise.all(leases.map((lease) => lease.release()));
const keysOf = (locks: { key: string }[]) => locks.map(({ key }) => key);

export function operationCases(rig: Rig) {
  scheduleCases(rig);
  listCases(rig);
  forceCases(rig);
  detachCases(rig);
}

function scheduleCases(rig: Rig) {
  const everyMs = rig.spec.everyMs ?? 2400;

  test('with everyMs, a job runs again once half a period has passed', async (context) => {
    const { expect } = context;
    const nodes = rig.rivals(context);
    const tick = async () => {
      const results = await Promise.all(nodes.map((locks) => locks.runOnce('report', { everyMs }, () => 'sent')));
      return results.filter(({ ran }) => ran);
    };
    const before = performance.now();
    // Without a queue, three callers at once can all miss the lock.
    await expect.poll(tick).toEqual([{ ran: true, value: 'sent' }]);
    await expect.poll(tick, { interval: 100 }).toHaveLength(1);
    expect(performance.now() - before).toBeGreaterThan(everyMs / 2 - 5);
  });

  test('with everyMs, a run that is still going holds off later ticks, and one that threw is not repeated', async (context) => {
    const { expect } = context;
    const [a, b] = rig.rivals(context);
    const [started, finished] = [gate(), gate()];
    const slow = a.runOnce('slow', { everyMs }, () => {
      started.open();
      return finished.opened;
    });
    await started.opened;
    // A job that began later shows when the store's half period is over.
    await b.runOnce('later', { everyMs }, () => {});
    await until(async () => (await b.runOnce('later', { everyMs }, () => {})).ran);
    expect(await b.runOnce('slow', { everyMs }, () => {})).toEqual({ ran: false, reason: 'running' });
    finished.open();
    await slow;
    await rig.untilFree(b, 'slow@%every');
    expect(await b.runOnce('slow', { everyMs }, () => 'again')).toEqual({ ran: true, value: 'again' });

    const hourly = { everyMs: 3_600_000 };
    await expect(a.runOnce('failing', hourly, () => Promise.reject('failed'))).rejects.toBe('failed');
    expect((await b.runOnce('failing', hourly, () => {})).ran).toBe(false);
  });

  test('@RunOnce runs on one node, and is quiet on the others', async (context) => {
    const [a, b] = rig.rivals(context);
    class Reports {
      locks = a;
      async send(tenant: string) {
        return `sent to ${tenant}`;
      }
    }
    const descriptor = Object.getOwnPropertyDescriptor(Reports.prototype, 'send');
    const options = { locks: (self) => self.locks, everyMs: 3_600_000, job: (tenant) => `report:${tenant}` };
    RunOnce(options)(Reports.prototype, 'send', descriptor);
    Object.defineProperty(Reports.prototype, 'send', descriptor);
    const [first, second] = [new Reports(), Object.assign(new Reports(), { locks: b })];
    const results = [await first.send('x'), await second.send('x'), await second.send('y')];
    context.expect(results).toEqual(['sent to x', undefined, 'sent to y']);
  });
}

function listCases(rig: Rig) {
  test('list gives the held locks of its namespace, with holders and waiters', async (context) => {
    const { expect } = context;
    const [a, b, c] = rig.rivals(context);
    const [neighbour] = rig.rivals(context, { namespace: `${a.namespace}x` });
    expect(await a.list()).toEqual([]);
    await a.withLock('order:free', () => {});
    await a.runOnce('order:job', 1, () => {});
    const leases = await Promise.all([a.acquire(['order:2', 'order:1', 'stock']), neighbour.acquire('order:3')]);
    const waiting = b.withLock('order:2', () => {});
    await rig.untilWaiters(c, 'order:2', 1);

    await expect.poll(async () => keysOf(await c.list())).toEqual(['order:1', 'order:2', 'stock']);
    const holders = [{ host: expect.any(String), pid: process.pid, since: expect.any(Date), permits: 1 }];
    expect(await c.list('order:')).toEqual([
      { key: 'order:1', holders, waiters: 0 },
      { key: 'order:2', holders, waiters: rig.has('order') ? 1 : 0 },
    ]);
    await releaseAll(leases);
    await waiting;
  });

  test('list takes its prefix as text, and gives names whole', async (context) => {
    const [a, b] = rig.rivals(context);
    const long = 'é'.repeat(8000);
    const prefixes = [
      '*',
      '?',
      '[a-z]',
      '\\',
      '%',
      '_',
      "'",
      '{',
      '}:',
      '/',
      '\0',
      '\n|',
      'A',
      'a',
      '🔒',
      `${long}a`,
      `${long}b`,
    ];
    const lease = await a.acquire(prefixes.map((prefix) => `${prefix}1`));
    const listed = await Promise.all(prefixes.map(async (prefix) => keysOf(await b.list(prefix))));
    context.expect(listed).toEqual(prefixes.map((prefix) => [`${prefix}1`]));
    await lease.release();
  });

  test('list stops at its limit, and reaches every lock below it', async (context) => {
    const { expect } = context;
    const [a, b] = rig.rivals(context);
    const names = Array.from({ length: 300 }, (_, at) => `k${at}`);
    const leases = await Promise.all(names.map((name) => a.acquire(name)));
    expect(await b.list()).toHaveLength(100);
    expect(await b.list('k1', { limit: 7 })).toHaveLength(7);
    expect(keysOf(await b.list('', { limit: 1000 }))).toEqual(names.sort());
    await releaseAll(leases);
  });
}

function forceCases(rig: Rig) {
  test('forceRelease lets the next waiter in, and the old holder learns it and frees nothing', async (context) => {
    const { expect } = context;
    const [a, b, operator] = rig.rivals(context);
    expect(await operator.forceRelease('k')).toBe(false);
    const stuck = await a.acquire('k', { leaseMs: 4 * rig.shortLeaseMs });
    const aborted = once(stuck.signal, 'abort');
    const waiting = b.acquire('k');
    await rig.untilWaiters(a, 'k', 1);
    expect(await operator.forceRelease('k')).toBe(true);
    const next = await waiting;
    if (rig.has('fences')) expect(next.fence).toBeGreaterThan(stuck.fence);
    await aborted;
    expect(stuck.signal.reason).toBeInstanceOf(LockLostError);
    await stuck.release();
    expect(await a.tryAcquire('k')).toBeNull();
    await next.release();
  });

  testIf(rig.has('shared'))(
    "forceRelease removes every reader, and aborts its own process's at once",
    async (context) => {
      const [a, b] = rig.rivals(context);
      const readers = await Promise.all([a.acquire('k', { mode: 'read' }), a.acquire('k', { mode: 'read' })]);
      const foreign = await b.acquire('k', { mode: 'read' });
      await a.forceRelease('k');
      context.expect(readers.map(({ signal }) => signal.aborted)).toEqual([true, true]);
      context.expect((await b.inspect('k')).holders).toEqual([]);
      await foreign.release();
    },
  );
}

function detachCases(rig: Rig) {
  const detaching = testIf(rig.has('detach'));

  testIf(!rig.has('detach'))('detach is refused at once, and the lease stands', async (context) => {
    const [a, b] = rig.rivals(context);
    await using lease = await a.acquire('k');
    await context.expect(lease.detach()).rejects.toMatchObject({ code: 'UNSUPPORTED' });
    lease.assertHeld();
    context.expect(await b.tryAcquire('k')).toBeNull();
  });

  detaching('a detached lock stays held, and is resumed ahead of its waiters, with its fence', async (context) => {
    const { expect } = context;
    const [a, b, c] = rig.rivals(context);
    const first = await a.acquire('k');
    const token = await first.detach();
    expect(() => first.assertHeld()).toThrow(/detached/);
    await first.release();
    await a.close();
    let entered = false;
    const waiting = [b, c].map((locks) => locks.withLock('k', () => (entered = true)));
    await rig.untilWaiters(b, 'k', 2);

    const second = await b.resume(` ${token}\n`);
    const third = await c.resume(await second.detach(), { leaseMs: rig.shortLeaseMs });
    if (rig.has('fences')) expect([second.fence, third.fence]).toEqual([first.fence, first.fence]);
    await until(() => c.stats().renewals > 0);
    expect({ keys: third.keys, entered }).toEqual({ keys: ['k'], entered: false });
    await third.release();
    await Promise.all(waiting);
  });

  detaching('a token is resumed once, and a used or forged one frees nothing', async (context) => {
    const { expect } = context;
    const [a, b, c] = rig.rivals(context);
    const [stranger] = rig.rivals(context);
    const token = await a.withLock(['x', 'y'], (lease) => lease.detach());
    const json = Buffer.from(token.slice(4), 'base64url').toString();
    const forged = [json.replace(',"y"', ''), json.replace('"y"', '"z"'), json.replace(',1,', ',2,')];
    for (const text of forged) {
      await expect(b.resume(`hg1.${Buffer.from(text).toString('base64url')}`)).rejects.toBeInstanceOf(LockLostError);
    }
    await expect(stranger.resume(token)).rejects.toBeInstanceOf(LockLostError);

    const results = await Promise.allSettled([b.resume(token), c.resume(token)]);
    const [winner, ...others] = results.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
    expect({ keys: winner.keys, others }).toEqual({ keys: ['x', 'y'], others: [] });
    await expect(a.resume(token)).rejects.toThrow(/resumed before, has expired/);
    expect([await a.tryAcquire('x'), await a.tryAcquire('y')]).toEqual([null, null]);
    await winner.release();
  });

  detaching('nobody renews a detached lock, and its expired token does not touch the next holder', async (context) => {
    const { expect } = context;
    const [a, b] = rig.rivals(context);
    const token = await (await a.acquire('k')).detach({ leaseMs: 300 });
    await using next = await b.acquire('k', { waitMs: 8000 });
    await expect(a.resume(token)).rejects.toBeInstanceOf(LockLostError);
    expect(await a.tryAcquire('k')).toBeNull();
    next.assertHeld();
  });

  testIf(rig.has('detach') && rig.has('shared'))('a reader is resumed as a reader', async (context) => {
    const [a, b, c] = rig.rivals(context);
    const lease = await a.acquire('k');
    await lease.downgrade();
    await using resumed = await b.resume(await lease.detach());
    context.expect(await c.withLock('k', () => c.tryAcquire('k'), { mode: 'read' })).toBeNull();
    await context.expect(b.acquire('k', { owner: resumed })).rejects.toThrow(/read lock/);
  });
}
