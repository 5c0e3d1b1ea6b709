import { UsageError } from '../../base/errors.js';
import { applyOptions, type Check, type Checks, invalidOption, wholeNumber } from '../../base/options.js';
import type { Cache } from '../../cache-aside/api.js';
import { internalsOf } from '../../cache-aside/cache.js';
import type { Locks } from '../../rebuild-lock/locks.js';

export const DEFAULT_MAX_NAMES = 100;

/** What to watch. Give either part, or both. */
export interface MetricsOptions {
  cache?: Cache | undefined;
  locks?: Locks | undefined;
  /** How many names of a namespace get series of their own. Later ones count under `(other)`. Default 100. */
  maxNames?: number | undefined;
}

/** `MetricsOptions` with their defaults. */
export type Sources = MetricsOptions & { maxNames: number };

/** Ends what the function that returned it began. A second call does nothing. */
export type Stop = () => void;

/** A check for an object that is known by one of its methods. */
export function withMethod<Source>(method: keyof Source, expected: string): Check<Source> {
  return (value, name) => {
    if (typeof (value as Source | null)?.[method] === 'function') return value as Source;
    throw invalidOption(name, expected, value);
  };
}

const CHECKS: Checks<MetricsOptions> = {
  cache: (value) => internalsOf(value) && (value as Cache),
  locks: withMethod<Locks>('withLock', 'the result of createLocks()'),
  maxNames: wholeNumber(1, 10_000),
};

/** Checks an adapter's options: the common ones, and its own with their defaults. */
export function resolveSources<Own extends object>(given: unknown, own: Own, checks: Checks<Own>): Sources & Own {
  const all = { ...CHECKS, ...checks } as Checks<Sources & Own>;
  if (typeof (given as Partial<Cache> | undefined)?.stats === 'function') {
    throw new UsageError('INVALID_OPTION', 'Pass { cache } or { locks }, not the cache or the locks themselves');
  }
  const sources = applyOptions<Sources & Own>({ maxNames: DEFAULT_MAX_NAMES, ...own }, given, all);
  if (sources.cache || sources.locks) return sources;
  throw new UsageError('INVALID_OPTION', 'There is nothing to watch: give the option cache, locks or both');
}

/** One function that calls all of `stops`. */
export function stopAll(stops: (Stop | undefined)[]): Stop {
  return () => {
    for (const stop of stops.splice(0)) stop?.();
  };
}

/** The sources that are listened to. One that is added twice, as locks beside each of two caches, counts once. */
export class Watched<Source> {
  readonly #watches = new Map<Source, { users: number; stop: Stop }>();

  add(source: Source, listen: () => Stop[]): Stop {
    const watch = this.#watches.get(source) ?? { users: 0, stop: stopAll(listen()) };
    this.#watches.set(source, watch);
    watch.users++;
    return () => {
      if (--watch.users > 0) return;
      this.#watches.delete(source);
      watch.stop();
    };
  }

  sources(): Source[] {
    return [...this.#watches.keys()];
  }
}
