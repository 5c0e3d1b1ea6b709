import { once } from 'node:events';
import { Cluster, Redis } from 'ioredis';
import type { Place } from '../harness/row.js';

export const host = '127.0.0.1';

export type Connect = (place: Place, enableAutoPipelining?: boolean) => Promise<Redis>;

async function whenReady(client: Redis): Promise<Redis> {
  await once(client, 'ready');
  // Storms kill Redis, and ioredis prints every error that has no listener.
  return client.on('error', () => {});
}

export const connect: Connect = ({ port }, enableAutoPipelining = false) =>
  whenReady(new Redis({ host, port, enableAutoPipelining }));

/** While Redis is away its commands fail at once, in place of waiting for over a minute. */
export const connectFailingFast: Connect = ({ port }) =>
  whenReady(new Redis({ host, port, enableOfflineQueue: false, maxRetriesPerRequest: 0 }));

/** Typed as one Redis, because not every peer's types admit the Cluster that its code accepts. */
export const connectCluster: Connect = ({ port }, enableAutoPipelining = false) =>
  whenReady(new Cluster([{ host, port }], { enableAutoPipelining }) as unknown as Redis);

/** For herdgate, which takes either client, with the options that its users would have. */
export const connectNodeRedis: Connect = async ({ port }) => {
  const { createClient } = await import('@redis/client');
  return (await createClient({ socket: { host, port } }).connect()) as unknown as Redis;
};

/** A peer with and without auto-pipelining, of which the report keeps the better. */
export function bothWays<T>(name: string, make: (open: Connect) => T, open = connect): Record<string, T> {
  return { [name]: make(open), [`${name} (auto-pipelined)`]: make((place) => open(place, true)) };
}

/** Gathers the calls of one tick into requests of at most 64. */
export function batched<In, Out>(send: (inputs: In[]) => Promise<Out[]>): (input: In) => Promise<Out> {
  let inputs: In[] = [];
  let waiters: ((output: Out) => void)[] = [];
  function flush(): void {
    if (inputs.length === 0) return;
    const resolvers = waiters;
    void send(inputs).then((outputs) => {
      for (const [at, resolve] of resolvers.entries()) resolve(outputs[at] as Out);
    });
    inputs = [];
    waiters = [];
  }
  return (input) =>
    new Promise((resolve) => {
      waiters.push(resolve);
      if (inputs.push(input) === 64) flush();
      else if (inputs.length === 1) process.nextTick(flush);
    });
}

/** Runs a line of Lua for each of a tick's calls, with `key` and `arg` set, in one script. */
export async function batchedLua(redis: Redis, line: string): Promise<(call: [string, string]) => Promise<unknown>> {
  const source = `local out = {} for i, key in ipairs(KEYS) do local arg = ARGV[i] out[i] = ${line} end return out`;
  const sha = (await redis.script('LOAD', source)) as string;
  return batched((calls) => {
    const args = calls.map(([key]) => key).concat(calls.map(([, arg]) => arg));
    return redis.evalsha(sha, calls.length, args as never) as Promise<unknown[]>;
  });
}
