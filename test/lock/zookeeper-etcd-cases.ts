// What both stores must show beyond the contract: their claims live in sessions, on servers that fail over.
import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { type Claim, createLocks, LockLostError, StoreUnavailableError } from 'herdgate/lock';
import { type TestContext, test } from 'vitest';
import { startProxy } from '../support/proxy.js';
import { until } from '../support/server.js';
import type { Rig } from './contract-rig.js';

interface Server {
  port: number;
  start(): Promise<void>;
  kill(): Promise<void>;
  freeze(): void;
  thaw(): void;
}

interface Cluster {
  nodes: Server[];
  leader(): Promise<Server>;
}

export const node = (...args: string[]) => promisify(execFile)(process.execPath, args, { timeout: 40_000 });

/** For calling a store with nothing above it that would repeat a failed call. */
const bareClaim = (key: string, leaseMs: number): Claim => ({
  ...{ key, leaseMs, token: randomUUID(), permits: 1, waits: true, host: 'test', pid: 1, askedAt: 0 },
  ...{ wake() {}, handOver() {}, lose() {} },
});

export function sessionCases(rig: Rig, port: () => number) {
  test('a release that failed leaves no node in a session that lives on', async (context) => {
    const { expect } = context;
    const [other] = rig.rivals(context);
    const proxy = await startProxy(port());
    const { store, close } = await (await import(rig.spec.opener.href)).open({ ports: [proxy.port] });
    const locks = createLocks({ store, namespace: other.namespace, leaseMs: 20_000 });
    context.onTestFinished(async () => {
      await locks.close();
      close?.();
      await proxy.stop();
    });
    const kept = await locks.acquire('kept');
    const claim = bareClaim(`${other.namespace}:k`, 20_000);
    await store.acquire(claim);
    proxy.onData = (_direction, _chunk, connection) => connection.cut();
    await expect(store.release(claim)).rejects.toBeInstanceOf(StoreUnavailableError);
    expect((await other.inspect('k')).holders).toHaveLength(1);
    proxy.onData = undefined;

    await other.withLock('k', () => {});
    expect((await other.inspect('kept')).holders).toHaveLength(1);
    await kept.release();
  });

  test('a waiter whose session has expired queues again in a new one', async (context) => {
    const [holder] = rig.rivals(context);
    const { locks, proxies } = await rig.proxied(context, { namespace: holder.namespace, leaseMs: rig.shortLeaseMs });
    const lease = await holder.acquire('k');
    const waiting = locks.withLock('k', ({ fence }) => fence);
    await rig.untilWaiters(holder, 'k', 1);
    proxies[0].blackHole();
    await rig.untilWaiters(holder, 'k', 0);
    proxies[0].heal();
    await rig.untilWaiters(holder, 'k', 1);
    await lease.release();
    context.expect(await waiting).toBeGreaterThan(lease.fence);
  });

  test('a holder whose server falls silent moves to another, and stays there', async (context) => {
    const proxies = [await startProxy(port()), await startProxy(port())];
    context.onTestFinished(async () => void (await Promise.all(proxies.map((proxy) => proxy.stop()))));
    const ports = proxies.map((proxy) => proxy.port);
    const locks = await rig.open(context, { namespace: randomUUID(), leaseMs: 15_000 }, ports);
    const lease = await locks.acquire('k');
    const silent = proxies.find(({ connections }) => connections.size > 0);
    silent.blackHole();
    await locks.withLock('other', () => {});
    let asked = 0;
    silent.onData = (_direction, chunk) => {
      if (chunk.includes('later')) asked++;
    };
    for (let count = 0; count < 10; count++) await locks.withLock('later', () => {});
    context.expect(asked).toBe(0);
    lease.assertHeld();
    await lease.release();
  });

  test('a release wakes only the next', async (context) => {
    const [holder] = rig.rivals(context);
    const lease = await holder.acquire('k');
    const asks = [0, 0, 0];
    const { store, close } = await (await import(rig.spec.opener.href)).open({ ports: [port()] });
    context.onTestFinished(() => store.close().then(close));
    const claims = asks.map((_, at) => ({ ...bareClaim(`${holder.namespace}:k`, 30_000), wake: () => asks[at]++ }));
    for (const claim of claims) await store.acquire(claim);
    await lease.release();
    await until(() => asks[0] > 0);
    context.expect(await store.acquire(claims[0])).toMatchObject({ granted: true });
    context.expect(asks.slice(1)).toEqual([0, 0]);
  });

  test('a burst of more locks than one session takes is held and freed', async (context) => {
    const [other] = rig.rivals(context);
    const locks = await rig.open(context, { namespace: other.namespace });
    const leases = await Promise.all(Array.from({ length: 2100 }, (_, at) => locks.acquire(`k${at}`)));
    context.expect(await Promise.all([other.tryAcquire('k0'), other.tryAcquire('k2099')])).toEqual([null, null]);
    await Promise.all(leases.map((lease) => lease.release()));
  });

  test('a process ends by itself after its last lock, and not before', async ({ expect }) => {
    const script = `
      import { createLocks } from 'herdgate/lock';
      import { open } from ${JSON.stringify(rig.spec.opener.href)};
      const locks = createLocks({ store: open({ ports: [${port()}] }).store, waitMs: 30_000 });
      await locks.withLock('exit', () => {});
      console.log((await locks.inspect('exit')).holders.length);`;
    expect((await node('--import', 'tsx', '--input-type=module', '-e', script)).stdout).toBe('0\n');
  });
}

/** One holder that must ride out `disturb`, and a waiter behind it. */
async function holdThrough(rig: Rig, context: TestContext, ports: number[], disturb: () => Promise<unknown>) {
  const { expect } = context;
  const options = { namespace: randomUUID(), leaseMs: 60_000 };
  const [holder, waiter] = await Promise.all([rig.open(context, options, ports), rig.open(context, options, ports)]);
  const lease = await holder.acquire('k');
  let released = false;
  const waiting = waiter.withLock('k', ({ fence }) => ({ fence, released }), { waitMs: 50_000 });
  await rig.untilWaiters(holder, 'k', 1);
  await disturb();

  expect(await holder.withLock('fresh', ({ fence }) => fence)).toBeGreaterThan(lease.fence);
  expect(await until(() => holder.inspect('k'))).toMatchObject({ holders: { length: 1 }, waiters: 1 });
  lease.assertHeld();
  released = true;
  await lease.release();
  const next = await waiting;
  expect(next.released).toBe(true);
  expect(next.fence).toBeGreaterThan(lease.fence);
}

export function restartCase(rig: Rig, start: () => Promise<Server & { stop(): unknown }>) {
  test('in a restart a long lease stands, and a short one aborts before anyone else enters', async (context) => {
    const { expect } = context;
    const server = await start();
    context.onTestFinished(async () => void (await server.stop()));
    const options = { namespace: randomUUID(), leaseMs: rig.shortLeaseMs };
    const holder = await rig.open(context, options, [server.port]);
    const successor = await rig.open(context, options, [server.port]);
    await holdThrough(rig, context, [server.port], async () => {
      const lease = await holder.acquire('k');
      const aborted = once(lease.signal, 'abort');
      const next = successor.withLock('k', ({ fence }) => [lease.signal.aborted, fence > lease.fence]);
      await rig.untilWaiters(holder, 'k', 1);
      await server.kill();
      await aborted;
      expect(lease.signal.reason).toBeInstanceOf(LockLostError);
      await expect(holder.tryAcquire('free')).rejects.toBeInstanceOf(StoreUnavailableError);
      await server.start();
      expect(await next).toEqual([true, true]);
      expect(await holder.withLock('k', () => 'recovered')).toBe('recovered');
    });
  });
}

export function failoverCase(rig: Rig, start: () => Promise<Cluster & { stop(): unknown }>) {
  test('of three servers, a minority extends no lease, and a lost leader loses no lock', async (context) => {
    const cluster = await start();
    context.onTestFinished(async () => void (await cluster.stop()));
    const leader = await cluster.leader();
    const follower = cluster.nodes.find((server) => server !== leader);
    const majority = cluster.nodes.filter((server) => server !== follower);

    const locks = await rig.open(context, { leaseMs: rig.shortLeaseMs }, [follower.port]);
    const lease = await locks.acquire('k');
    for (const server of majority) server.freeze();
    // A majority that ran on could give the lock away a little after this.
    await sleep(rig.shortLeaseMs * 0.8);
    context.expect(() => lease.assertHeld()).toThrow(LockLostError);
    for (const server of majority) server.thaw();

    const ports = cluster.nodes.map(({ port }) => port);
    await holdThrough(rig, context, ports, async () => (await cluster.leader()).kill());
  });
}
