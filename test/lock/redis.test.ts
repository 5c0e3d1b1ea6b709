// needs: redis
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks, StoreUnavailableError } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import { Redis as Redis5 } from 'ioredis5';
import { describe, expect, onTestFinished, test } from 'vitest';
import { type RedisServer, startRedis } from '../support/redis.js';
import { until } from '../support/server.js';
import { lockContract } from './contract.js';

let server: RedisServer;

const rig = lockContract('Redis', {
  opener: new URL('stores/redis.ts', import.meta.url),
  async start() {
    server = await startRedis();
    return { ports: [server.port], stop: server.stop };
  },
  isAcquire: (request) => request.includes('\nwait|'),
  isRelease: (request) => request.includes('\nrelease|'),
});

function locksOn(client: Parameters<typeof redisStore>[0], options = {}, storeOptions = {}) {
  const locks = createLocks({ store: redisStore(client, storeOptions), logger: false, ...options });
  onTestFinished(() => locks.close());
  return locks;
}

const callsOf = async (command: string) =>
  Number(
    new RegExp(`cmdstat_${command}:calls=(\\d+)`).exec(String(await server.call('info', 'commandstats')))?.[1] ?? 0,
  );
/** The lock script reads the time once. The subscribers' heartbeats do not. */
const scriptCalls = () => callsOf('time');

describe('waiting on Redis', () => {
  test('costs no commands while it lasts, and a fixed number per acquisition', async (context) => {
    const [holder, ...others] = rig.rivals(context);
    const lease = await holder.acquire('k');
    const calls = others.flatMap((locks) => Array.from({ length: 100 }, () => locks.withLock('k', () => {})));
    await rig.untilWaiters(holder, 'k', 2);
    // Until both have subscribed, they may still ask.
    await until(async () => {
      const before = await scriptCalls();
      await sleep(500);
      return (await scriptCalls()) === before;
    }, 8000);
    const before = await scriptCalls();
    await lease.release();
    await Promise.all(calls);
    expect((await scriptCalls()) - before).toBeLessThanOrEqual(2 * calls.length);
  });

  test('works without the right to use pub/sub', async () => {
    await server.call('acl', 'setuser', 'mute', 'on', 'nopass', '~herdgate:*', '+@all', 'resetchannels');
    const [a, b] = [1, 2].map(() => locksOn(server.client({ username: 'mute', password: 'any' })));
    const lease = await a.acquire('mute');
    const waiting = b.withLock('mute', () => 'in', { waitMs: 5000 });
    await rig.untilWaiters(a, 'mute', 1);
    await lease.release();
    expect(await waiting).toBe('in');
  });

  test('survives a hand-over that is lost with its connection', async (context) => {
    const [holder] = rig.rivals(context);
    const { locks, proxies } = await rig.proxied(context, { namespace: holder.namespace });
    const [proxy] = proxies;
    const lease = await holder.acquire('k');
    const waiting = locks.withLock('k', () => 'in', { waitMs: 8000 });
    await new Promise<void>((live) => {
      proxy.onData = (direction, chunk) => direction === 'reply' && /message.*beat/s.test(String(chunk)) && live();
    });
    await rig.untilWaiters(holder, 'k', 1);
    proxy.onData = (direction, chunk, connection) => {
      if (direction === 'reply' && /\n\S+ \d{16} \d+\r/.test(String(chunk))) connection.cut();
    };
    await lease.release();
    expect(await waiting).toBe('in');
  });

  test('skips waiters that left, wherever they stood', async (context) => {
    const [holder] = rig.rivals(context);
    const lease = await holder.acquire('k');
    const order: number[] = [];
    const waits = [];
    for (let place = 0; place < 6; place++) {
      const [locks] = rig.rivals(context, { namespace: holder.namespace });
      const controller = new AbortController();
      const done = locks.withLock('k', () => order.push(place), { signal: controller.signal }).catch(() => {});
      waits.push({ controller, done });
      await rig.untilWaiters(holder, 'k', place + 1);
    }
    for (const place of [2, 0, 5]) waits[place].controller.abort();
    await rig.untilWaiters(holder, 'k', 3);
    await lease.release();
    await Promise.all(waits.map(({ done }) => done));
    expect(order).toEqual([1, 3, 4]);
  });
});

describe('the Redis store', () => {
  test('takes thousands of readers on one key, and leaves no key behind', async (context) => {
    const [a, b] = rig.rivals(context);
    const leases = await Promise.all(Array.from({ length: 3000 }, () => a.acquire('k', { mode: 'read' })));
    expect((await b.inspect('k')).holders).toHaveLength(3000);
    expect(await server.call('pttl', (await server.call('keys', `*${a.namespace}*`))[0])).toBeGreaterThan(0);
    await Promise.all(leases.map((lease) => lease.release()));
    expect(await server.call('keys', `*${a.namespace}*`)).toEqual([]);
  });

  test('keeps fences growing when the clock is behind the last one', async (context) => {
    const [a] = rig.rivals(context);
    const ahead = BigInt(Date.now() + 3_600_000) * 1000n;
    await server.call('set', 'herdgate:fence', String(ahead));
    expect(await a.withLock('k', ({ fence }) => fence)).toBe(ahead + 1n);
    expect(await a.withLock('k', ({ fence }) => fence)).toBe(ahead + 2n);
  });

  test('reads what format 1 stored', async () => {
    await server.call(
      'set',
      'herdgate:lock:{0}:default:old',
      '1 token 1 5 1700000000000000 1700000000000 box 42 web-1',
    );
    await server.call('set', 'herdgate:job:{8}:default:old@1', '{"version":1,"attempts":1,"done":true}');
    const locks = locksOn(server.url);
    const holder = { host: 'web-1', pid: 42, since: new Date(1_700_000_000_000), permits: 1 };
    expect(await locks.inspect('old')).toEqual({ holders: [holder], waiters: 0 });
    expect(await locks.runOnce('old', 1, () => {})).toEqual({ ran: false, reason: 'done' });
  });

  test('shares locks between ioredis 5 and 6, whatever their reply options', async () => {
    const old = new Redis5({ host: '127.0.0.1', port: server.port, stringNumbers: true, enableAutoPipelining: true });
    const [a, b] = [locksOn(server.client()), locksOn(old)];
    const lease = await a.acquire('versions');
    const waiting = b.withLock('versions', ({ fence }) => fence);
    await rig.untilWaiters(a, 'versions', 1);
    await lease.release();
    expect(await waiting).toBeGreaterThan(lease.fence);
    old.disconnect();
  });

  test('reports a lock that Redis forgot at the next renewal', async () => {
    const locks = locksOn(server.client({ db: 3 }), { leaseMs: 1500 });
    const lease = await locks.acquire('k');
    const aborted = once(lease.signal, 'abort');
    await server.client({ db: 3 }).flushdb();
    await aborted;
    expect(lease.signal.reason.message).toMatch(/no longer names this holder/);
  });

  test.for([0, 100])('tells a holder of %d ms at once that its lock was forced', async (heldMs, context) => {
    const [holder, operator] = rig.rivals(context, { leaseMs: 3_600_000 });
    for (const mode of ['write', 'read', 'read'] as const) {
      const leases = await Promise.all([
        holder.acquire('a', { mode }),
        holder.acquire(mode === 'read' ? 'a' : 'b', { mode }),
      ]);
      const aborted = Promise.all(leases.map(({ signal }) => once(signal, 'abort')));
      await sleep(heldMs);
      await Promise.all([operator.forceRelease('a'), operator.forceRelease('b')]);
      await aborted;
    }
    expect(holder.stats().lost).toBe(6);
  });

  test('spares the successor when the command of a forceRelease is sent twice', async (context) => {
    const [holder, successor] = rig.rivals(context);
    const { locks: operator, proxies } = await rig.proxied(context, { namespace: holder.namespace });
    await using _stuck = await holder.acquire('k');
    const waiting = successor.acquire('k');
    await rig.untilWaiters(holder, 'k', 1);
    const lost = proxies[0].loseReplyTo((request) => request.includes('\nevict|'));
    await Promise.all([operator.forceRelease('k').catch(() => {}), lost]);
    await using next = await waiting;
    expect((await operator.inspect('k')).holders).toHaveLength(1);
    next.assertHeld();
  });

  test('lists among many other keys in short steps', async () => {
    const client = server.client({ db: 4 });
    await client.eval("for n = 1, 20000 do redis.call('SET', n, n) end", 0);
    const locks = locksOn(client);
    await locks.acquire(['a', 'b']);
    const scans = () => callsOf('scan');
    const before = await scans();
    expect(await locks.list()).toMatchObject([{ key: 'a' }, { key: 'b' }]);
    expect((await scans()) - before).toBeGreaterThan(10);
  });

  test.for([[], ['user default on nopass ~* +@all resetchannels']])(
    'tells a holder as soon as Redis is back empty (%#)',
    async (config) => {
      const own = await startRedis(config);
      onTestFinished(own.stop);
      const lease = await locksOn(own.url, { leaseMs: 3_600_000 }).acquire('k');
      const aborted = once(lease.signal, 'abort');
      await sleep(100);
      await own.kill();
      await own.start();
      await aborted;
      expect(lease.signal.reason.message).toMatch(/no longer names this holder/);
    },
  );

  test('renews, hands on, releases and records on a full Redis, and refuses only new locks', async () => {
    const own = await startRedis(['maxmemory-policy noeviction']);
    onTestFinished(own.stop);
    const [a, b] = [locksOn(own.url, { leaseMs: 1500 }), locksOn(own.url, { leaseMs: 1500 })];
    const [queued, lone] = [await a.acquire('queued'), await a.acquire('lone')];
    const waiting = b.withLock('queued', () => 'in', { waitMs: 20_000 });
    await rig.untilWaiters(a, 'queued', 1);
    await a.runOnce('job', 1, () => own.call('config', 'set', 'maxmemory', 1));

    const { renewals } = a.stats();
    await until(() => a.stats().renewals + a.stats().lost * 100 >= renewals + 8);
    // These two share a batch, with the acquire first.
    const [refusal] = await Promise.all([a.tryAcquire('new').catch((error) => error), lone.release()]);
    expect(refusal).toMatchObject({ code: 'STORE_UNAVAILABLE', message: expect.stringContaining('OOM') });
    await queued.release();
    expect(await waiting).toBe('in');
    expect(a.stats()).toMatchObject({ lost: 0, failedRenewals: 0, failedReleases: 0 });
    expect(await own.call('keys', 'herdgate:lock:*')).toEqual([]);
    await own.call('config', 'set', 'maxmemory', 0);
    expect(await b.runOnce('job', 1, () => {})).toEqual({ ran: false, reason: 'done' });
  });

  test('fails closed while Redis is down, reports a failed release, and recovers', async () => {
    const own = await startRedis();
    onTestFinished(own.stop);
    const locks = locksOn(own.url, {}, { timeoutMs: 300 });
    const failed = [];
    locks.on('releaseFailed', (event) => failed.push(event));
    expect(await locks.withLock('k', () => own.kill().then(() => 'result'))).toBe('result');
    expect(failed).toMatchObject([{ key: 'k', error: expect.any(StoreUnavailableError) }]);
    await expect(locks.tryAcquire('k')).rejects.toBeInstanceOf(StoreUnavailableError);
    await expect(locks.acquire('k', { waitMs: 100 })).rejects.toBeInstanceOf(StoreUnavailableError);
    const waiting = locks.withLock('k', () => 'in', { waitMs: 20_000 });
    await own.start();
    expect(await waiting).toBe('in');
  });

  test('refuses what is no client, and unknown options', () => {
    expect(() => redisStore({ host: 'localhost' })).toThrow(/must be an ioredis client/);
    expect(() => redisStore(server.url, { timeout: 5 })).toThrow(/Did you mean timeoutMs/);
  });
});
