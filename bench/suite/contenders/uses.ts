// The ways in which an app calls the cache, other than a bare `getOrRebuild`.
import { SingleFlight } from 'herdgate';
import { direct, keyOf, TTL_MS, type Use } from './caches.js';
import type { Value } from './values.js';

/** Three call sites, each with an options literal of its own shape. */
export const withOptions: Use = (cache, load) => (id) => {
  const site = id % 3;
  if (site === 0) return cache.getOrRebuild(keyOf(id), () => load(id), { ttlMs: TTL_MS });
  if (site === 1) return cache.getOrRebuild(keyOf(id), () => load(id), { ttlMs: TTL_MS, staleMs: 30_000 });
  return cache.getOrRebuild(keyOf(id), () => load(id), { name: 'product', staleIfErrorMs: 60_000, waitMs: 2000 });
};

export const wrapped: Use = (cache, load) => cache.wrap('product', load);

export const wrappedObject: Use = (cache, load) => {
  const find = cache.wrap('product', (query: { id: number; locale: string; page: { size: number } }) => load(query.id));
  return (id) => find({ id, locale: 'nl', page: { size: 20 } });
};

/** What an app without `wrap` writes for an object argument. */
export const stringifiedObject: Use = (cache, load) => (id) => {
  const query = { id, locale: 'nl', page: { size: 20 } };
  return cache.getOrRebuild(`product:${JSON.stringify(query)}`, () => load(query.id));
};

export const decorated: Use = (cache, load) => {
  class Products {
    @SingleFlight({ cache })
    find(id: number): Promise<Value> {
      return load(id);
    }
  }
  const products = new Products();
  return (id) => products.find(id);
};

/** Two tags built for each call: one of the entry's own, and one that it shares. */
export const tagged: Use = (cache, load) => (id) =>
  cache.getOrRebuild(keyOf(id), () => load(id), { tags: [keyOf(id), `seller:${id % 100}`] });

/** `count` tags for each entry, from a pool of a hundred such sets. */
export function manyTags(count: number): Use {
  const sets = Array.from({ length: 100 }, (_, set) => Array.from({ length: count }, (_, n) => `tag:${set}:${n}`));
  return (cache, load) => (id) => cache.getOrRebuild(keyOf(id), () => load(id), { tags: sets[id % 100] });
}

let tenant = '';
const tenants = Array.from({ length: 50 }, (_, n) => `tenant-${n}`);

/** A variable stands in for the app's async context, whose cost is not the cache's. */
export const currentTenant = (): string => tenant;

export const asTenant: Use = (cache, load) => {
  const get = direct(cache, load);
  return (id) => {
    tenant = tenants[id % tenants.length] as string;
    return get(id);
  };
};

export const withListeners: Use = (cache, load) => {
  for (const event of ['result', 'loadStart', 'load', 'wait'] as const) cache.on(event, () => {});
  return direct(cache, load);
};

export const withPrometheus: Use = async (cache, load) => {
  const [{ Registry }, { registerMetrics }] = await Promise.all([import('prom-client'), import('herdgate/prometheus')]);
  registerMetrics(new Registry(), { cache });
  return direct(cache, load);
};
