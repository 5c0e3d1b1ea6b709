import { redisStore } from 'herdgate/lock/redis';
import { Cluster, Redis } from 'ioredis';
import type { Address, OpenedStore } from '../contract.js';

const host = '127.0.0.1';

export function open({ ports, config }: Address): OpenedStore {
  const client =
    config === 'cluster'
      ? new Cluster(
          ports.map((port) => ({ host, port })),
          { keyPrefix: 'app:' },
        )
      : new Redis({ host, port: ports[0] });
  client.on('error', () => {});
  return { store: redisStore(client), close: () => client.disconnect() };
}
