// needs: redis, twemproxy
// One address before many shards, with no option.
import { createCache } from 'herdgate';
import { createLocks } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import { describe, type TestContext, test } from 'vitest';
import { NO_HANDSHAKE, startCluster, startOneAddressCluster, startRedis, startTwemproxy } from '../support/redis.js';
import { openLink, proxiedLink, SET, sourceOf, started } from './links.js';

const keys = Array.from({ length: 40 }, (_, index) => `key:${index}`);
const PLAIN_OPTIONS = { url: {}, ioredis: NO_HANDSHAKE, redis: { RESP: 2, disableClientInfo: true } };

async function open(context: TestContext, url: string, library = 'url') {
  const redis = await sourceOf(context, library, { url, ...PLAIN_OPTIONS[library] });
  const cache = createCache({ redis, namespace: 'app', memory: false, storeTimeoutMs: 20_000, logger: false });
  context.onTestFinished(() => cache.close());
  return cache;
}

describe.for([
  ['a Cluster behind one address', startOneAddressCluster],
  ['twemproxy', startTwemproxy],
] as const)('%s', ([, start]) => {
  test.concurrent.for(['url', 'ioredis', 'redis'])(
    'is right from the first command, on %s',
    async (library, context) => {
      const { expect } = context;
      const { url, nodes } = await started(context, start());
      const readAll = (cache, value) =>
        Promise.all(keys.map((key) => cache.getOrRebuild(key, () => value, { tags: [`tag-of-${key}`] })));
      const all = (value) => keys.map(() => value);
      const reader = await open(context, url, library);
      expect(await readAll(reader, 'first')).toEqual(all('first'));
      expect(await readAll(await open(context, url, library), 'missed')).toEqual(all('first'));

      // Each write is the first command of a new process.
      await (await open(context, url, library)).invalidate(keys);
      expect(await readAll(reader, 'second')).toEqual(all('second'));
      await (await open(context, url, library)).invalidateTags(keys.map((key) => `tag-of-${key}`));
      expect(await readAll(reader, 'third')).toEqual(all('third'));
      await (await open(context, url, library)).clear();
      expect(await readAll(reader, 'fourth')).toEqual(all('fourth'));
      expect(reader.stats().storeErrors).toBe(0);

      const stored = await Promise.all(nodes.map((node) => node.call('keys', '*:e')));
      expect(stored.flat().sort()).toEqual(keys.map((key) => `hg:{app:${key}}:e`).sort());
      for (const node of nodes) expect(await node.call('keys', '*probe')).toEqual([]);
    },
  );

  test.concurrent('gives each lock one holder, also in a first batch', async (context) => {
    const { url } = await started(context, start());
    const [a, b] = [1, 2].map(() => createLocks({ store: redisStore(url) }));
    context.onTestFinished(async () => void (await Promise.all([a.close(), b.close()])));
    const leases = await Promise.all(keys.map((key) => a.acquire(key)));
    for (const key of keys) context.expect(await b.tryAcquire(key)).toBeNull();
    await Promise.all(leases.map((lease) => lease.release()));
  });
});

describe.concurrent('twemproxy', () => {
  test('gets no command with two hash tags that only share a Cluster slot', async (context) => {
    const { url } = await started(context, startTwemproxy());
    const { link } = await openLink(context, 'url', { url });
    await link.discover('{k}');
    // Both are in slot 5061.
    context.expect(link.groupOf('{bar}:e')).not.toBe(link.groupOf('{k3544}:e'));
    context.expect(link.groupOf('{bar}:e')).toBe(link.groupOf('{bar}:c'));
  });

  test('is found when it takes the place of one server, and gets no command that was built for that', async (context) => {
    const { port } = await started(context, startTwemproxy());
    const { proxy, link } = await proxiedLink(context, 'url');
    proxy.targetPort = port;
    for (const connection of proxy.connections) connection.cut();
    await context.expect(link.run(SET, ['{a}', '{b}'], [1])).rejects.toThrow(/different servers/);
    context.expect([link.topology, await link.run(SET, ['{a}:1', '{a}:2'], [1])]).toEqual(['proxy', 'set']);
  });

  test('without hash tags is refused, with the fix', async (context) => {
    const { url, nodes } = await started(context, startTwemproxy([]));
    const cache = await open(context, url);
    await context.expect(cache.ready()).rejects.toThrow(/set hash_tag: "\{\}"/);
    context.expect(await cache.getOrRebuild('k', () => 'alone')).toBe('alone');
    for (const node of nodes) context.expect(await node.call('keys', '*:e')).toEqual([]);
  });

  test('cannot confirm replicas, and says so', async (context) => {
    const { url } = await started(context, startTwemproxy());
    const locks = createLocks({ store: redisStore(url, { replicas: 1 }), logger: false });
    context.onTestFinished(() => locks.close());
    await context.expect(locks.tryAcquire('k')).rejects.toThrow(/Leave out the option replicas/);
  });
});

test.concurrent('the URL of one node of a Cluster is refused, with the fix', async (context) => {
  const { nodes } = await started(context, startCluster(2));
  await context.expect((await open(context, nodes[0].url)).ready()).rejects.toThrow(/pass a Cluster client/);
});

test.concurrent('one server is found to be one when it is full, and under an ACL for one namespace', async (context) => {
  const server = await started(context, startRedis(['user app on >secret ~hg:{app:* +eval +get +set +del']));
  await server.call('config', 'set', 'maxmemory', 1);
  const { link } = await openLink(context, 'url', { url: `redis://app:secret@127.0.0.1:${server.port}` });
  await context.expect(link.run(SET, ['hg:{app:k}:e'], [1])).rejects.toThrow(/OOM/);
  context.expect([link.topology, link.isDown]).toEqual(['single', false]);
});
