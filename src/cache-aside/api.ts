import type { Logger } from '../base/logger.js';
import type { RedisSource } from '../redis/client.js';
import type {
  BatchLoader,
  CallOptions,
  ClearOptions,
  GetOptions,
  Inspection,
  InvalidateOptions,
  Loader,
  ManyOptions,
  SetOptions,
  Tags,
} from './call-api.js';
import type { Wrapping } from './calls/wrap-api.js';
import type { CacheEvents, CacheStats } from './events.js';
import type { ValueType } from './values/kinds.js';

/** Bounds of the memory tier. */
export interface MemoryOptions {
  /** Default 100 000. */
  maxEntries?: number;
  /** An estimate of the heap used. Default 64 MiB. */
  maxBytes?: number;
}

/** When a name's circuit breaker opens, and for how long. */
export interface BreakerOptions {
  /** It opens when more than this percentage of the window's loads failed. Default 50. */
  errorThresholdPercentage?: number;
  /** The fewest loads in the window for it to open. Default 10. */
  volumeThreshold?: number;
  /** Default 10 000. */
  windowMs?: number;
  /** How long it stays open before one load may try. Default 5 000. */
  resetTimeoutMs?: number;
}

/** Options of `createCache`. Each option of a call can be given here as its default. */
// biome-ignore lint/suspicious/noExplicitAny: a default `ttlMs` function sees the values of every key
export interface CacheOptions extends CallOptions<any, unknown> {
  /** An ioredis or node-redis client, or a URL. Without it the cache serves one process, in memory. */
  redis?: RedisSource;
  /** Required with `redis`. Caches with the same namespace share their entries. */
  namespace?: string;
  /** The in-process tier, or `false` for none. */
  memory?: MemoryOptions | boolean;
  /** The classes whose instances may be cached. */
  types?: readonly ValueType[];
  /** Gives all callers the same value in place of a copy each, with plain objects and arrays frozen. */
  shareValues?: boolean;
  /** How long a dead process blocks a key. A live one renews its lease. Default 3 000. */
  leaseMs?: number;
  /** How long Redis may make no progress before calls go on without it. Default 250. */
  storeTimeoutMs?: number;
  /** How long a memory copy is trusted while invalidations cannot be heard. Default 5 000. */
  outageTtlMs?: number;
  /** The loaders' circuit breakers, or `false` for none. */
  breaker?: BreakerOptions | boolean;
  /** The most loaders that this process runs at once. The default follows how fast the source answers. */
  maxConcurrentLoads?: 'adaptive' | number;
  /** The most loaders that all processes of the namespace run at once. Default: no cap. */
  maxFleetLoads?: number;
  /** Is given all work that outlives a call, for platforms that freeze a process after its response. */
  waitUntil?: (work: Promise<unknown>) => void;
  /** Told of outages, open breakers, lost leases and calls that go uncached, or `false`. Default: the console. */
  logger?: Logger | false;
}

/**
 * A cache that lets one caller in the fleet rebuild a key. Reads go on when Redis fails. A write that Redis did not
 * confirm takes effect in this process, rejects with `StoreUnavailableError`, and is replayed as an invalidation.
 */
export interface Cache extends Wrapping {
  readonly namespace: string;

  /** The key's value: from memory, from Redis, from another caller's load, or from `loader`. */
  getOrRebuild<T, Fallback = never>(
    key: string,
    loader: Loader<T>,
    options?: CallOptions<NoInfer<T>, Fallback>,
  ): Promise<T | Fallback>;

  /** The values in the order of `keys`. `loader` gets only the keys that nobody has or is loading. */
  getOrRebuildMany<T, Fallback = never>(
    keys: readonly string[],
    loader: BatchLoader<T>,
    options?: ManyOptions<NoInfer<T> | undefined, Fallback>,
  ): Promise<(T | Fallback | undefined)[]>;

  /** Rebuilds the key now, while other callers keep hitting, and resolves to the new value. A write in between wins. */
  refresh<T>(key: string, loader: Loader<T>, options?: CallOptions<NoInfer<T>, unknown>): Promise<T>;

  /** The state of a key. It never loads. */
  inspect(key: string, options?: GetOptions): Promise<Inspection>;

  /** A fresh value, or `undefined`. It never loads, and never waits for a load. */
  get<T = unknown>(key: string, options?: GetOptions): Promise<T | undefined>;

  /** Stores a value, overruling a rebuild in flight. */
  set<T>(key: string, value: T, options?: SetOptions<NoInfer<T>>): Promise<void>;

  /** Removes keys, stale copies included. The result of a load that began earlier is not stored. */
  invalidate(keys: string | readonly string[], options?: InvalidateOptions): Promise<void>;

  /** Removes every entry that has one of the tags, at a cost that does not depend on their number. */
  invalidateTags(tags: Tags, options?: InvalidateOptions): Promise<void>;

  /** Removes every entry of the namespace, in all scopes. */
  clear(options?: ClearOptions): Promise<void>;

  /** Adds a listener, and returns a function that removes it. A listener that throws breaks no call. */
  on<Name extends keyof CacheEvents>(event: Name, listener: (event: CacheEvents[Name]) => unknown): () => void;

  /** This process's counters and state. */
  stats(): CacheStats;

  /** Resolves once Redis answers, or rejects with `StoreUnavailableError`. Calls work without it. */
  ready(): Promise<void>;

  /** Rejects waiting callers, aborts loaders, frees leases and closes the connections that the cache opened. */
  close(): Promise<void>;
}
