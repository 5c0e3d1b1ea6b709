// The members of a cache that take keys and tags: they check what the user gave, and turn it into the engine's ids.
import { UsageError } from '../../base/errors.js';
import { applyOptions, type Checks, checkFunction, checkKey, hasLostMeaning } from '../../base/options.js';
import type { BatchLoader, Inspection, Loader } from '../call-api.js';
import type { Call, Engine } from '../engine.js';
import { EVERYTHING, plainId, scopePrefix, tagIds } from '../keys.js';
import {
  callChecks,
  clearChecks,
  getChecks,
  invalidateChecks,
  resolveCall,
  type Settings,
  setChecks,
} from '../settings.js';
import { AT_ONCE } from '../writes.js';
import { isBypassed, isUncached, runAlone } from './bypass.js';
import { inspect } from './inspect.js';
import { checkKeyList, getMany } from './many.js';

type Members = 'getOrRebuild' | 'getOrRebuildMany' | 'refresh' | 'inspect' | 'get' | 'set';

export function keyMembers(engine: Engine): Record<Members | 'invalidate' | 'invalidateTags' | 'clear', unknown> {
  const { defaults } = engine.config;

  function settingsOf(key: string, options: unknown, checks: Partial<Checks<Settings>>): Settings {
    checkKey(key);
    return resolveCall(defaults, options, checks);
  }

  function idOf(key: string, { scope }: Settings): string {
    return scope === 'shared' ? plainId(key) : scopePrefix(scope) + plainId(key);
  }

  function callOf(id: string, key: string, loader: Loader<unknown>, settings: Settings): Call {
    const scope = id.slice(0, id.length - plainId(key).length);
    return {
      id,
      sharedId: scope ? plainId(key) : undefined,
      key,
      loader,
      settings,
      tags: tagIds(settings.tags, scope),
    };
  }

  function getOrRebuild(key: string, loader: Loader<unknown>, options: unknown): Promise<unknown> {
    try {
      const settings = settingsOf(key, options, callChecks);
      checkFunction(loader, 'loader');
      if (isBypassed(settings)) return runAlone(engine, key, loader, settings);
      const id = idOf(key, settings);
      const hit = engine.hit(id, key, settings);
      if (hit) return hit.resolve();
      const call = callOf(id, key, loader, settings);
      return isUncached(engine, call) ? runAlone(engine, key, loader, settings) : engine.call(call);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async function refresh(key: string, loader: Loader<unknown>, options: unknown): Promise<unknown> {
    const settings = settingsOf(key, options, callChecks);
    checkFunction(loader, 'loader');
    const call = callOf(idOf(key, settings), key, loader, settings);
    if (!isBypassed(settings) && !isUncached(engine, call)) return engine.refresh(call);
    const value = await runAlone(engine, key, loader, settings);
    await engine.invalidate('key', [call.id], AT_ONCE, key);
    return value;
  }

  async function get(key: string, options: unknown): Promise<unknown> {
    const settings = settingsOf(key, options, getChecks);
    const id = isBypassed(settings) ? undefined : idOf(key, settings);
    return id === undefined || isUncached(engine, { id, settings, tags: [] })
      ? undefined
      : engine.get(id, key, settings);
  }

  async function set(key: string, value: unknown, options: unknown): Promise<void> {
    const settings = settingsOf(key, options, setChecks);
    const call = callOf(idOf(key, settings), key, () => value, settings);
    if (!settings.bypass?.() && !isUncached(engine, call)) return engine.set(call, value);
    // The value is not stored, but the old one is no longer to be trusted either.
    await engine.invalidate('key', [call.id], AT_ONCE, key);
  }

  async function invalidate(target: 'key' | 'tag', given: unknown, options: unknown): Promise<void> {
    const names = checkKeyList(given, target);
    const settings = applyOptions({ ...AT_ONCE, scope: defaults.scope }, options, invalidateChecks);
    const scope = scopePrefix(settings.scope);
    await engine.invalidate(
      target,
      names.map((name) => scope + plainId(name)),
      settings,
      names[0],
    );
    const lost = names.find(hasLostMeaning);
    if (lost === undefined) return;
    const message = `A ${target} to invalidate holds an object as text, and so names no entry. Use a field of the object`;
    throw new UsageError('INVALID_KEY', message, { key: lost });
  }

  return {
    getOrRebuild,
    getOrRebuildMany: (keys: unknown, loader: BatchLoader<unknown>, options: unknown) =>
      getMany(engine, keys, loader, options),
    refresh,
    inspect: async (key: string, options: unknown): Promise<Inspection> => {
      const settings = settingsOf(key, options, getChecks);
      return inspect(engine, idOf(key, settings), key, settings);
    },
    get,
    set,
    invalidate: (keys: unknown, options: unknown) => invalidate('key', keys, options),
    invalidateTags: (tags: unknown, options: unknown) => invalidate('tag', tags, options),
    clear: async (options: unknown): Promise<void> =>
      engine.invalidate('tag', [EVERYTHING], applyOptions({ ...AT_ONCE }, options, clearChecks)),
  };
}
