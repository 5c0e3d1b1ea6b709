// needs: redis
import { type RedisServer, startRedis } from '../support/redis.js';
import { lockContract } from './contract.js';

let server: RedisServer;

lockContract('Redis', {
  opener: new URL('stores/redis.ts', import.meta.url),
  async start() {
    server = await startRedis();
    return { ports: [server.port], stop: server.stop };
  },
  isAcquire: (request) => request.includes('\nwait\r'),
  isRelease: (request) => request.includes('\nrelease\r'),
});
