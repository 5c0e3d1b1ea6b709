import { describe, UsageError } from '../base/errors.js';
import { applyOptions, checkFunction, checkKey } from '../base/options.js';
import type { BatchLoader, Cache, CacheOptions, Loader } from './api.js';
import { isBypassed, runAlone } from './bypass.js';
import { Core } from './core.js';
import { checkList, EVERYTHING, plainId, scopePrefix, tagIds } from './keys.js';
import { getMany } from './many.js';
import {
  callChecks,
  clearChecks,
  getChecks,
  invalidateChecks,
  resolveCache,
  resolveCall,
  setChecks,
} from './settings.js';
import type { Write } from './tiers/journal.js';
import { Wrappers } from './wrap.js';

/** What the adapters and the decorator build on. */
export interface Internals {
  core: Core;
  wrappers: Wrappers;
}

// Registered, so that an adapter from the CommonJS build finds it on a cache from the ESM build.
const INTERNALS = Symbol.for('herdgate.cache');

/**
 * Creates a cache. With `redis`, all processes that use the same `namespace` load each key once between them.
 * Throws `UsageError` for an option that is unknown or makes no sense.
 */
export function createCache(options?: CacheOptions): Cache {
  const core = new Core(resolveCache(options));
  const wrappers = new Wrappers(core);
  const { defaults, namespace } = core.config;

  function getOrRebuild(key: string, loader: Loader<unknown>, options: unknown): Promise<unknown> {
    try {
      checkKey(key);
      checkFunction(loader, 'loader');
      const settings = resolveCall(defaults, options, callChecks);
      if (isBypassed(settings)) return runAlone(core, key, loader, settings);
      const scope = scopePrefix(settings.scope);
      const id = scope === '' ? plainId(key) : scope + plainId(key);
      const hit = core.hit(id, key, settings);
      if (hit) return hit.resolve();
      return core.call({ id, key, loader, settings, tags: tagIds(settings.tags, scope) });
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async function get(key: string, options: unknown): Promise<unknown> {
    checkKey(key);
    const settings = resolveCall(defaults, options, getChecks);
    return isBypassed(settings) ? undefined : core.peek(scopePrefix(settings.scope) + plainId(key), key, settings);
  }

  async function set(key: string, value: unknown, options: unknown): Promise<void> {
    checkKey(key);
    const settings = resolveCall(defaults, options, setChecks);
    // Inside a transaction the value may yet be rolled back, but the old one is no longer to be trusted either.
    if (settings.bypass?.()) return invalidate('key', key, { scope: settings.scope });
    const scope = scopePrefix(settings.scope);
    await core.writes.set(scope + plainId(key), key, value, settings, tagIds(settings.tags, scope));
  }

  async function invalidate(target: Write['target'], given: unknown, options: unknown): Promise<void> {
    const names = checkList(given, target);
    const settings = applyOptions({ keepStale: false, holdMs: 0, scope: defaults.scope }, options, invalidateChecks);
    const scope = scopePrefix(settings.scope);
    const ids = names.map((name) => scope + plainId(name));
    await core.writes.invalidate(target, ids, settings, names[0]);
  }

  async function clear(options: unknown): Promise<void> {
    const settings = applyOptions({ keepStale: false, holdMs: 0 }, options, clearChecks);
    if (!settings.keepStale) core.memory?.clear();
    await core.writes.invalidate('tag', [EVERYTHING], settings, undefined);
  }

  const cache = {
    namespace,
    getOrRebuild,
    getOrRebuildMany: (keys: unknown, loader: BatchLoader<unknown>, options: unknown) =>
      getMany(core, keys, loader, options),
    wrap: (name: string, fn: () => unknown, options: unknown) => wrappers.wrap(name, fn, options),
    get,
    set,
    invalidate: (keys: unknown, options: unknown) => invalidate('key', keys, options),
    invalidateTags: (tags: unknown, options: unknown) => invalidate('tag', tags, options),
    invalidateCall: (name: string, ...args: unknown[]) => wrappers.invalidate(name, args),
    clear,
    on: core.reporter.on.bind(core.reporter),
    stats: () => core.stats(),
    ready: async () => {
      core.assertOpen();
      await core.store?.ready();
    },
    close: () => core.close(),
  } satisfies Record<keyof Cache, unknown>;
  return Object.defineProperty(cache, INTERNALS, { value: { core, wrappers } satisfies Internals }) as unknown as Cache;
}

/** The internals of the `cache` option of an adapter. */
export function internalsOf(cache: unknown): Internals {
  const internals = (cache as { [INTERNALS]?: Internals } | null | undefined)?.[INTERNALS];
  if (internals) return internals;
  throw new UsageError('INVALID_OPTION', `Option cache must come from createCache(), but is ${describe(cache)}`);
}
