// needs: redis
import { startSentinel } from '../support/redis.js';
import { lockContract } from './contract.js';

lockContract('Redis behind Sentinel', {
  opener: new URL('stores/redis.ts', import.meta.url),
  async start() {
    const { master, sentinel, stop } = await startSentinel();
    return { ports: [master.port], config: { sentinel: sentinel.port }, stop };
  },
  isAcquire: (request) => request.includes('\nwait|'),
  isRelease: (request) => request.includes('\nrelease|'),
});
