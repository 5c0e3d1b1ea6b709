import { type Cache, type CacheOptions, createCache } from 'herdgate';
import { afterAll, afterEach, beforeAll, expect } from 'vitest';
import { type RedisServer, startRedis } from './redis.js';

/**
 * Gives a suite a Redis of its own, and caches that share a fresh namespace in each test.
 * After each test the caches are closed, and no lease or key without an expiry may be left.
 */
export function useCaches(tier: 'memory' | 'redis' = 'redis') {
  const opened: Cache[] = [];
  let tests = 0;
  const suite = {
    server: undefined as unknown as RedisServer,
    get namespace() {
      return `test${tests}`;
    },
    /** Timing is exact unless a test asks otherwise, and a busy machine is no outage. */
    async open(options: CacheOptions = {}) {
      const redis = tier === 'redis' ? { redis: suite.server.url, storeTimeoutMs: 10_000 } : {};
      const cache = createCache({ namespace: suite.namespace, jitter: 0, earlyRefresh: false, ...redis, ...options });
      opened.push(cache);
      await cache.ready();
      return cache;
    },
    /** The claim records of this test, which begin with their owner. */
    async claims() {
      if (tier === 'memory') return [];
      const keys = (await suite.server.call('keys', `*${suite.namespace}:*}:c`)) as string[];
      return keys.length === 0 ? [] : ((await suite.server.call('mget', ...keys)) as string[]);
    },
    leases: async () => (await suite.claims()).filter((record) => record && !record.startsWith('|')),
    /** Resolves once another process is waiting for a lease. */
    contended: () => expect.poll(async () => (await suite.leases()).some((record) => record.endsWith('|1'))).toBe(true),
  };

  beforeAll(async () => {
    if (tier === 'redis') suite.server = await startRedis();
  });
  afterAll(() => suite.server?.stop());
  afterEach(async () => {
    await Promise.all(opened.splice(0).map((cache) => cache.close()));
    if (tier === 'redis') {
      const leases = await suite.leases();
      const [, keys, expiring] =
        /keys=(\d+),expires=(\d+)/.exec(String(await suite.server.call('info', 'keyspace'))) ?? [];
      await suite.server.call('flushall');
      tests++;
      expect({ leases, expiring }).toEqual({ leases: [], expiring: keys });
    }
  });
  return suite;
}

export type Suite = ReturnType<typeof useCaches>;
