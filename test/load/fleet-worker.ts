import { createCache } from 'herdgate';
import { notify, serve } from '../support/worker.js';

const { REDIS_URL: redis, NAMESPACE: namespace } = process.env;
const cache = createCache({ redis, namespace, maxFleetLoads: 4, leaseMs: 1500, storeTimeoutMs: 10_000 });

serve({
  ready: () => cache.ready(),
  /** Resolves to when each load began and ended, on the machine's monotonic clock. */
  load: (prefix: string, count: number) =>
    Promise.all(
      Array.from({ length: count }, (_, id) =>
        cache.getOrRebuild(`${prefix}:${id}`, async () => {
          const began = Number(process.hrtime.bigint());
          await new Promise((resolve) => setTimeout(resolve, 15));
          return [began, Number(process.hrtime.bigint())];
        }),
      ),
    ),
  hang(count: number) {
    let started = 0;
    const load = () => new Promise(() => ++started === count && notify('hung'));
    for (let id = 0; id < count; id++) void cache.getOrRebuild(`hung:${id}`, load);
  },
  close: () => cache.close(),
});
