import { cacheMetrics } from './cache.js';
import type { Client } from './definitions.js';
import { lockMetrics } from './locks.js';
import { type Sources, type Stop, stopAll } from './sources.js';

/** Feeds a client's metrics from more sources. */
export type Feed = (sources: Sources) => Stop;

/** Creates every metric on a client. Those of a part that is never fed have no series. */
export function createMetrics(client: Client): Feed {
  const watchCache = cacheMetrics(client);
  const watchLocks = lockMetrics(client);
  return ({ cache, locks, maxNames }) =>
    stopAll([cache && watchCache(cache, maxNames), locks && watchLocks(locks, maxNames)]);
}
