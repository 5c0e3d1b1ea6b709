import { setTimeout as sleep } from 'node:timers/promises';
import { createCache } from 'herdgate';
import { gate } from '../support/gate.js';
import { notify, serve } from '../support/worker.js';

class DatabaseError extends Error {}

let cache: ReturnType<typeof createCache>;
let release = gate();

serve({
  async open(options) {
    await cache?.close();
    release = gate();
    cache = createCache({ storeTimeoutMs: 10_000, ...options });
    await cache.ready();
  },
  /** The distinct values that `callers` concurrent calls get. The loader waits for `release`. */
  async stampede(key, callers, options) {
    const loader = async () => {
      notify('loading', process.pid);
      await release.opened;
      return process.pid;
    };
    const calls = Array.from({ length: callers }, () => cache.getOrRebuild(key, loader, options));
    return [...new Set(await Promise.all(calls))];
  },
  release: () => release.open(),
  loads: () => Object.values(cache.stats().loads).reduce((sum, count) => sum + count),
  async failFor(key, until) {
    const seen = { calls: 0, foreign: 0 };
    const loader = () => sleep(20).then(() => Promise.reject(new DatabaseError()));
    const client = async () => {
      while (Date.now() < until) {
        const error = await cache.getOrRebuild(key, loader).catch((error) => error);
        seen.calls++;
        if (!(error instanceof DatabaseError)) seen.foreign++;
        await sleep(2);
      }
    };
    await Promise.all(Array.from({ length: 20 }, client));
    return seen;
  },
  /** Steady traffic. Returns how many calls each source served. */
  async traffic(key, until, options) {
    const sources = {};
    const onResult = ({ source }) => {
      sources[source] = (sources[source] ?? 0) + 1;
    };
    const calls = [];
    while (Date.now() < until) {
      calls.push(cache.getOrRebuild(key, () => sleep(60, 'row'), { ...options, onResult }));
      await sleep(2);
    }
    await Promise.all(calls);
    return sources;
  },
});
