import { type CacheOptions, createCache } from 'herdgate';
import type { TestContext } from 'vitest';
import { connect, disconnect } from '../support/clients.js';
import { type ProxiedConnection, startProxy } from '../support/proxy.js';
import { startRedis } from '../support/redis.js';
import { until } from '../support/server.js';
import { isHealthy } from './health.js';

export const isSubscriber = ({ opening }: ProxiedConnection) => /\r\nsubscribe\r\n/i.test(opening);

type ClientOptions = { port?: number; lazyConnect?: boolean };

/** For tests of an ordering, in which a held connection must not count as an outage. */
export const PATIENT = { storeTimeoutMs: 20_000 };

export async function elapsed(work: () => unknown) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** A Redis for one test. Each cache reaches it through a proxy of its own, on a client with default options. */
export async function startScene({ onTestFinished }: TestContext, config: string[] = []) {
  const server = await startRedis(config);
  onTestFinished(() => server.stop());

  async function create(options: CacheOptions = {}, client: ClientOptions | 'url' = {}) {
    const proxy = await startProxy(server.port);
    const redis =
      client === 'url'
        ? `redis://127.0.0.1:${proxy.port}`
        : await connect({ port: proxy.port, ...client }, { wait: false });
    const cache = createCache({ redis, namespace: 'app', jitter: 0, earlyRefresh: false, ...options });
    const links: string[] = [];
    cache.on('link', ({ part, state }) => links.push(`${part} ${state}`));
    onTestFinished(async () => {
      proxy.heal();
      await cache.close();
      await disconnect(redis);
      await proxy.stop();
    });
    const connections = () => [...proxy.connections];
    return {
      cache,
      proxy,
      links,
      subscriber: () => connections().findLast(isSubscriber),
      commands: () => connections().find((connection) => !isSubscriber(connection)),
      /** Lets the next request that contains `text` reach Redis, and holds its reply. */
      holdReplyTo: (text: string) =>
        new Promise<ProxiedConnection>((resolve) => {
          let asked: ProxiedConnection | undefined;
          proxy.onData = (direction, chunk, connection) => {
            if (direction === 'request' && chunk.includes(text)) asked ??= connection;
            if (direction !== 'reply' || connection !== asked) return;
            proxy.onData = undefined;
            connection.hold();
            resolve(connection);
          };
        }),
    };
  }

  async function open(options?: CacheOptions, client?: ClientOptions | 'url') {
    const node = await create(options, client);
    await until(async () => {
      await node.cache.ready();
      // Redis learns the scripts, so that each later step is one request.
      await node.cache.getOrRebuild('warm-up', () => 0);
      await node.cache.set('warm-up', 0);
      await node.cache.invalidate('warm-up');
      return isHealthy(node.cache);
    });
    node.links.length = 0;
    return node;
  }

  return {
    server,
    create,
    open,
    /** As its own replica it never gets to sync, and so keeps its data. */
    makeReadOnly: () => server.call('replicaof', '127.0.0.1', server.port),
    makeWritable: () => server.call('replicaof', 'no', 'one'),
  };
}
