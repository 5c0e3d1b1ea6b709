import type { Redis } from 'ioredis';
import { StoreUnavailableError } from '../../../base/errors.js';
import { isCluster } from '../../redis-link/client.js';
import type { RedisLink } from '../../redis-link/link.js';

/** The `WAIT` that each connection is about to send. The writes of one batch share it. */
const upcoming = new WeakMap<Redis, { replicas: number; count: Promise<number> }>();

function masterOf(link: RedisLink, key: string): Redis | undefined {
  const { client } = link;
  if (!isCluster(client)) return client;
  const address = client.slots[link.slot(key)]?.[0];
  return client.nodes('master').find(({ options }) => `${options.host}:${options.port}` === address);
}

function countReplicas(link: RedisLink, key: string, master: Redis, replicas: number, ms: number): Promise<number> {
  const shared = upcoming.get(master);
  if (shared && shared.replicas >= replicas) return shared.count;
  const count = new Promise(setImmediate).then(() => {
    upcoming.delete(master);
    return link.send(key, () => master.wait(replicas, Math.ceil(ms)));
  });
  upcoming.set(master, { replicas, count });
  return count;
}

/** Runs `write`, and if its reply is positive, rejects unless that many replicas have it within `waitMs`. */
export async function replicated<Reply>(
  link: RedisLink,
  key: string,
  replicas: number,
  waitMs: number,
  write: () => Promise<Reply>,
): Promise<Reply> {
  const reply = await write();
  if (Number(reply) <= 0) return reply;
  // WAIT speaks for the connection that it is sent on. After a reconnect, that may be to a master without the write.
  const master = masterOf(link, key);
  const stream = master?.stream;
  const count = master ? Number(await countReplicas(link, key, master, replicas, waitMs)) : 0;
  if (master?.stream !== stream) throw new StoreUnavailableError('Redis reconnected before its replicas confirmed');
  if (count < replicas) throw new StoreUnavailableError(`${count} of ${replicas} replicas confirmed in ${waitMs} ms`);
  return reply;
}
