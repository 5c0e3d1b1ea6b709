import { createCache } from 'herdgate';
import { serve } from '../support/worker.js';

const open = (redis) => createCache({ redis, namespace: 'large', storeTimeoutMs: 30_000, leaseMs: 60_000 });
const keysOf = (count) => Array.from({ length: count }, (_, n) => `product:${n}`);

serve({
  async getMany(redis, count) {
    const [cache, keys] = [open(redis), keysOf(count)];
    const values = await cache.getOrRebuildMany(keys, (missing) => new Map(missing.map((key) => [key, { key }])));
    await cache.close();
    return values.filter(({ key }, index) => key === keys[index]).length;
  },
  async invalidate(redis, count) {
    const [cache, keys] = [open(redis), keysOf(count)];
    await cache.set(keys.at(-1), 'old');
    await cache.invalidate(keys);
    const left = await cache.get(keys.at(-1));
    await cache.close();
    return left;
  },
});
