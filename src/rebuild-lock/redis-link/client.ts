import { type Cluster, Redis } from 'ioredis';
import { ignore, UsageError } from '../../base/errors.js';
import { invalidOption } from '../../base/options.js';

/** An ioredis `Redis` or `Cluster`, version 5.11 or 6. Typed by shape, so that either version's classes fit. */
export interface RedisClient {
  readonly status: string;
  readonly isCluster: boolean;
  evalsha(...args: never[]): unknown;
}

/** A client of yours, which stays open, or a `redis://` or `rediss://` URL, for a connection that herdgate owns. */
export type RedisSource = RedisClient | string;

export type Client = Redis | Cluster;

export function isRedisClient(value: unknown): value is RedisClient {
  const client = value as Partial<RedisClient> | null | undefined;
  return typeof client?.evalsha === 'function' && typeof client.status === 'string';
}

export function checkRedis(value: unknown, name: string): RedisSource {
  if (typeof value === 'string' || value instanceof URL) {
    const url = String(value).trim();
    if (/^rediss?:\/\//i.test(url) && URL.canParse(url)) return url;
    // The text may hold a password, so the message leaves it out.
    throw new UsageError('INVALID_OPTION', `Option ${name} must be a URL such as redis://localhost:6379`);
  }
  if (isRedisClient(value)) return value;
  if (typeof (value as { evalSha?: unknown } | null)?.evalSha === 'function') {
    throw new UsageError('INVALID_OPTION', `Option ${name} is a node-redis client. Pass its URL, or an ioredis client`);
  }
  throw invalidOption(name, 'an ioredis client, as in `new Redis(options)`, or a redis:// URL', value);
}

export const isCluster = (client: Client): client is Cluster => client.isCluster;

/** Why a connection that herdgate owns is not ready, such as a wrong password. Nobody else can listen for that. */
export const connectErrors: WeakMap<Client, Error> = new WeakMap();

/** A connection that herdgate owns. Its errors surface through the commands that they fail. */
export function openClient(url: string): Redis {
  const client = new Redis(url, {
    lazyConnect: true,
    retryStrategy: (attempt) => Math.min(attempt * 50, 500),
    // A managed Redis moves its address to the new master, and leaves open connections on the old one.
    reconnectOnError: (error) => error.message.includes('READONLY'),
    disconnectTimeout: 100,
  });
  return client
    .on('error', (error) => connectErrors.set(client, error))
    .on('ready', () => connectErrors.delete(client));
}

/** A second connection to the same Redis, for subscribing. It never reconnects: its owner replaces it. */
export function openTwin(client: Client): Client {
  const options = { lazyConnect: false, enableOfflineQueue: true };
  const twin = isCluster(client)
    ? client.duplicate([], { ...options, clusterRetryStrategy: () => null })
    : client.duplicate({
        ...options,
        enableAutoPipelining: false,
        retryStrategy: () => null,
        sentinelRetryStrategy: () => null,
        disconnectTimeout: 100,
      });
  twin.on('error', ignore);
  return twin;
}
