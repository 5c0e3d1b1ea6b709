// The four ways to read a product.
import { createCache } from 'herdgate';
import type { Redis } from 'ioredis';
import { LRUCache } from 'lru-cache';

type Load = () => Promise<unknown>;
export type Read = (key: string, load: Load) => Promise<unknown>;

export interface Setting {
  redis: Redis | undefined;
  /** Begins or names every key of this variant. */
  namespace: string;
  ttlMs: number;
  /** Told when herdgate found Redis slow or away. */
  onRedisFailure(): void;
}

function cacheAside({ redis, namespace, ttlMs }: Setting): Read {
  const memory = new LRUCache<string, string>({ max: 1000, ttl: ttlMs });
  return async (key, load) => {
    const cached = redis ? await redis.get(`${namespace}:${key}`) : memory.get(key);
    if (cached) return JSON.parse(cached);
    const value = await load();
    if (redis) await redis.set(`${namespace}:${key}`, JSON.stringify(value), 'PX', ttlMs);
    else memory.set(key, JSON.stringify(value));
    return value;
  };
}

function singleFlight(setting: Setting): Read {
  const read = cacheAside(setting);
  const flights = new Map<string, Promise<unknown>>();
  return (key, load) => {
    const flight = flights.get(key) ?? read(key, load).finally(() => flights.delete(key));
    flights.set(key, flight);
    return flight;
  };
}

async function herdgate({ redis, namespace, ttlMs, onRedisFailure }: Setting): Promise<Read> {
  const cache = createCache({ redis, namespace, ttlMs });
  cache.on('storeError', onRedisFailure);
  await cache.ready();
  return (key, load) => cache.getOrRebuild(key, load);
}

export const VARIANTS = {
  'no cache': (): Read => (_key, load) => load(),
  'plain cache-aside': cacheAside,
  'per-process single flight': singleFlight,
  herdgate,
};

export type Variant = keyof typeof VARIANTS;
