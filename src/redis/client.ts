import { UsageError } from '../base/errors.js';
import { invalidOption } from '../base/options.js';

/**
 * An ioredis `Redis` or `Cluster` (version 5.11 or 6), or a node-redis client from `createClient`, `createCluster` or
 * `createSentinel` (version 5 or 6). Typed by shape, so that the classes of any of these versions fit.
 */
export type RedisClient =
  | { readonly status: string; readonly isCluster: boolean; evalsha(...args: never[]): unknown }
  | { readonly isOpen: boolean; evalSha(...args: never[]): unknown };

/**
 * A client of yours, which stays open, or a `redis://`, `rediss://`, `valkey://` or `valkeys://` URL, for a connection
 * that herdgate owns.
 */
export type RedisSource = RedisClient | string;

const SCHEME = /^(?:redis|valkey)(s?):\/\//i;

const hasMethod = (value: unknown, name: string): boolean =>
  typeof (value as Record<string, unknown> | null | undefined)?.[name] === 'function';

const refusal = (name: string, problem: string): UsageError =>
  new UsageError('INVALID_OPTION', `Option ${name} ${problem}`);

export function isRedisClient(value: unknown): value is RedisClient {
  if (hasMethod(value, 'evalSha')) return typeof (value as { isOpen?: unknown }).isOpen === 'boolean';
  return hasMethod(value, 'evalsha') && typeof (value as { status?: unknown }).status === 'string';
}

/** Refuses a client or URL that cannot be served. */
export function checkRedis(value: unknown, name: string): RedisSource {
  if (typeof value === 'string' || value instanceof URL) return checkUrl(String(value).trim(), name);
  if (!isRedisClient(value)) {
    throw invalidOption(name, 'an ioredis client, as in `new Redis(options)`, a node-redis client, or a URL', value);
  }
  const problem = 'evalSha' in value ? problemOfNodeRedis(value) : undefined;
  if (problem) throw refusal(name, problem);
  return value;
}

function problemOfNodeRedis(client: object): string | undefined {
  if (!hasMethod(client, 'destroy')) return 'is an old node-redis client. Pass its URL, or upgrade to version 5';
  if ('totalClients' in client) {
    return 'is a pool, whose commands can overtake each other. Pass a client from `createClient`, or its URL';
  }
  return undefined;
}

/** The text may hold a password, so no message shows it. */
function checkUrl(text: string, name: string): string {
  if (!SCHEME.test(text) || !URL.canParse(text)) throw refusal(name, 'must be a URL such as redis://localhost:6379');
  const { username, password, pathname, searchParams } = new URL(text);
  if (!/^(\d+\/?)?$/.test(pathname.slice(1) || (searchParams.get('db') ?? ''))) {
    throw refusal(name, 'has a database that is not a number. Write it as in redis://localhost:6379/2');
  }
  try {
    decodeURIComponent(`${username}:${password}`);
  } catch {
    throw refusal(name, 'has a stray % in its user or password. Write them with encodeURIComponent');
  }
  // ioredis knows only its own scheme, and turns TLS on only for `rediss://` in lower case.
  return text.replace(SCHEME, (_, secure: string) => (secure ? 'rediss://' : 'redis://'));
}
