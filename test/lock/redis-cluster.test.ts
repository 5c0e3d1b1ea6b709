// needs: redis
import { startCluster } from '../support/redis.js';
import { lockContract } from './contract.js';

lockContract('Redis Cluster, under a keyPrefix', {
  opener: new URL('stores/redis.ts', import.meta.url),
  async start() {
    const cluster = await startCluster();
    return { ports: cluster.seeds.map(({ port }) => port), config: 'cluster', stop: cluster.stop };
  },
  lacks: ['proxy'],
});
