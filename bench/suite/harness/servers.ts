import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { Redis } from 'ioredis';
import { startEtcd } from '../../../test/support/etcd.js';
import { startMariaDb } from '../../../test/support/mariadb.js';
import { startPostgres } from '../../../test/support/postgres.js';
import { startCluster, startRedis } from '../../../test/support/redis.js';
import { startZooKeeper } from '../../../test/support/zookeeper.js';
import type { RedisUse, ServerName } from './row.js';

interface Node {
  port: number;
  stop(): Promise<unknown>;
}

/** A Redis behind a proxy that holds each request for a millisecond. */
async function startDelayedRedis(): Promise<Node> {
  const redis = await startRedis();
  const proxy = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: redis.port, host: '127.0.0.1', noDelay: true });
    client.on('data', (chunk) => setTimeout(() => upstream.write(chunk), 1));
    upstream.pipe(client);
    for (const socket of [client, upstream]) socket.on('error', () => {});
  }).listen(0, '127.0.0.1');
  await once(proxy, 'listening');
  return { port: (proxy.address() as AddressInfo).port, stop: () => redis.stop().finally(() => proxy.close()) };
}

const durable = true;

/** Each starts a server, and gives its nodes. */
export const servers: Record<ServerName, () => Promise<Node[]>> = {
  redis: async () => [await startRedis()],
  'redis-and-postgres': () => Promise.all([startRedis(), startPostgres()]),
  'redis-fsync': async () => [await startRedis(['appendonly yes', 'appendfsync always'])],
  'redis-delayed': async () => [await startDelayedRedis()],
  cluster: async () => (await startCluster()).nodes,
  // One address, on which a command may still name the keys of one slot only.
  sharded: async () => (await startCluster(1)).nodes,
  redlock: () => Promise.all([startRedis(), startRedis(), startRedis()]),
  postgres: async () => [await startPostgres({ durable })],
  mariadb: async () => [await startMariaDb({ durable })],
  zookeeper: async () => [await startZooKeeper({ durable })],
  etcd: async () => [await startEtcd({ durable })],
};

/** Starts counting on the Redis at `port`. The function that it returns stops, and tells what was used. */
export async function redisUse(port: number | undefined): Promise<() => Promise<RedisUse>> {
  if (port === undefined) return async () => ({ commands: Number.NaN, bytes: Number.NaN });
  const redis = new Redis(port, '127.0.0.1').on('error', () => {});
  const read = async (): Promise<RedisUse> => {
    const info = await redis.info();
    const field = (name: string): number => Number(info.match(new RegExp(`^${name}:(\\d+)`, 'm'))?.[1]);
    return { commands: field('total_commands_processed'), bytes: field('used_memory') - field('mem_clients_normal') };
  };
  const before = await read();
  return async () => {
    const after = await read().finally(() => redis.disconnect());
    // The first INFO is counted by the second.
    return { commands: after.commands - before.commands - 1, bytes: after.bytes - before.bytes };
  };
}
