import { type Cache, type CacheOptions, createCache } from 'herdgate';
import { afterAll, afterEach, beforeAll, expect } from 'vitest';
import { connect, disconnect, library } from './clients.js';
import { type RedisServer, startRedis } from './redis.js';

/** Servers that hold a suite's keys, and the way to them: a URL or, for a Cluster client, the seeds. */
interface Deployment {
  nodes: RedisServer[];
  url?: string;
  seeds?: { host: string; port: number }[];
  stop(): unknown;
}

/** The values of the keys that match a pattern, whatever their slots. */
const VALUES = `local values = {}
for i, key in ipairs(redis.call('KEYS', ARGV[1])) do values[i] = redis.call('GET', key) end
return values`;

async function startOneServer(): Promise<Deployment> {
  const server = await startRedis();
  return { nodes: [server], url: server.url, stop: server.stop };
}

/**
 * Gives a suite a Redis of its own, and caches that share a fresh namespace in each test.
 * After each test the caches are closed, and no lease or key without an expiry may be left.
 */
export function useCaches(tier: 'memory' | 'redis' = 'redis', start = startOneServer) {
  const opened: Cache[] = [];
  const clients: unknown[] = [];
  let deployment: Deployment;
  let tests = 0;

  async function source() {
    const { url, seeds } = deployment;
    if (url && library === 'ioredis') return url;
    const client = await connect(url ? { url } : { seeds });
    clients.push(client);
    return client;
  }

  const suite = {
    server: undefined as unknown as RedisServer,
    get namespace() {
      return `test${tests}`;
    },
    /** Timing is exact unless a test asks otherwise, and a busy machine is no outage. */
    async open(options: CacheOptions = {}) {
      const redis = tier === 'redis' ? { redis: options.redis ?? (await source()), storeTimeoutMs: 10_000 } : {};
      const cache = createCache({ namespace: suite.namespace, jitter: 0, earlyRefresh: false, ...redis, ...options });
      opened.push(cache);
      await cache.ready();
      return cache;
    },
    /** The claim records of this test, which begin with their owner. */
    async claims() {
      if (tier === 'memory') return [];
      const found = deployment.nodes.map((node) => node.call('eval', VALUES, 0, `*${suite.namespace}:*}:c`));
      return (await Promise.all(found)).flat() as string[];
    },
    leases: async () => (await suite.claims()).filter((record) => record && !record.startsWith('|')),
    /** Resolves once another process is waiting for a lease. */
    contended: () => expect.poll(async () => (await suite.leases()).some((record) => record.endsWith('|1'))).toBe(true),
  };

  beforeAll(async () => {
    if (tier === 'memory') return;
    deployment = await start();
    suite.server = deployment.nodes[0];
  });
  afterAll(() => deployment?.stop());
  afterEach(async () => {
    await Promise.all(opened.splice(0).map((cache) => cache.close()));
    if (tier === 'memory') return;
    await Promise.all(clients.splice(0).map(disconnect));
    const leases = await suite.leases();
    let lasting = 0;
    for (const node of deployment.nodes) {
      const [, keys = 0, expiring = 0] =
        /keys=(\d+),expires=(\d+)/.exec(String(await node.call('info', 'keyspace'))) ?? [];
      lasting += Number(keys) - Number(expiring);
      await node.call('flushall');
    }
    tests++;
    expect({ leases, lasting }).toEqual({ leases: [], lasting: 0 });
  });
  return suite;
}

export type Suite = ReturnType<typeof useCaches>;
