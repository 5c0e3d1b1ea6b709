// The ways in which an app calls the cache, other than a bare `getOrRebuild`.
import { type CallOptions, SingleFlight } from 'herdgate';
import { together } from '../harness/loop.js';
import { direct, type Get, keyOf, TTL_MS, type Use } from './caches.js';
import { tiny, type Value } from './values.js';
import { fill } from './workloads.js';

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

export const calledWith =
  (options: CallOptions<Value>): Use =>
  (cache, load) =>
  (id) =>
    cache.getOrRebuild(keyOf(id), () => load(id), options);

export const wrappedMany: Use = (cache, load) =>
  cache.wrapMany('product', async (ids: number[]) => {
    const values = await Promise.all(ids.map(load));
    return new Map(values.map((value) => [value.id, value]));
  }) as Get;

/** One of the entry's own, and one that it shares. */
export const tagsOf = (id: number): string[] => [keyOf(id), `seller:${id % 100}`];

export const tagged: Use = (cache, load) => (id) => cache.getOrRebuild(keyOf(id), () => load(id), { tags: tagsOf(id) });

/** `count` tags for each entry, from a pool of a hundred such sets. */
function tagSets(count: number): (id: number) => string[] {
  const sets = Array.from({ length: 100 }, (_, set) => Array.from({ length: count }, (_, n) => `tag:${set}:${n}`));
  return (id) => sets[id % 100] as string[];
}

export function manyTags(count: number): Use {
  const setOf = tagSets(count);
  return (cache, load) => (id) => cache.getOrRebuild(keyOf(id), () => load(id), { tags: setOf(id) });
}

export function resultTagged(count: number): Use {
  const setOf = tagSets(count);
  return calledWith({ resultTags: ({ id }) => setOf(id) });
}

const PARTS = 5000;

/** Each load makes `count` cached calls, which go round keys that are warm. */
export function nested(count: number, options?: CallOptions<Value>): Use {
  return async (cache, load) => {
    const part = (n: number): Promise<Value> => cache.getOrRebuild(`part:${n % PARTS}`, () => tiny(n % PARTS), options);
    await fill(part, PARTS);
    return (id) =>
      cache.getOrRebuild(keyOf(id), async () => {
        await together(count, (n) => part(id * count + n));
        return load(id);
      });
  };
}

/** Every hundredth call first invalidates a key that no entry was built from. */
export function amidWrites(use: Use = direct): Use {
  return async (cache, load) => {
    const get = await use(cache, load);
    let calls = 0;
    return (id) => (++calls % 100 === 0 ? cache.invalidate(`part:${PARTS + calls}`).then(() => get(id)) : get(id));
  };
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
