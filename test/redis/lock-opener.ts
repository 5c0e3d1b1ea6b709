import * as current from 'herdgate/lock/redis';
import type { Address, OpenedStore } from '../lock/contract.js';
import { connect, disconnect } from '../support/clients.js';

export const entry = 'rebuild-lock/stores/redis/index';

const host = '127.0.0.1';

/** `config` says how to reach the ports: by a URL, or by a node-redis client of that kind. */
export async function open(
  { ports, config }: Address,
  _leaseMs: number,
  { redisStore } = current,
): Promise<OpenedStore> {
  const [port] = ports;
  if (config === 'url') return { store: redisStore(`redis://${host}:${port}`) };
  const targets = {
    cluster: { seeds: [{ host, port }], keyPrefix: 'app:' },
    sentinel: { sentinels: [{ host, port }], name: 'main' },
  };
  const target = targets[config as string] ?? { port };
  // The release takes only ioredis, so its cases also show that the two libraries share locks.
  const client = await connect(target, { library: redisStore === current.redisStore ? 'redis' : 'ioredis' });
  return { store: redisStore(client), close: () => disconnect(client) };
}
