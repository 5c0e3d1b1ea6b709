// needs: redis, openssl
// The same round of two caches on every way to run and to reach Redis.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import slotOf from 'cluster-key-slot';
import { createCache } from 'herdgate';
import * as ioredis6 from 'ioredis';
import * as ioredis5 from 'ioredis5';
import { RESP_TYPES } from 'redis';
import { afterAll, beforeAll, describe, type TestContext, test, vi } from 'vitest';
import { connect, disconnect } from '../support/clients.js';
import { gatedLoader } from '../support/gate.js';
import { startProxy } from '../support/proxy.js';
import { startCluster, startRedis, startSentinel } from '../support/redis.js';
import { adopt, freePort, program, tempDir, until } from '../support/server.js';
import { isHealthy } from './health.js';
import { PATIENT } from './scene.js';

const host = '127.0.0.1';
const COMMANDS = '+eval +evalsha +mget +get +getrange +set +del +pttl +pexpire +time';
const PUB_SUB = '&hg:* +publish +subscribe';

const certificates = tempDir('tls');
const cert = join(certificates, 'cert.pem');
let server: Awaited<ReturnType<typeof startRedis>>;
let cluster: Awaited<ReturnType<typeof startCluster>>;
let group: Awaited<ReturnType<typeof startSentinel>>;
let tlsPort: number;
let namespaces = 0;

beforeAll(async () => {
  const key = join(certificates, 'key.pem');
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test';
  const files = ['-addext', `subjectAltName=IP:${host}`, '-keyout', key, '-out', cert];
  execFileSync(program('openssl'), [...request.split(' '), ...files], { stdio: 'ignore' });
  tlsPort = await freePort();
  [server, cluster, group] = await Promise.all([
    startRedis([
      `tls-port ${tlsPort}`,
      `tls-cert-file ${cert}`,
      `tls-key-file ${key}`,
      'tls-auth-clients no',
      `user minimal on >secret ~hg:* ${COMMANDS} ${PUB_SUB}`,
      `user no-pub-sub on >secret ~hg:* ${COMMANDS}`,
      'user no-channels on >secret ~* resetchannels +@all',
    ]),
    startCluster(),
    startSentinel(),
  ]);
  // ioredis warns that it skips its ready check for a user who may not run INFO.
  vi.spyOn(console, 'warn').mockImplementation(() => {});
});
afterAll(async () => {
  await Promise.all([server?.stop(), cluster?.stop(), group?.stop()]);
  rmSync(certificates, { recursive: true });
});

function open({ onTestFinished }: TestContext, redis, options = {}) {
  redis.on?.('error', () => {});
  const cache = createCache({ redis, namespace: 'app', jitter: 0, earlyRefresh: false, ...PATIENT, ...options });
  onTestFinished(async () => {
    await cache.close();
    await disconnect(redis);
  });
  return cache;
}

/** Runs every script and every kind of notice between two caches. */
async function round(context: TestContext, create: () => unknown, hasPubSub = true) {
  const { expect } = context;
  // With pub/sub, only a notice can remove a memory copy in time.
  const options = { namespace: `app${namespaces++}`, outageTtlMs: hasPubSub ? 60_000 : 1000 };
  const [a, b] = [open(context, await create(), options), open(context, await create(), options)];
  const keys = Array.from({ length: 30 }, (_, index) => `{odd} key:${index}`);
  const tagged = { tags: ['tag'] };

  // The first calls come before the client is connected. The load outlasts its lease.
  const slow = gatedLoader();
  const first = a.getOrRebuild('slow', slow.load);
  await slow.started;
  const second = b.getOrRebuild('slow', slow.load);
  await sleep(3300);
  slow.finish(new Date(0));
  expect([await first, await second, slow.calls]).toEqual([new Date(0), new Date(0), 1]);
  if (hasPubSub) await until(() => isHealthy(a) && isHealthy(b));

  const load = vi.fn(({ key }) => sleep(10, key));
  const readAll = (cache) => Promise.all(keys.map((key) => cache.getOrRebuild(key, load, tagged)));
  expect(await Promise.all([readAll(a), readAll(b)])).toEqual([keys, keys]);
  expect(load).toHaveBeenCalledTimes(keys.length);

  await a.set(keys[0], 'set');
  await expect.poll(() => b.get(keys[0])).toBe('set');
  await a.invalidate(keys.slice(1, 10));
  await expect.poll(() => b.get(keys[9])).toBeUndefined();
  await a.invalidateTags('tag');
  await expect.poll(() => b.get(keys[29])).toBeUndefined();
  await a.set('stale', 'old', { staleIfErrorMs: 60_000 });
  await a.invalidate('stale', { keepStale: true });
  expect(await b.getOrRebuild('stale', () => Promise.reject(new Error('down')), { staleIfErrorMs: 60_000 })).toBe(
    'old',
  );
  await a.invalidate('held', { holdMs: 60_000 });
  await b.getOrRebuild('held', () => 'not stored');
  expect(await a.get('held')).toBeUndefined();
  await a.clear();
  await expect.poll(() => b.get('slow')).toBeUndefined();

  expect([a.stats(), b.stats()]).toMatchObject([
    { storeErrors: 0, redis: { subscriber: hasPubSub ? 'up' : 'down' } },
    { storeErrors: 0 },
  ]);
}

vi.setConfig({ maxConcurrency: 24 });

const clientOptions = [
  {},
  { keyPrefix: 'prefix:' },
  { lazyConnect: true },
  { enableAutoPipelining: true },
  { enableAutoPipelining: true, keyPrefix: 'prefix:' },
  { enableOfflineQueue: false },
];

describe.for([
  ['ioredis 6', ioredis6],
  ['ioredis 5', ioredis5],
])('%s', ([, { Redis, Cluster }]) => {
  const standalone = (options) => new Redis({ host, port: server.port, ...options });

  test.concurrent.for([...clientOptions, { db: 3 }, { stringNumbers: true }])('standalone, %j', (options, context) =>
    round(context, () => standalone(options)),
  );

  test.concurrent.for([
    ...clientOptions,
    { keyPrefix: '{prefix}' },
    { scaleReads: 'all' },
    { redisOptions: { keyPrefix: 'prefix:', stringNumbers: true } },
  ])('Cluster, %j', (options, context) => round(context, () => new Cluster(cluster.seeds, options)));

  test.concurrent.for([{}, { lazyConnect: true, db: 2, failoverDetector: true }])('Sentinel, %j', (options, context) =>
    round(context, () => new Redis({ ...group.options, ...options })),
  );

  test.concurrent('TLS', (context) =>
    round(context, () => standalone({ port: tlsPort, tls: { ca: readFileSync(cert) } })));

  test.concurrent.for(['minimal', 'no-pub-sub', 'no-channels'])('the ACL user %s', (username, context) =>
    round(context, () => standalone({ username, password: 'secret' }), username === 'minimal'),
  );

  test.concurrent('a client that drops the commands of a lost connection hangs no read', async (context) => {
    const proxy = await startProxy(server.port);
    context.onTestFinished(() => proxy.stop());
    const cache = open(context, standalone({ port: proxy.port, autoResendUnfulfilledCommands: false }), {
      storeTimeoutMs: 1000,
    });
    await cache.ready();
    // Other replies keep coming, so the link as a whole is never silent.
    const traffic = setInterval(() => cache.get('other'), 10);
    context.onTestFinished(() => clearInterval(traffic));
    proxy.loseReplyTo((request) => request.includes('{app:dropped}:e'));
    const read = cache.getOrRebuild('dropped', () => 1, { ttlMs: 0 });
    context.expect(await Promise.race([read, sleep(10_000, 'hung', { ref: false })])).toBe(1);
  });
});

describe.for(['redis', 'redis5'])('node-redis from %s', (library) => {
  const reach = (target) => () => connect(target, { library, wait: false });
  const typeMapping = { [RESP_TYPES.BLOB_STRING]: Buffer, [RESP_TYPES.NUMBER]: String };

  test.concurrent.for([
    {},
    { RESP: 2, keyPrefix: 'prefix:', database: 3, disableOfflineQueue: true },
    { RESP: 3, clientSideCache: {}, commandOptions: { typeMapping, asap: true } },
    { username: 'minimal', password: 'secret' },
  ])('standalone, %j', (options, context) => round(context, reach({ port: server.port, ...options })));

  test.concurrent.for([
    {},
    { keyPrefix: 'prefix:', useReplicas: true, minimizeConnections: true, commandOptions: { typeMapping } },
  ])('Cluster, %j', (options, context) => round(context, reach({ seeds: cluster.seeds, ...options })));

  test.concurrent('Sentinel', (context) =>
    round(context, reach({ ...group.options, keyPrefix: 'prefix:', replicaPoolSize: 1 })));

  test.concurrent('TLS', (context) =>
    round(context, reach({ url: `rediss://${host}:${tlsPort}`, socket: { ca: readFileSync(cert) } })));

  test.concurrent('an ACL user without pub/sub', (context) =>
    round(context, reach({ port: server.port, username: 'no-pub-sub', password: 'secret' }), false));
});

describe.concurrent('any client', () => {
  test.for(['standalone', 'Cluster'])('shares entries with one of the other library: %s', (kind, context) => {
    const target = kind === 'Cluster' ? { seeds: cluster.seeds } : { url: `${server.url}/4` };
    const libraries = ['ioredis', 'redis'];
    return round(context, () => connect({ ...target, keyPrefix: 'both:' }, { library: libraries.pop() }));
  });

  test.for(['REDISS', 'Rediss', 'valkeys', 'VALKEYS'])('a %s:// URL speaks TLS', async (scheme, context) => {
    const cache = open(context, `${scheme}://:secret@${host}:${tlsPort}`, { storeTimeoutMs: 250 });
    await context.expect(cache.ready()).rejects.toThrow(/self.signed certificate/);
  });

  test('a valkey:// URL for the minimal ACL user', (context) =>
    round(context, () => `Valkey://minimal:secret@${host}:${server.port}`));

  test('a URL with a user and a database', (context) =>
    round(context, () => `redis://default@${host}:${server.port}/5`));

  test('the minimal ACL user recovers from an outage', async (context) => {
    const proxy = await startProxy(server.port);
    context.onTestFinished(() => proxy.stop());
    const redis = server.client({ port: proxy.port, username: 'minimal', password: 'secret' });
    const cache = open(context, redis, { storeTimeoutMs: 250 });
    await until(() => cache.ready());
    proxy.blackHole();
    await cache.get('k');
    // With the unanswered commands gone, only a probe can end the outage.
    redis.options.autoResendUnfulfilledCommands = false;
    for (const connection of proxy.connections) connection.cut();
    proxy.heal();
    await context.expect.poll(() => isHealthy(cache)).toBe(true);
  });

  test('a lazy one stays unconnected until the first call', async (context) => {
    const redis = server.client({ lazyConnect: true });
    const cache = open(context, redis);
    await sleep(50);
    context.expect(redis.status).toBe('wait');
    await cache.ready();
    await cache.close();
    context.expect(await redis.ping()).toBe('PONG');
  });

  test.for([{ db: 1 }, { keyPrefix: 'other:' }])('with %j is a stranger to one without', async (options, context) => {
    const namespace = `app${namespaces++}`;
    const [own, peer, stranger] = [{}, {}, options].map((more) => open(context, server.client(more), { namespace }));
    await Promise.all([own.ready(), peer.ready(), stranger.ready()]);
    await own.set('k', 'own');
    await own.set('witness', 1);
    context.expect(await stranger.get('k')).toBeUndefined();
    await stranger.clear();
    // Notices arrive in order, so the stranger's would have come by the time this one has.
    await peer.invalidate('witness');
    await until(() => own.stats().memory.entries === 1);
    await own.getOrRebuild('k', () => 'reloaded');
    context.expect(own.stats().calls.memory).toBe(1);
  });
});

test('a frozen Cluster node is no outage for the keys of the others', async (context) => {
  const nodeOf = (key: string) => cluster.nodes[Math.floor(((slotOf(key) + 0.9) * cluster.nodes.length) / 16384)];
  const caches = [];
  for (let index = 0; caches.length < 6; index++) {
    const namespace = `idle${index}`;
    if ([`hg:${namespace}@0:`, `${namespace}:~`].some((key) => nodeOf(key) === cluster.nodes[0])) continue;
    caches.push(open(context, cluster.client(), { namespace, storeTimeoutMs: 600 }));
  }
  await until(() => Promise.all(caches.map((cache) => cache.ready())).then(() => caches.every(isHealthy)));
  const outages = [];
  for (const cache of caches) cache.on('link', (event) => event.part === 'commands' && outages.push(event));
  cluster.nodes[0].freeze();
  await sleep(2200);
  cluster.nodes[0].thaw();
  context.expect(outages).toEqual([]);
});

test('a process that closes its caches on frozen servers exits by itself', async (context) => {
  const targets = JSON.stringify({ url: server.url, seeds: cluster.seeds, sentinel: group.options });
  const script = fileURLToPath(new URL('closing-app.ts', import.meta.url));
  const app = adopt(
    spawn(process.execPath, ['--import', 'tsx', script, targets], { stdio: ['pipe', 'pipe', 'inherit'] }),
  );
  const exited = once(app, 'exit');
  await Promise.race([once(app.stdout, 'data'), exited]);
  const frozen = [server, group.master, ...cluster.nodes];
  context.onTestFinished(() => {
    for (const each of frozen) each.thaw();
  });
  for (const each of frozen) each.freeze();
  app.stdin.end();
  context.expect(await Promise.race([exited, sleep(15_000, 'still running', { ref: false })])).toEqual([0, null]);
});
