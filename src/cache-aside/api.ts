import type { RedisSource } from '../rebuild-lock/redis-link/client.js';
import type { CacheEvents, CacheStats, ResultInfo } from './events.js';
import type { ValueType } from './values/kinds.js';

/** What a loader is told. `signal` and `stale` are built when first read, so destructure the context, do not spread it. */
export interface LoaderContext {
  readonly key: string;
  /** Aborts at `loadTimeoutMs` and on `close()`. A caller's own `signal` does not abort it: others may be waiting. */
  readonly signal: AbortSignal;
  /** The old value if one is still kept, for a conditional request. */
  readonly stale: unknown;
}

/** Builds a key's value. It runs in the async context of the call that supplied it. */
export type Loader<T> = (context: LoaderContext) => T | PromiseLike<T>;

/** Builds many values at once. A key that the Map leaves out has the value `undefined`. */
export type BatchLoader<T> = (
  missingKeys: string[],
  context: { readonly signal: AbortSignal },
) => ReadonlyMap<string, T> | PromiseLike<ReadonlyMap<string, T>>;

/** Names the tenant of the current call, or is `'shared'` for data that belongs to none. */
export type Scope = 'shared' | (() => string | number | null | undefined);

/** One tag or several. */
export type Tags = string | readonly string[];

/** Options of every call that names a key or a tag. */
export interface ScopeOptions {
  /** Folded into keys and tags. A function that returns nothing is an error. */
  scope?: Scope;
}

/** Options of `get`. */
export interface GetOptions extends ScopeOptions {
  /** When it returns true, the call neither reads nor stores: for use inside a transaction. */
  bypass?: () => boolean;
}

/** Options of `set`. */
export interface SetOptions<T = unknown> extends GetOptions {
  /** How long the value is fresh. 0 shares it with the callers now waiting, and with no later one. Default 60 000. */
  ttlMs?: number | ((value: T) => number);
  /** Shortens each TTL by up to this share, so that keys written together expire apart. Default 0.1. */
  jitter?: number;
  /** How long past the TTL the old value is served at once, while one rebuild runs in the background. Default 0. */
  staleMs?: number;
  /** How long past the TTL the old value is served when no new one can be had. Default 0. */
  staleIfErrorMs?: number;
  /** For `invalidateTags`. */
  tags?: Tags;
}

/**
 * Options of `getOrRebuild`. Those of the caller who wins the rebuild govern loading and storing.
 * Waiting, stale data, fallback and signal are each caller's own.
 */
export interface CallOptions<T = unknown, Fallback = never> extends SetOptions<T> {
  /** Close to expiry, one caller is elected to rebuild while the rest keep hitting. Default true. */
  earlyRefresh?: boolean;
  /** The whole wait for others' rebuilds. Default `loadTimeoutMs + leaseMs`. */
  waitMs?: number;
  /** With an old value or a fallback at hand, the caller takes it after this long. The rebuild goes on. */
  softTimeoutMs?: number;
  /** Degraded data, for when there is neither a new value nor a usable old one. It is never stored. */
  fallback?: (error: unknown) => Fallback | PromiseLike<Fallback>;
  /**
   * An error that is no failure is an answer: it reaches the caller, drops the old value and starts no back-off.
   * By default every error is a failure but those with a 4xx status.
   */
  isFailure?: (error: unknown) => boolean;
  /** Aborts the loader's signal, frees the key and drops a late result. Default 30 000. */
  loadTimeoutMs?: number;
  /** Groups calls for metrics and for a circuit breaker of their own. Never put a key in it. */
  name?: string;
  /** Aborts this caller only. */
  signal?: AbortSignal;
  /** Told where the value came from. */
  onResult?: (result: ResultInfo) => void;
}

/** Options of `getOrRebuildMany`. They apply to each key. */
export interface ManyOptions<T = unknown, Fallback = never> extends Omit<CallOptions<T, Fallback>, 'tags'> {
  tags?: Tags | ((key: string) => Tags);
}

/** Options of `wrap`. */
export interface WrapOptions<Args extends unknown[] = never[], T = unknown, Fallback = never>
  extends Omit<CallOptions<T, Fallback>, 'tags'> {
  /** Stands in for the arguments in the key. It must tell apart all calls whose results can differ. */
  key?: (...args: Args) => unknown;
  tags?: Tags | ((...args: Args) => Tags);
}

/** A function behind the cache. */
export interface Wrapped<Args extends unknown[], T> {
  (...args: Args): Promise<T>;
  /** Removes the result for these arguments. */
  invalidate(...args: Args): Promise<void>;
}

/** Options of `clear`. */
export interface ClearOptions {
  /** Expires the entries in place of removing them, so that `staleMs` and `staleIfErrorMs` can still use them. */
  keepStale?: boolean;
  /** Stores nothing for this long: for a transaction that is still open, or a replica that lags. */
  holdMs?: number;
}

/** Options of `invalidate` and `invalidateTags`. */
export interface InvalidateOptions extends ClearOptions, ScopeOptions {}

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
  /** An ioredis `Redis` or `Cluster`, or a URL. Without it the cache serves one process, in memory. */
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
  /** The most loaders that this process runs at once. Default: no limit. */
  maxConcurrentLoads?: number;
}

/**
 * A cache that lets one caller in the fleet rebuild a key. Reads go on when Redis fails. A write that Redis did not
 * confirm takes effect in this process, rejects with `StoreUnavailableError`, and is replayed as an invalidation.
 */
export interface Cache {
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

  /** `fn` behind the cache, keyed by `name` and the arguments. */
  wrap<Args extends unknown[], T, Fallback = never>(
    name: string,
    fn: (...args: Args) => T | PromiseLike<T>,
    options?: WrapOptions<NoInfer<Args>, NoInfer<T>, Fallback>,
  ): Wrapped<Args, T | Fallback>;

  /** A fresh value, or `undefined`. It never loads, and never waits for a load. */
  get<T = unknown>(key: string, options?: GetOptions): Promise<T | undefined>;

  /** Stores a value, overruling a rebuild in flight. */
  set<T>(key: string, value: T, options?: SetOptions<NoInfer<T>>): Promise<void>;

  /** Removes keys, stale copies included. The result of a load that began earlier is not stored. */
  invalidate(keys: string | readonly string[], options?: InvalidateOptions): Promise<void>;

  /** Removes every entry that has one of the tags, at a cost that does not depend on their number. */
  invalidateTags(tags: Tags, options?: InvalidateOptions): Promise<void>;

  /** Removes the result of one call of a wrapped function or a decorated method. */
  invalidateCall(name: string, ...args: unknown[]): Promise<void>;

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
