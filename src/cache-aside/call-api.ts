// The types of a call: its loader and its options.
import type { ResultInfo } from './events.js';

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

/** Builds many values at once. A key that the Map leaves out has the value `undefined`, and one with an Error fails alone. */
export type BatchLoader<T> = (
  missingKeys: string[],
  context: { readonly signal: AbortSignal },
) => ReadonlyMap<string, T | Error> | PromiseLike<ReadonlyMap<string, T | Error>>;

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
  /** Entries of different versions stand side by side, and a write to the key removes all of them. */
  version?: string | number;
  /** With false, an entry whose loader makes this call does not depend on it. Default true. */
  track?: boolean;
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
  /** Tags that only the value can name. */
  resultTags?: (value: T) => Tags | undefined;
  /** With false, the value goes to the callers now waiting, and the old copy stays as it is. */
  storeIf?: (value: T) => boolean;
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
   * By default the answers are a 4xx status other than 408, 425 and 429, and an ORM's "not found".
   */
  isFailure?: (error: unknown) => boolean;
  /** Aborts the loader's signal and frees the key. Default 30 000. */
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

/** Options of `clear`. */
export interface ClearOptions {
  /** Expires the entries in place of removing them, so that `staleMs` and `staleIfErrorMs` can still use them. */
  keepStale?: boolean;
  /** Stores nothing for this long: for a transaction that is still open, or a replica that lags. */
  holdMs?: number;
}

/** Options of `invalidate` and `invalidateTags`. */
export interface InvalidateOptions extends ClearOptions, ScopeOptions {}

/** What `inspect` finds. A missing key has no age, no TTL and no tags. */
export interface Inspection {
  state: 'fresh' | 'stale' | 'missing';
  ageMs: number;
  ttlLeftMs: number;
  /** Its own, and those of the entries that it was built from. */
  tags: string[];
  /** Whether a load of it is running, in any process. */
  isRebuilding: boolean;
}
