// needs: zookeeper
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { cpSync, mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { createLocks, LockLostError } from 'herdgate/lock';
import { type ZooKeeperStoreOptions, zookeeperStore } from 'herdgate/lock/zookeeper';
import zookeeper from 'node-zookeeper-client';
import { describe, type TestContext, test } from 'vitest';
import { startProxy } from '../support/proxy.js';
import { tempDir } from '../support/server.js';
import { startZooKeeper, startZooKeeperEnsemble } from '../support/zookeeper.js';
import { lockContract } from './contract.js';
import { failoverCase, node, restartCase, sessionCases } from './zookeeper-etcd-cases.js';

let server: Awaited<ReturnType<typeof startZooKeeper>>;

const isAcquire = (request: string) => request.includes('"token"');
const rig = lockContract('ZooKeeper', {
  opener: new URL('stores/zookeeper.ts', import.meta.url),
  async start() {
    server = await startZooKeeper();
    return { ports: [server.port], stop: server.stop };
  },
  shortLeaseMs: 3000,
  lacks: ['detach'],
  isAcquire,
  isRelease: (request) => request.includes('/locks/'),
});

/** A path of the test's own, locks under it, and a plain client to look at it. */
function site({ onTestFinished }: TestContext) {
  const path = `/${randomUUID()}/shop`;
  const root = `${path}/herdgate/v1`;
  const client = zookeeper.createClient(server.connectString);
  client.connect();
  onTestFinished(() => client.close());
  const call = (method: string, below: string) => promisify(client[method]).call(client, `${root}/${below}`);
  const open = (options: Partial<ZooKeeperStoreOptions> = {}, port = server.port) => {
    const store = zookeeperStore({ connectString: `127.0.0.1:${port}${path}`, ...options });
    const locks = createLocks({ store, waitMs: 30_000 });
    onTestFinished(() => locks.close());
    return locks;
  };
  const onlyClaim = async () => {
    const [lock] = await call('getChildren', 'locks');
    return `locks/${lock}/${await call('getChildren', `locks/${lock}`)}`;
  };
  return { path, open, call, onlyClaim };
}

describe.concurrent('ZooKeeper', () => {
  sessionCases(rig, () => server.port);

  test('a claim is stored as documented, and its holder notices when it is deleted', async (context) => {
    const { expect } = context;
    const { open, call, onlyClaim } = site(context);
    const lease = await open().acquire('a/b', { leaseMs: 5000 });
    const claim = await onlyClaim();
    expect(claim).toMatch(/^locks\/default:a_b\.VYM2Toprnz_1a5B37JS5QJ40KEg\/[\w-]+\.1\.0{10}$/);
    expect(JSON.parse(await call('getData', claim))).toMatchObject({ permits: 1, pid: process.pid });
    expect((await call('exists', claim)).czxid.readBigInt64BE()).toBe(lease.fence);
    const aborted = once(lease.signal, 'abort');
    await call('remove', claim);
    await aborted;
    expect(lease.signal.reason.message).toMatch(/no longer names this holder/);
  });

  test('a lost create reply in a queue leaves one node, which keeps its place', async (context) => {
    const [holder] = rig.rivals(context);
    const { locks, proxies } = await rig.proxied(context, { namespace: holder.namespace });
    const lease = await holder.acquire('k');
    // Having met the holder, it goes straight into the queue next time.
    context.expect(await locks.tryAcquire('k')).toBeNull();
    const lost = proxies[0].loseReplyTo(isAcquire);
    const waiting = locks.withLock('k', () => holder.inspect('k'));
    await lost;
    await rig.untilWaiters(holder, 'k', 1);
    await lease.release();
    context.expect(await waiting).toMatchObject({ holders: { length: 1 }, waiters: 0 });
  });

  test('no parent outlives its last claim, and fences grow when it is made again', async (context) => {
    const { open, call } = site(context);
    const rivals = [open(), open()];
    const keys = Array.from({ length: 40 }, (_, at) => `k${at}`);
    const round = () => Promise.all(rivals.flatMap((locks) => keys.map((key) => locks.withLock(key, (l) => l.fence))));
    const earlier = await round();
    context.expect(await call('getChildren', 'locks')).toEqual([]);
    const later = await round();
    context.expect(Math.min(...later.map(Number))).toBeGreaterThan(Math.max(...earlier.map(Number)));
  });

  test('a sweep removes expired records and the parents of crashed holders, and nothing else', async (context) => {
    const { expect } = context;
    const { open, call } = site(context);
    const proxy = await startProxy(server.port);
    context.onTestFinished(() => proxy.stop());
    await open({}, proxy.port).acquire('crashed', { leaseMs: 2000 });
    await proxy.stop();
    const locks = open({ sweepMs: 100 });
    const lease = await locks.acquire('held', { leaseMs: 10_000 });
    await locks.runOnce('brief', 1, () => {}, { retainMs: 1 });
    await locks.runOnce('kept', 1, () => {});

    await expect.poll(() => call('getChildren', 'locks')).toEqual([expect.stringContaining('held')]);
    await expect.poll(() => call('getChildren', 'jobs')).toEqual([expect.stringContaining('kept')]);
    await lease.release();
  });

  test('with auth, the nodes are closed to everyone else', async (context) => {
    const { open } = site(context);
    const job = await open({ auth: 'shop:one' }).runOnce('report', 1, () => 'sent', { waitMs: 30_000 });
    context.expect(job).toEqual({ ran: true, value: 'sent' });
    for (const stranger of [open(), open({ auth: 'shop:two' })]) {
      await context.expect(stranger.acquire('k')).rejects.toThrow(/denies access.*auth/);
    }
  });

  test('a connect string works as people type it, past a server that is down', async (context) => {
    const { open, path } = site(context);
    const down = await startProxy(server.port);
    down.onData = (_direction, _chunk, connection) => connection.cut();
    context.onTestFinished(() => down.stop());
    const typed = open({ connectString: ` 127.0.0.1:${down.port}, ${server.connectString},${path}/\n` });
    context.expect(await open().withLock('k', () => typed.tryAcquire('k'))).toBeNull();
  });

  test('bad options are refused at once', ({ expect }) => {
    for (const connectString of [undefined, '', '/shop', 'zk:port', 'zk:70000', 'zk://zk:2181', 'zk/..', ['zk']]) {
      expect(() => zookeeperStore({ connectString } as never)).toThrow(/connectString must be a list of servers/);
    }
    expect(() => zookeeperStore({ connectString: 'zk', auth: 'secret' })).toThrow(/^(?!.*secret).*user:password/);
    expect(() => zookeeperStore({ connectionString: 'zk' } as never)).toThrow(/Unknown option.*connectString/);
  });

  test('without its driver, the import of either store names the package', async ({ expect, onTestFinished }) => {
    const dir = tempDir('no-driver');
    onTestFinished(() => rmSync(dir, { recursive: true }));
    cpSync('src', join(dir, 'src'), { recursive: true });
    writeFileSync(join(dir, 'package.json'), '{ "type": "module" }');
    mkdirSync(join(dir, 'node_modules'));
    symlinkSync(resolve('node_modules/lru-cache'), join(dir, 'node_modules/lru-cache'));
    const load = (store: string) => node('--import', 'tsx', join(dir, `src/rebuild-lock/stores/${store}/index.ts`));
    await expect(load('zookeeper')).rejects.toThrow("Cannot find package 'node-zookeeper-client'");
    await expect(load('etcd')).rejects.toThrow("Cannot find package 'etcd3'");
  });
});

describe.concurrent('ZooKeeper servers that fail', () => {
  restartCase(rig, startZooKeeper);
  failoverCase(rig, startZooKeeperEnsemble);

  test('a holder counts on the timeout that the server granted, not the one it asked for', async (context) => {
    const strict = await startZooKeeper({ config: ['maxSessionTimeout=3000'] });
    const proxy = await startProxy(strict.port);
    context.onTestFinished(async () => void (await Promise.all([proxy.stop(), strict.stop()])));
    const holder = await rig.open(context, { leaseMs: 60_000 }, [proxy.port]);
    const successor = await rig.open(context, {}, [strict.port]);
    const lease = await holder.acquire('k');
    proxy.blackHole();
    context.expect(await successor.withLock('k', () => lease.signal.reason)).toBeInstanceOf(LockLostError);
    proxy.heal();
  });
});
