// An app's client with default options, from any of the libraries that herdgate takes. Workers import this too.

/** Package names: node-redis is `redis`. */
export type Library = 'ioredis' | 'ioredis5' | 'redis' | 'redis5';

/** The library of the suites that run on more than one. */
export let library: Library = 'ioredis';

/** Call it before importing such a suite. It holds for the test file that calls it. */
export function useLibrary(chosen: Library) {
  library = chosen;
}

type Address = { host: string; port: number };

/** One of `port`, `url`, `seeds` or `sentinels` with `name`. Anything else is an option of the client. */
export interface Target {
  port?: number;
  url?: string;
  seeds?: Address[];
  sentinels?: Address[];
  name?: string;
  [option: string]: unknown;
}

const host = '127.0.0.1';
const ignore = () => {};

/** With `wait: false`, a node-redis client is still connecting, as an ioredis client always is. */
export async function connect(target: Target, { library: name = library as string, wait = true } = {}) {
  const { Redis, Cluster, createClient, createCluster, createSentinel } = await import(name);
  const { port, url, seeds, sentinels, ...options } = target;
  if (Redis) {
    const create = () => (url ? new Redis(url, options) : new Redis({ host, port, sentinels, ...options }));
    return (seeds ? new Cluster(seeds, options) : create()).on('error', ignore);
  }
  let client: ReturnType<typeof createClient>;
  if (seeds) client = createCluster({ rootNodes: seeds.map((socket) => ({ socket: { ...socket } })), ...options });
  else if (sentinels) client = createSentinel({ sentinelRootNodes: sentinels, ...options });
  else client = createClient({ url: url ?? `redis://${host}:${port}`, ...options });
  const connecting = client.on('error', ignore).connect();
  if (wait) await connecting;
  else connecting.catch(ignore);
  return client;
}

/** Takes a URL too, and leaves it alone. */
export async function disconnect(client) {
  if (client.status) client.disconnect();
  else if (client.isOpen) await client.destroy();
}
