// needs: redis
import { lockContract } from '../lock/contract.js';
import { startCluster, startRedis, startSentinel } from '../support/redis.js';

const opener = new URL('lock-opener.ts', import.meta.url);

lockContract('node-redis', {
  opener,
  async start() {
    const { port, stop } = await startRedis();
    return { ports: [port], stop };
  },
  isAcquire: (request) => request.includes('\nwait|'),
  isRelease: (request) => request.includes('\nrelease|'),
});

lockContract('a node-redis Cluster, under a keyPrefix', {
  opener,
  async start() {
    const { seeds, stop } = await startCluster();
    return { ports: [seeds[0].port], config: 'cluster', stop };
  },
  lacks: ['proxy'],
});

lockContract('node-redis through Sentinel', {
  opener,
  async start() {
    const { sentinel, stop } = await startSentinel();
    return { ports: [sentinel.port], config: 'sentinel', stop };
  },
  lacks: ['proxy'],
});
