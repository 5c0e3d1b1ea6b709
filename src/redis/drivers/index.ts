import type { Cluster, Redis } from 'ioredis';
import type { RedisSource } from '../client.js';
import type { RedisDriver } from '../driver.js';
import { IoredisDriver } from './ioredis.js';
import { IoredisClusterDriver } from './ioredis-cluster.js';
import { NodeRedisDriver } from './node-redis.js';
import { type NodeRedisCluster, NodeRedisClusterDriver } from './node-redis-cluster.js';
import { type NodeRedisSentinel, NodeRedisSentinelDriver } from './node-redis-sentinel.js';
import type { NodeRedis } from './node-redis-shared.js';

/** The driver for what `checkRedis` has accepted. `onConnection` is called when a connection is ready or replaced. */
export function openDriver(source: RedisSource, onConnection: () => void): RedisDriver {
  if (typeof source === 'string') return new IoredisDriver(source, onConnection);
  const client: object = source;
  if ('nodeByAddress' in client) return new NodeRedisClusterDriver(client as NodeRedisCluster, onConnection);
  if ('getMasterNode' in client) return new NodeRedisSentinelDriver(client as NodeRedisSentinel, onConnection);
  if ('evalSha' in source) return new NodeRedisDriver(client as NodeRedis, onConnection);
  return source.isCluster
    ? new IoredisClusterDriver(source as Cluster, onConnection)
    : new IoredisDriver(source as Redis, onConnection);
}
