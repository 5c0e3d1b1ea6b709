// needs: etcd

import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { Etcd3 } from 'etcd3';
import { createLocks, LockLostError } from 'herdgate/lock';
import { etcdStore } from 'herdgate/lock/etcd';
import { describe, type TestContext, test } from 'vitest';
import { startEtcd, startEtcdCluster } from '../support/etcd.js';
import { startProxy } from '../support/proxy.js';
import { tempDir } from '../support/server.js';
import { lockContract } from './contract.js';
import { failoverCase, restartCase, sessionCases } from './zookeeper-etcd-cases.js';

let server: Awaited<ReturnType<typeof startEtcd>>;

const touchesLock = (request: string) => request.includes('/locks/');
const rig = lockContract('etcd', {
  opener: new URL('stores/etcd.ts', import.meta.url),
  async start() {
    server = await startEtcd();
    return { ports: [server.port], stop: server.stop };
  },
  shortLeaseMs: 3000,
  everyMs: 4000,
  lacks: ['detach'],
  isAcquire: touchesLock,
  isRelease: touchesLock,
});

/** A key prefix of the test's own, locks under it, and a plain client to look at it. */
function site({ onTestFinished }: TestContext) {
  const prefix = `${randomUUID()}/é/`;
  const connect = (port: number) => {
    const client = new Etcd3({ hosts: `127.0.0.1:${port}` });
    onTestFinished(() => client.close());
    return client.namespace(prefix);
  };
  const open = (port = server.port) => {
    const locks = createLocks({ store: etcdStore(connect(port)), waitMs: 30_000 });
    onTestFinished(() => locks.close());
    return locks;
  };
  const client = connect(server.port);
  const stored = async (below = 'locks') => (await client.getAll().prefix(`herdgate/v1/${below}/`).exec()).kvs;
  return { client, open, stored };
}

describe.concurrent('etcd', () => {
  sessionCases(rig, () => server.port);
  restartCase(rig, startEtcd);
  failoverCase(rig, startEtcdCluster);

  test('a claim is stored as documented, under a key that the next claim uses again', async (context) => {
    const { expect } = context;
    const { open, stored } = site(context);
    const locks = open();
    const look = () => locks.withLock('a/b', async ({ fence }) => ({ fence, ...(await stored())[0] }));
    const [first, second] = [await look(), await look()];
    expect(first.key.toString()).toMatch(`herdgate/v1/locks/default:a_b.VYM2Toprnz_1a5B37JS5QJ40KEg/${first.lease}.0`);
    expect(JSON.parse(first.value.toString())).toMatchObject({ permits: 1, pid: process.pid });
    expect(BigInt(first.create_revision)).toBe(first.fence);
    expect(second.key).toEqual(first.key);
    expect(await stored()).toEqual([]);
  });

  test('a write that lands after its release is removed, by the next claim or by the heartbeat', async (context) => {
    const { client, open, stored } = site(context);
    const locks = open();
    const kept = await locks.acquire('kept', { leaseMs: 8000 });
    const late = await locks.withLock('a', async () => (await stored())[0], { leaseMs: 8000 });
    const land = () => client.put(late.key).value(late.value).lease(late.lease).exec();
    await land();
    await locks.withLock('a', () => {}, { leaseMs: 8000, waitMs: 0 });
    await land();
    await open().withLock('a', () => {});
    context.expect((await stored()).map(({ lease }) => lease)).toEqual([late.lease]);
    await kept.release();
  });

  test('a revoked lease ends its holders, and the next call gets a new one', async (context) => {
    const { client, open, stored } = site(context);
    const locks = open();
    const lease = await locks.acquire('k');
    const aborted = once(lease.signal, 'abort');
    await client.leaseClient.leaseRevoke({ ID: (await stored())[0].lease });
    context.expect(await locks.withLock('other', () => 'in', { waitMs: 0 })).toBe('in');
    await aborted;
    context.expect(lease.signal.reason).toBeInstanceOf(LockLostError);
  });

  test('a waiter enters although the release was compacted away before its watch began', async (context) => {
    const { client, open } = site(context);
    const proxy = await startProxy(server.port);
    context.onTestFinished(() => proxy.stop());
    const [holder, waiter] = [open(), open(proxy.port)];
    const lease = await holder.acquire('k');
    let isQueued = false;
    const watching = new Promise<void>((resolve) => {
      proxy.onData = (direction, chunk) => {
        if (direction === 'reply') isQueued ||= touchesLock(chunk.toString('latin1'));
        else if (isQueued) resolve(proxy.blackHole());
      };
    });
    // With this lease it would not ask again by itself before the wait ends.
    const waiting = waiter.withLock('k', ({ fence }) => fence, { leaseMs: 300_000 });
    await watching;
    proxy.onData = undefined;
    await lease.release();
    const { header } = await client.put('later').value('write');
    await client.kv.compact({ revision: header.revision, physical: true });
    proxy.heal();
    context.expect(await waiting).toBeGreaterThan(lease.fence);
  });

  test('a lease shorter than etcd grants is renewed like any other', async (context) => {
    // etcd grants no less than 1.5 election timeouts. One second would not outlast a stall of a busy machine.
    const patient = await startEtcd({ flags: { 'election-timeout': '4000' } });
    context.onTestFinished(patient.stop);
    const locks = site(context).open(patient.port);
    const lease = await locks.acquire('k', { leaseMs: 100 });
    await context.expect.poll(() => locks.stats().renewals).toBeGreaterThan(0);
    await lease.release();
  });

  test('a job record has a lease of its own, and the one before it is revoked', async (context) => {
    const { client, open, stored } = site(context);
    const leaseOfRecord = async () => (await stored('jobs'))[0].lease;
    const ttl = async (ID: string) => Number((await client.leaseClient.leaseTimeToLive({ ID })).grantedTTL);
    const run = await open().runOnce('report', 1, leaseOfRecord, { retainMs: 99_500, waitMs: 30_000 });
    context.expect([await ttl(run.value), await ttl(await leaseOfRecord())]).toEqual([0, 100]);
  });

  test('with access control, the prefix is all that a user needs, and a voided JWT is replaced', async ({
    expect,
    onTestFinished,
  }) => {
    const dir = tempDir('jwt');
    onTestFinished(() => rmSync(dir, { recursive: true }));
    const { publicKey, privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
    writeFileSync(`${dir}/public`, publicKey.export({ type: 'spki', format: 'pem' }));
    writeFileSync(`${dir}/private`, privateKey.export({ type: 'pkcs1', format: 'pem' }));
    const jwt = `jwt,pub-key=${dir}/public,priv-key=${dir}/private,sign-method=RS256`;
    const guarded = await startEtcd({ flags: { 'auth-token': jwt, 'bcrypt-cost': '4' } });
    onTestFinished(() => guarded.stop());
    const admin = new Etcd3({ hosts: guarded.url });
    await admin.role('root').create();
    await (await admin.user('root').create('root')).addRole('root');
    await (await admin.role('shop').create()).grant({
      permission: 'Readwrite',
      range: admin.range({ prefix: 'herdgate/' }),
    });
    await (await admin.user('shop').create('right')).addRole('shop');
    await admin.auth.authEnable();
    admin.close();
    const open = (password: string, prefix = '') => {
      const client = new Etcd3({ hosts: guarded.url, auth: { username: 'shop', password } });
      const locks = createLocks({ store: etcdStore(client.namespace(prefix)), waitMs: 30_000 });
      onTestFinished(() => locks.close());
      return locks;
    };

    const locks = open('right');
    const lease = await locks.acquire('k', { leaseMs: 10_000 });
    await expect.poll(() => locks.stats().renewals).toBeGreaterThan(0);
    const root = new Etcd3({ hosts: guarded.url, auth: { username: 'root', password: 'root' } });
    await root.user('newcomer').create('any');
    root.close();
    expect(await locks.withLock('other', () => 'in', { leaseMs: 10_000, waitMs: 0 })).toBe('in');
    expect(await locks.list()).toMatchObject([{ key: 'k' }]);
    await lease.release();
    expect(await locks.runOnce('report', 1, () => 'sent')).toEqual({ ran: true, value: 'sent' });
    await expect(open('wrong').acquire('k')).rejects.toThrow(/refused.*authentication failed/);
    await expect(open('right', 'other/').acquire('k')).rejects.toThrow(/refused.*permission denied/);
  });

  test('an everyMs that its leases cannot time is refused', async (context) => {
    const call = site(context)
      .open()
      .runOnce('report', { everyMs: 1000 }, () => {});
    await context.expect(call).rejects.toThrow(/needs an everyMs of 3000 or more/);
  });

  test('anything but a client is refused, and the error names the package', ({ expect }) => {
    for (const wrong of [undefined, 'localhost:2379', { hosts: 'localhost:2379' }]) {
      expect(() => etcdStore(wrong as never)).toThrow(/npm install etcd3/);
    }
  });
});
