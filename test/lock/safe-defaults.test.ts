// needs: redis
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { inspect, promisify } from 'node:util';
import { createLocks, Locked, RunOnce } from 'herdgate/lock';
import { etcdStore } from 'herdgate/lock/etcd';
import { redisStore, redlockStore } from 'herdgate/lock/redis';
import { zookeeperStore } from 'herdgate/lock/zookeeper';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { startRedis } from '../support/redis.js';

const nothing = () => {};

function logged(options = {}) {
  const lines: string[] = [];
  const locks = createLocks({ logger: { warn: (line) => lines.push(line) }, ...options });
  onTestFinished(() => locks.close());
  return { locks, lines };
}

describe('without a store', () => {
  test('a cluster worker and a worker thread have to ask for memory', async () => {
    mkdirSync('.tmp', { recursive: true });
    const dir = mkdtempSync('.tmp/workers-');
    onTestFinished(() => rmSync(dir, { recursive: true }));
    const script = `
      const cluster = require('node:cluster');
      const { isMainThread, Worker } = require('node:worker_threads');
      require('tsx/cjs');
      const { createLocks, memoryStore } = require('herdgate/lock');
      const { standbyStore } = require('../../src/rebuild-lock/stores/memory/unasked.ts');
      const attempt = async (options) => createLocks(options).withLock('k', () => 'in');
      const attempts = [undefined, { store: standbyStore() }, { store: memoryStore() }].map(attempt);
      Promise.allSettled(attempts).then((results) => {
        console.log(results.map(({ value, reason }) => value ?? /outside this (.+?)\\./.exec(reason.message)[1]).join());
        if (cluster.isWorker) cluster.worker.disconnect();
        else if (isMainThread) cluster.fork().on('exit', () => new Worker(__filename));
      });`;
    writeFileSync(`${dir}/app.cjs`, script);
    const env = { ...process.env, NODE_ENV: '' };
    const { stdout } = await promisify(execFile)(process.execPath, [`${dir}/app.cjs`], { env });
    expect(stdout).toBe('in,in,in\ncluster worker,cluster worker,in\nworker thread,worker thread,in\n');
  });

  test("PM2's second instance is refused, and a host that scales gets a warning", () => {
    onTestFinished(() => void vi.unstubAllEnvs());
    vi.stubEnv('AWS_LAMBDA_FUNCTION_NAME', 'shop');
    expect(logged().lines).toEqual([]);
    vi.stubEnv('NODE_ENV', 'production');
    expect(logged().lines).toEqual([expect.stringContaining('exclude nobody in other processes')]);
    vi.stubEnv('NODE_APP_INSTANCE', '1');
    expect(() => createLocks()).toThrow(/PM2 instance.*memoryStore\(\)/);
  });
});

describe('a name that has lost its meaning', () => {
  const decorate = (options, method) => {
    class Orders {}
    const descriptor = { value: method };
    Locked(options)(Orders.prototype, 'pay', descriptor);
    Object.defineProperty(Orders.prototype, 'pay', descriptor);
    return new Orders();
  };

  test.each([{ id: 7 }, Promise.resolve(7), new Map(), [{}]])('is refused by every call: %o', async (order) => {
    const locks = createLocks();
    const work = vi.fn();
    const name = `order:${order}`;
    const results = await Promise.allSettled([
      locks.withLock(name, work),
      locks.acquire(['a', name]),
      locks.tryAcquire(name),
      locks.withSegment(name, 2, work),
      locks.runOnce(name, 1, work),
      locks.runOnce('job', name, work),
      decorate({ locks, key: (given) => `order:${given}` }, work).pay(order),
    ]);
    for (const { reason } of results) expect(reason).toMatchObject({ code: 'INVALID_KEY' });
    expect(work).not.toHaveBeenCalled();
    expect(await locks.withLock(encodeURIComponent(name), () => 'in')).toBe('in');
  });

  test('with undefined in it still excludes, and is reported once', async () => {
    const { locks, lines } = logged();
    const orders = decorate({ locks, key: (order) => `order:${order.id}` }, () => locks.tryAcquire('order:undefined'));
    expect(await orders.pay({ sub: 7 })).toBeNull();
    expect(lines).toEqual([expect.stringMatching(/^(?!.*order:).*"undefined".*\?\? null/)]);
  });

  test('@Locked calls are named after their class and method, unless they have a name', async () => {
    const locks = createLocks();
    const names = [];
    locks.on('wait', ({ name }) => names.push(name));
    await decorate({ locks, key: 'k' }, nothing).pay();
    await decorate({ locks, key: 'k', name: 'payments' }, nothing).pay();
    expect(names).toEqual(['Orders.pay', 'payments']);
  });
});

test('@RunOnce refuses a second class of one name, which would take the ticks of the first', async () => {
  const locks = createLocks();
  const define = (job?: string) => {
    class Tasks {}
    const descriptor = { value: async () => 'ran' };
    RunOnce({ locks, everyMs: 60_000, job })(Tasks.prototype, 'handleCron', descriptor);
    return Object.defineProperty(Tasks.prototype, 'handleCron', descriptor).constructor;
  };
  const First = define();
  expect([await new First().handleCron(), await new First().handleCron()]).toEqual(['ran', undefined]);
  await expect(new (define())().handleCron()).rejects.toThrow(/Tasks.handleCron: another class.*\{ job/);
  expect(await new (define('other'))().handleCron()).toBe('ran');
});

test.each([
  (url) => createLocks(url),
  (url) => createLocks({ store: url }),
  (url) => redisStore(url.replace('redis', 'http')),
  (url) => redisStore(url, url),
  (url) => redlockStore(url),
  (url) => redlockStore([url, url]),
  (url) => etcdStore(url),
  (url) => zookeeperStore({ connectString: url }),
])('a URL in the wrong place is not repeated in the error: %s', async (misuse) => {
  const error = await (async () => misuse('redis://app:hunter2@127.0.0.1:1'))().catch((thrown) => thrown);
  expect(error.name).toBe('UsageError');
  expect(inspect(error)).not.toContain('hunter2');
});

describe('the logger', () => {
  test('hears of a lost lease without its key, and not of one that close() ends', async () => {
    const { locks, lines } = logged({ namespace: 'shop' });
    const leases = await Promise.all([1, 2].map((id) => locks.acquire(`user:${id}`, { maxHoldMs: 5, name: 'signup' })));
    await Promise.all(leases.map(({ signal }) => signal.aborted || once(signal, 'abort')));
    await locks.acquire('leader');
    await locks.close();
    expect(lines).toEqual([
      'herdgate (locks shop): A lease of the calls named signup was lost: it was held for maxHoldMs (5 ms)',
    ]);
  });

  test('is the console by default, and can be turned off', async () => {
    const warn = vi.spyOn(console, 'warn').mockImplementation(nothing);
    onTestFinished(() => warn.mockRestore());
    for (const logger of [undefined, false]) await createLocks({ logger }).withLock('undefined', nothing);
    expect(warn).toHaveBeenCalledTimes(1);
    expect(() => createLocks({ logger: true })).toThrow(/logger must be false, or an object/);
  });

  test("hears once that the store fails, with Redis's code, and that it is back", async () => {
    const server = await startRedis();
    onTestFinished(server.stop);
    const { locks, lines } = logged({ store: redisStore(server.url) });
    await locks.withLock('secret-name', nothing);
    await server.call('acl', 'setuser', 'default', 'resetkeys');
    for (const _ of [1, 2]) await expect(locks.tryAcquire('secret-name')).rejects.toThrow('NOPERM');
    await server.call('acl', 'setuser', 'default', 'allkeys');
    await locks.withLock('secret-name', nothing);
    expect(lines).toEqual([
      'herdgate (locks default): The Redis store is unavailable (NOPERM). Nobody gets a lock until it is back',
      'herdgate (locks default): The Redis store is back',
    ]);
  });
});
