import { Redis } from 'ioredis';
import { startCluster, startRedis } from '../../../test/support/redis.js';
import type { RedisUse, ServerName } from './row.js';

interface Server {
  port: number;
  stop(): Promise<unknown>;
}

export const servers: Record<ServerName, () => Promise<Server>> = {
  redis: () => startRedis(),
  'redis-delayed': () => startRedis(),
  async cluster() {
    const { seeds, stop } = await startCluster();
    return { port: seeds[0]?.port ?? 0, stop };
  },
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
