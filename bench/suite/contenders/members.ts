// Caches as the members of a fleet: they share a Redis, are written to, and tell each other where they can.
import type { CacheOptions } from 'herdgate';
import type { Place } from '../harness/row.js';
import { recipe } from './by-hand.js';
import {
  dedupeCache,
  direct,
  type Get,
  keyOf,
  MAX_ENTRIES,
  openBentocache,
  openCache,
  openLayeredLoader,
  TTL_MS,
  type Use,
} from './caches.js';
import { type Connect, connect } from './redis.js';
import type { Value } from './values.js';

export interface Member {
  get: Get;
  set(value: Value): Promise<unknown>;
  invalidate(ids: number[]): Promise<unknown>;
}

/** Opens one more cache in front of `load`. */
export type Join = (load: Get, place: Place) => Promise<Member>;

export function herdgateMember(options?: CacheOptions, use: Use = direct): Join {
  return async (load, place) => {
    const cache = await openCache(place, options);
    return {
      get: await use(cache, load),
      set: (value) => cache.set(keyOf(value.id), value),
      invalidate: (ids) => cache.invalidate(ids.map(keyOf)),
    };
  };
}

interface BentoOptions {
  maxItems?: number;
  /** The bus tells the other members' memory tiers of a write. */
  hasBus?: boolean;
  hardTimeout?: number;
  lockTimeout?: number;
  tags?(id: number): string[];
}

export function bentoMember(
  open: Connect,
  { maxItems = MAX_ENTRIES, hasBus = true, tags, ...rest }: BentoOptions = {},
): Join {
  return async (load, place) => {
    const cache = await openBentocache({ redis: await open(place), maxItems, hasBus, ...rest });
    return {
      get: (id) => cache.getOrSet({ key: keyOf(id), factory: () => load(id), tags: tags?.(id) }),
      set: (value) => cache.set({ key: keyOf(value.id), value }),
      invalidate: (ids) => cache.deleteMany({ keys: ids.map(keyOf) }),
    };
  };
}

/** It tells no other process of a write, which only helps it. */
export function layeredMember(open: Connect, maxItems: number): Join {
  return async (load, place) => {
    const loader = await openLayeredLoader(load, { redis: await open(place), memory: { maxItems } });
    return {
      get: (id) => loader.get(keyOf(id)) as Promise<Value>,
      set: (value) => loader.forceSetValue(keyOf(value.id), value),
      invalidate: (ids) => loader.invalidateCacheForMany(ids.map(keyOf)),
    };
  };
}

/** The three that the storms compare with. */
export function stormPeers(open = connect, bento?: BentoOptions): Record<string, Join> {
  return {
    bentocache: bentoMember(open, bento),
    async 'async-cache-dedupe'(load, place) {
      const cache = await dedupeCache(load, await open(place));
      return {
        get: (id) => cache.product(id),
        set: (value) => cache.set('product', `product~${value.id}`, value, TTL_MS / 1000),
        // As text, because it takes the id 0 for "all".
        invalidate: (ids) => Promise.all(ids.map((id) => cache.clear('product', `${id}`))),
      };
    },
    async 'SET NX recipe'(load, place) {
      const redis = await open(place);
      return {
        get: await recipe(async () => redis)(load, place),
        set: (value) => redis.set(keyOf(value.id), JSON.stringify(value), 'PX', TTL_MS),
        invalidate: (ids) => redis.del(ids.map(keyOf)),
      };
    },
  };
}
