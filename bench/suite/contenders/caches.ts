// Every cache behind one face. A peer is imported only by the process that measures it.
import { type Cache, type CacheOptions, createCache } from 'herdgate';
import type { Redis } from 'ioredis';
import type { Keyv } from 'keyv';
import type { Place } from '../harness/row.js';
import { bothWays, type Connect, connect, host } from './redis.js';
import type { Value } from './values.js';

export type Get = (id: number) => Promise<Value>;

/** Puts a cache in front of `load`. `memoryMisses` counts the calls that its memory tier passed on to Redis. */
export type Cached = (load: Get, place: Place) => Promise<Get & { memoryMisses?(): number }>;

/** An hour, so that nothing expires however long a run is. */
export const TTL_MS = 3_600_000;
export const MAX_ENTRIES = 100_000;

export const keyOf = (id: number): string => `product:${id}`;
export const idOf = (key: string): number => Number(key.slice(key.indexOf(':') + 1));

/** A cache with default options, but for those given. */
export async function openCache(place: Place, options?: CacheOptions, open = connect): Promise<Cache> {
  const cache = createCache({ redis: await open(place), namespace: 'shop', ttlMs: TTL_MS, ...options });
  await cache.ready();
  return cache;
}

/** One way to call herdgate. */
export type Use = (cache: Cache, load: Get) => Get | Promise<Get>;

export function direct(cache: Cache, load: Get): Get {
  return (id) => cache.getOrRebuild(keyOf(id), () => load(id));
}

export function herdgate(options?: CacheOptions, use: Use = direct, open = connect): Cached {
  return async (load, place) => {
    const cache = await openCache(place, options, open);
    const memoryMisses = (): number => (options?.memory === false ? 0 : cache.stats().calls.redis);
    return Object.assign(await use(cache, load), { memoryMisses });
  };
}

/** Where a peer keeps its entries: in Redis, or in memory alone, as copies or as the values themselves. */
type Tier = Connect | 'copies' | 'shared';

interface BentoTiers {
  redis?: Redis;
  /** Without it there is no memory tier. */
  maxItems?: number;
  serialize?: boolean;
  hasBus?: boolean;
}

export async function openBentocache({ redis, maxItems, serialize = true, hasBus, ...timeouts }: BentoTiers) {
  const { BentoCache, bentostore } = await import('bentocache');
  const { memoryDriver } = await import('bentocache/drivers/memory');
  const { redisBusDriver, redisDriver } = await import('bentocache/drivers/redis');
  const store = bentostore();
  if (maxItems) store.useL1Layer(memoryDriver({ maxItems, serialize }));
  if (redis) store.useL2Layer(redisDriver({ connection: redis }));
  if (redis && hasBus) store.useBus(redisBusDriver({ connection: redis }));
  return new BentoCache({ default: 'main', ttl: TTL_MS, stores: { main: store }, ...timeouts }).use('main');
}

function bentocache(tier: Tier): Cached {
  return async (load, place) => {
    const cache = await openBentocache(
      typeof tier === 'string' ? { maxItems: MAX_ENTRIES, serialize: tier === 'copies' } : { redis: await tier(place) },
    );
    return (id) => cache.getOrSet({ key: keyOf(id), factory: () => load(id) });
  };
}

/** Without a client it keeps the values themselves, in memory. */
export async function dedupeCache(load: Get, client?: Redis) {
  const { createCache } = await import('async-cache-dedupe');
  const storage = client
    ? { type: 'redis' as const, options: { client } }
    : { type: 'memory' as const, options: { size: MAX_ENTRIES } };
  return createCache({ ttl: TTL_MS / 1000, storage }).define('product', { serialize: String }, load);
}

function asyncCacheDedupe(tier: Connect | 'shared'): Cached {
  return async (load, place) => {
    const cache = await dedupeCache(load, tier === 'shared' ? undefined : await tier(place));
    return (id) => cache.product(id);
  };
}

interface LayeredTiers {
  redis?: Redis;
  memory?: { maxItems: number; cacheType?: 'lru-object' | 'lru-map' };
}

export async function openLayeredLoader(load: Get, { redis, memory }: LayeredTiers) {
  const { Loader, RedisCache } = await import('layered-loader');
  return new Loader<Value>({
    dataSourceGetOneFn: (key) => load(idOf(key)),
    ...(memory && { inMemoryCache: { ...memory, ttlInMsecs: TTL_MS } }),
    ...(redis && { asyncCache: new RedisCache<Value>(redis as never, { json: true, ttlInMsecs: TTL_MS }) }),
  });
}

function layeredLoader(tier: Connect | 'lru-object' | 'lru-map'): Cached {
  return async (load, place) => {
    const loader = await openLayeredLoader(
      load,
      typeof tier === 'string' ? { memory: { cacheType: tier, maxItems: MAX_ENTRIES } } : { redis: await tier(place) },
    );
    return (id) => loader.get(keyOf(id)) as Promise<Value>;
  };
}

type KeyvTier = 'redis' | 'copies' | 'shared';

async function keyv(tier: KeyvTier, { port }: Place): Promise<Keyv> {
  const { Keyv } = await import('keyv');
  const { createKeyv } = await import('@keyv/redis');
  const store = tier === 'redis' ? createKeyv(`redis://${host}:${port}`) : new Keyv({ useKeyPrefix: false });
  // Keyv's own serialiser is slower than JSON, and adds only Buffers.
  store.serialize = tier === 'shared' ? undefined : JSON.stringify;
  store.deserialize = tier === 'shared' ? undefined : JSON.parse;
  return store;
}

function cacheManager(tier: KeyvTier): Cached {
  return async (load, place) => {
    const { createCache } = await import('cache-manager');
    const cache = createCache({ ttl: TTL_MS, stores: [await keyv(tier, place)] });
    return (id) => cache.wrap(keyOf(id), () => load(id));
  };
}

function cacheable(tier: KeyvTier): Cached {
  return async (load, place) => {
    const { Cacheable } = await import('cacheable');
    const cache = new Cacheable({ ttl: TTL_MS, primary: await keyv(tier, place) });
    return (id) => cache.getOrSet(keyOf(id), () => load(id)) as Promise<Value>;
  };
}

const lruCache: Cached = async (load) => {
  const { LRUCache } = await import('lru-cache');
  const cache = new LRUCache<string, Value>({ max: MAX_ENTRIES, ttl: TTL_MS, fetchMethod: (key) => load(idOf(key)) });
  return (id) => cache.fetch(keyOf(id)) as Promise<Value>;
};

/** The peers that can give each caller a copy of its own. They have no Redis behind them, which only helps them. */
export const copyingPeers = {
  bentocache: bentocache('copies'),
  'cache-manager': cacheManager('copies'),
  cacheable: cacheable('copies'),
};

export const sharingLayeredLoader = {
  'layered-loader': layeredLoader('lru-object'),
  'layered-loader (lru-map)': layeredLoader('lru-map'),
};

export const sharingPeers = {
  'lru-cache fetch': lruCache,
  'async-cache-dedupe': asyncCacheDedupe('shared'),
  bentocache: bentocache('shared'),
  'cache-manager': cacheManager('shared'),
};

/** The two fastest on Redis. */
export function fastRedisPeers(open = connect): Record<string, Cached> {
  return {
    ...bothWays('async-cache-dedupe', asyncCacheDedupe, open),
    ...bothWays('layered-loader', layeredLoader, open),
  };
}

export const redisPeers = {
  ...fastRedisPeers(),
  ...bothWays('bentocache', bentocache),
  'cache-manager': cacheManager('redis'),
  cacheable: cacheable('redis'),
};

/** For rows that count or have one caller, where auto-pipelining cannot help. */
export const plainRedisPeers = Object.fromEntries(Object.entries(redisPeers).filter(([name]) => !name.includes('(')));
