import * as current from 'herdgate/lock/redis';
import { Cluster, Redis } from 'ioredis';
import type { Address, OpenedStore } from '../contract.js';

export const entry = 'rebuild-lock/stores/redis/index';

const host = '127.0.0.1';

function connect(servers: { host: string; port: number }[], config: unknown) {
  if (config === 'cluster') return new Cluster(servers, { keyPrefix: 'app:[*]' });
  const { sentinel } = (config ?? {}) as { sentinel?: number };
  if (!sentinel) return new Redis(servers[0]);
  // The client asks the Sentinel for the master, and reaches it through the suite's proxy where there is one.
  const natMap = (address: string) => (address.endsWith(`:${sentinel}`) ? null : servers[0]);
  return new Redis({ sentinels: [{ host, port: sentinel }], name: 'main', natMap });
}

export function open({ ports, config }: Address, _leaseMs: number, { redisStore } = current): OpenedStore {
  const client = connect(
    ports.map((port) => ({ host, port })),
    config,
  );
  client.on('error', () => {});
  return { store: redisStore(client), close: () => client.disconnect() };
}
