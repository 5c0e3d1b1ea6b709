// needs: redis
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks, StoreUnavailableError } from 'herdgate/lock';
import { redlockStore } from 'herdgate/lock/redis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { type RedisServer, startRedis } from '../support/redis.js';
import { until } from '../support/server.js';
import { lockContract } from './contract.js';

let nodes: RedisServer[];

const rig = lockContract('Redlock', {
  opener: new URL('stores/redlock.ts', import.meta.url),
  async start() {
    nodes = await Promise.all([1, 2, 3, 4, 5].map(() => startRedis()));
    return { ports: nodes.map(({ port }) => port), stop: () => Promise.all(nodes.map((node) => node.stop())) };
  },
  lacks: ['shared', 'fences', 'order'],
  isAcquire: (request) => request.includes('\nknock|'),
  isRelease: (request) => request.includes('\nrelease|'),
});

describe('Redlock on five nodes', () => {
  function locksOn(timeoutMs: number) {
    const urls = nodes.map(({ url }) => url);
    const locks = createLocks({ store: redlockStore(urls, { timeoutMs }), logger: false });
    onTestFinished(() => locks.close());
    return locks;
  }

  test('does not wait for two frozen nodes, and cleans them up when they thaw', async () => {
    // Waiting for a frozen node would take longer than the test may.
    const [a, b] = [locksOn(120_000), locksOn(120_000)];
    for (const locks of [a, b]) await locks.withLock('warm-up', () => {});
    const frozen = nodes.slice(0, 2);
    const thaw = () => frozen.map((node) => node.thaw());
    onTestFinished(() => void thaw());
    for (const node of frozen) node.freeze();

    const lease = await a.acquire('frozen', { leaseMs: 1500 });
    expect(await b.tryAcquire('frozen')).toBeNull();
    await until(() => a.stats().renewals > 0);
    await lease.release();
    expect(await b.runOnce('frozen', 1, () => 'ran')).toEqual({ ran: true, value: 'ran' });
    thaw();
    for (const node of nodes) await expect.poll(() => node.call('keys', 'herdgate:lock:*frozen*')).toEqual([]);
    expect(await a.runOnce('frozen', 1, () => 'again')).toEqual({ ran: false, reason: 'done' });
  });

  test('refuses with three frozen nodes', async () => {
    const locks = locksOn(300);
    await locks.withLock('warm-up', () => {});
    for (const node of nodes.slice(2)) node.freeze();
    const outcome = await locks.tryAcquire('minority').catch((error) => error);
    for (const node of nodes) node.thaw();
    expect(outcome).toBeInstanceOf(StoreUnavailableError);
    expect(await locks.withLock('minority', () => 'in')).toBe('in');
  });

  test('lets another process in while one always has a next caller', async (context) => {
    const [greedy, other] = rig.rivals(context);
    let served = false;
    const loop = async () => {
      while (!served) await greedy.withLock('k', () => sleep(1));
    };
    const loops = [loop(), loop(), loop()];
    await until(() => greedy.stats().acquired > 3);
    await other
      .withLock('k', () => {}, { waitMs: 5000 })
      .finally(() => {
        served = true;
      });
    await Promise.all(loops);
    expect(other.stats().acquired).toBe(1);
  });

  test('has no fence, and refuses a node that is given twice', async (context) => {
    const [a] = rig.rivals(context);
    await expect(a.withLock('k', ({ fence }) => fence)).rejects.toThrow(/Redlock store gives no fences/);
    expect(() => redlockStore([nodes[0].url, nodes[1].url, nodes[0].url])).toThrow(/given twice/);
    expect(() => redlockStore(nodes[0].url)).toThrow(/must be an array/);
  });

  test('keeps a lock through a rolling restart that is quicker than a renewal', async () => {
    const [holder, other] = [locksOn(1000), locksOn(1000)];
    const lease = await holder.acquire('rolling', { leaseMs: 3_600_000 });
    const hasKey = (node: RedisServer) => until(async () => (await node.call('keys', '*:rolling')).length === 1);
    for (const node of nodes) await hasKey(node);
    for (const node of nodes) {
      await node.kill();
      await node.start();
      await hasKey(node);
    }
    lease.assertHeld();
    expect(await other.tryAcquire('rolling')).toBeNull();
    await lease.release();
    for (const node of nodes) await expect.poll(() => node.call('keys', '*:rolling')).toEqual([]);
  });

  test('does not put back a lock that most nodes have lost', async () => {
    const lease = await locksOn(1000).acquire('gone', { leaseMs: 3000 });
    for (const node of nodes) await until(async () => (await node.call('keys', '*:gone')).length === 1);
    await Promise.all(nodes.slice(2).map((node) => node.call('flushall')));
    await expect.poll(() => lease.signal.reason?.message).toMatch(/no longer names this holder/);
  });

  test('works with two nodes down, and refuses with three', async () => {
    const [a, b] = [locksOn(500), locksOn(500)];
    for (const locks of [a, b]) await locks.withLock('warm-up', () => {});
    await Promise.all([nodes[0].kill(), nodes[1].kill()]);
    expect(await a.withLock('down', () => b.tryAcquire('down'))).toBeNull();
    expect(await b.withLock('down', () => 'in')).toBe('in');
    await nodes[2].kill();
    await expect(a.tryAcquire('down')).rejects.toThrow(/3 of 5 Redlock nodes failed/);
    for (const node of nodes.slice(3)) await expect.poll(() => node.call('keys', '*:down')).toEqual([]);
  });
});
