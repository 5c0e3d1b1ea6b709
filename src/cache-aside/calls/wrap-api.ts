import type { CallOptions, Inspection, Tags } from '../call-api.js';

/** Options of `wrap`. */
export interface WrapOptions<Args extends unknown[] = never[], T = unknown, Fallback = never>
  extends Omit<CallOptions<T, Fallback>, 'tags'> {
  /** Stands in for the arguments in the key. It must tell apart all calls whose results can differ. */
  key?: NoInfer<(...args: Args) => unknown>;
  /** For `invalidateTags`. */
  tags?: Tags | NoInfer<(...args: Args) => Tags>;
  /**
   * Says that every function and instance behind this name gives the same result for the same key, so that they may
   * share results. Default false: a second one that the key cannot tell from the first is refused.
   */
  sameData?: boolean;
}

/** Options of `wrapMany`. Those of `wrap` apply to each id. */
export interface WrapManyOptions<Id = never, T = unknown, Fallback = never> extends WrapOptions<[id: Id], T, Fallback> {
  /** The most ids in one call of the function. Default 1 000. */
  maxBatch?: number;
  /** How long a batch waits for more ids. Default 0: one turn of the event loop. */
  windowMs?: number;
}

/** Loads many ids at once. An id that the Map leaves out has the value `undefined`, and one with an Error fails alone. */
export type ManyLoader<Id, T> = (
  ids: Id[],
  context: { readonly signal: AbortSignal },
) => ReadonlyMap<NoInfer<Id>, T> | PromiseLike<ReadonlyMap<NoInfer<Id>, T>>;

/** By `stack`, since a row with a `name` and a `message` has the type of an Error too. */
type WithoutErrors<T> = T extends Error ? ('stack' extends keyof T ? never : T) : T;

/** A function behind the cache. */
export interface Wrapped<Args extends unknown[], T> extends CachedCalls<Args, T> {
  (...args: Args): Promise<T>;
}

/** What can be done with the cached results of a function or a method. */
export interface CachedCalls<Args extends unknown[], T> {
  /** Rebuilds the result now, while other callers keep hitting, and resolves to the new one. */
  refresh(...args: Args): Promise<T>;
  /** The state of the result, with no load. */
  inspect(...args: Args): Promise<Inspection>;
  /** Removes the result for these arguments, however they were spelt: `7` and `'7'` both go. */
  invalidate(...args: Args): Promise<void>;
}

/** The members of a cache that put functions behind it. */
export interface Wrapping {
  /** `fn` behind the cache, keyed by `name` and the arguments. */
  wrap<Args extends unknown[], T, Fallback = never>(
    name: string,
    fn: (...args: Args) => T | PromiseLike<T>,
    options?: WrapOptions<Args, NoInfer<T>, Fallback>,
  ): Wrapped<Args, T | Fallback>;

  /** A function of one id, like `wrap`'s. The misses and refreshes of one moment become one call of `fn`. */
  wrapMany<Id, T, Fallback = never>(
    name: string,
    fn: ManyLoader<Id, T>,
    options?: WrapManyOptions<Id, NoInfer<WithoutErrors<T>> | undefined, Fallback>,
  ): Wrapped<[id: Id], WithoutErrors<T> | Fallback | undefined>;

  /** Removes the result of one call of a wrapped function or a decorated method. */
  invalidateCall(name: string, ...args: unknown[]): Promise<void>;
}
