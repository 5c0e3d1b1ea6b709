import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Cluster, Redis, type RedisOptions } from 'ioredis';
import { freePort, program, startServer, tempDir, until } from './server.js';

const host = '127.0.0.1';
const quiet = <Client extends Redis | Cluster>(client: Client) => {
  client.on('error', () => {});
  return client;
};

/** What an ioredis client needs behind twemproxy, which closes the connection on HELLO, INFO and CLIENT. */
export const NO_HANDSHAKE = { protocol: 2, enableReadyCheck: false, disableClientInfo: true } as const;

/** Sends one command on a connection of its own. */
async function callOnce(port: number, name: string, ...args: (string | number)[]) {
  const client = quiet(new Redis({ host, port, retryStrategy: () => null, ...NO_HANDSHAKE }));
  try {
    return await client.call(name, ...args);
  } finally {
    client.disconnect();
  }
}

/** A real redis-server. `config` holds lines of redis.conf. `stop` also closes the clients made by `client`. */
export async function startRedis(config: string[] = [], flags: string[] = []) {
  const port = await freePort();
  const dir = tempDir('redis');
  const file = join(dir, 'redis.conf');
  writeFileSync(file, [`bind ${host}`, `port ${port}`, `dir ${dir}`, 'save ""', ...config].join('\n'));
  const server = await startServer({
    command: [program('redis-server'), file, ...flags],
    dir,
    isUp: () => callOnce(port, 'ping'),
  });
  const clients: Redis[] = [];
  return {
    ...server,
    port,
    url: `redis://${host}:${port}`,
    call: (name: string, ...args: (string | number)[]) => callOnce(port, name, ...args),
    client(options: RedisOptions = {}) {
      const client = quiet(new Redis({ host, port, ...options }));
      clients.push(client);
      return client;
    },
    async stop() {
      for (const client of clients) client.disconnect();
      await server.stop();
    },
  };
}

export type RedisServer = Awaited<ReturnType<typeof startRedis>>;

/** A Cluster of masters without replicas, with the slots split evenly. */
export async function startCluster(size = 3) {
  const busPorts = await Promise.all(Array.from({ length: size }, freePort));
  const nodes = await Promise.all(
    busPorts.map((bus) => startRedis(['cluster-enabled yes', `cluster-port ${bus}`, 'cluster-node-timeout 5000'])),
  );
  for (const [index, node] of nodes.entries()) {
    const bound = (at: number) => Math.floor((16384 * at) / size);
    await node.call('cluster', 'addslotsrange', bound(index), bound(index + 1) - 1);
    await node.call('cluster', 'set-config-epoch', index + 1);
  }
  for (const node of nodes) {
    for (const [index, other] of nodes.entries()) await node.call('cluster', 'meet', host, other.port, busPorts[index]);
  }
  for (const node of nodes) await until(async () => String(await node.call('cluster', 'info')).includes('state:ok'));
  const seeds = nodes.map(({ port }) => ({ host, port }));
  const clients: Cluster[] = [];
  return {
    nodes,
    seeds,
    client(options = {}) {
      const client = quiet(new Cluster(seeds, options));
      clients.push(client);
      return client;
    },
    async stop() {
      for (const client of clients) client.disconnect();
      await Promise.all(nodes.map((node) => node.stop()));
    },
  };
}

/** A Redis in Cluster mode that owns all slots. Like a managed one with many shards, it refuses keys of two slots. */
export async function startOneAddressCluster() {
  const { nodes, stop } = await startCluster(1);
  return { nodes, port: nodes[0].port, url: nodes[0].url, stop };
}

/** twemproxy before two servers. `pool` holds further lines of its configuration. */
export async function startTwemproxy(pool = ['hash_tag: "{}"']) {
  const [port, statsPort, ...nodes] = await Promise.all([freePort(), freePort(), startRedis(), startRedis()]);
  const dir = tempDir('twemproxy');
  const file = join(dir, 'nutcracker.yml');
  const servers = nodes.map((node, index) => ` - ${host}:${node.port}:1 shard${index}`);
  writeFileSync(
    file,
    ['main:', `listen: ${host}:${port}`, 'redis: true', ...pool, 'servers:', ...servers].join('\n  '),
  );
  const proxy = await startServer({
    command: [program('nutcracker'), '-c', file, '-a', host, '-s', String(statsPort)],
    dir,
    isUp: () => callOnce(port, 'ping'),
  });
  const stop = () => Promise.all([proxy, ...nodes].map((server) => server.stop()));
  return { nodes, port, url: `redis://${host}:${port}`, stop };
}

/** A master, its replica and one Sentinel, ready to fail over. `options` are what an ioredis client needs. */
export async function startSentinel() {
  const master = await startRedis(['repl-diskless-sync-delay 0']);
  const replica = await startRedis([`replicaof ${host} ${master.port}`, 'repl-diskless-sync-delay 0']);
  await until(async () => String(await replica.call('info', 'replication')).includes('master_link_status:up'));
  const sentinel = await startRedis(
    [
      `sentinel monitor main ${host} ${master.port} 1`,
      'sentinel down-after-milliseconds main 1000',
      'sentinel failover-timeout main 3000',
    ],
    ['--sentinel'],
  );
  await until(async () =>
    /master-link-status\W+ok/.test(JSON.stringify(await sentinel.call('sentinel', 'replicas', 'main'))),
  );
  const options = { sentinels: [{ host, port: sentinel.port }], name: 'main' };
  return {
    master,
    replica,
    sentinel,
    options,
    client: (more: RedisOptions = {}) => sentinel.client({ ...options, ...more }),
    stop: () => Promise.all([sentinel.stop(), master.stop(), replica.stop()]),
  };
}
