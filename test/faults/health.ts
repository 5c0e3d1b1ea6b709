import type { Cache } from 'herdgate';

/** Whether a cache has both of its connections, and owes Redis no write. */
export function isHealthy(cache: Cache) {
  const { commands, subscriber, unconfirmedWrites } = cache.stats().redis;
  return commands === 'up' && subscriber === 'up' && unconfirmedWrites === 0;
}
