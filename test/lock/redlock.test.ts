// needs: redis
import { type RedisServer, startRedis } from '../support/redis.js';
import { lockContract } from './contract.js';

let nodes: RedisServer[];

lockContract('Redlock', {
  opener: new URL('stores/redlock.ts', import.meta.url),
  async start() {
    nodes = await Promise.all([1, 2, 3, 4, 5].map(() => startRedis()));
    return { ports: nodes.map(({ port }) => port), stop: () => Promise.all(nodes.map((node) => node.stop())) };
  },
  lacks: ['shared', 'fences', 'order'],
  isAcquire: (request) => request.includes('\nknock\r'),
  isRelease: (request) => request.includes('\nrelease\r'),
});
