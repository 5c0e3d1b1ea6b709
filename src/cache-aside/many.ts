import { describe, UsageError } from '../base/errors.js';
import { checkFunction } from '../base/options.js';
import type { BatchLoader } from './api.js';
import { isBypassed, runAlone } from './bypass.js';
import type { Core } from './core.js';
import { Batch, runBatch } from './flight/batch.js';
import { checkList, plainId, scopePrefix, tagIds } from './keys.js';
import { manyChecks, resolveCall } from './settings.js';

/** `getOrRebuildMany`: one call per key, all with the same batch as their loader. */
export async function getMany(
  core: Core,
  given: unknown,
  loader: BatchLoader<unknown>,
  options: unknown,
): Promise<unknown[]> {
  if (typeof given !== 'object') {
    throw new UsageError('INVALID_KEY', `The keys must be an array of strings, but are ${describe(given)}`);
  }
  const keys = checkList(given, 'key');
  checkFunction(loader, 'loader');
  const settings = resolveCall(core.config.defaults, options, manyChecks);
  core.assertOpen();
  if (keys[0] === undefined) return [];
  if (isBypassed(settings)) {
    const values = await runAlone(core, keys[0], (context) => runBatch(loader, [...new Set(keys)], context), settings);
    return keys.map((key) => values.get(key));
  }

  const scope = scopePrefix(settings.scope);
  const batch = new Batch(core, loader);
  const values = new Array<unknown>(keys.length);
  const misses = [];
  for (const [index, key] of keys.entries()) {
    const id = scope + plainId(key);
    const hit = core.hit(id, key, settings);
    if (hit) values[index] = hit.take();
    else misses.push({ index, id, key, loader: batch, settings, tags: tagIds(settings.tags, scope, [key]) });
  }
  // No flight starts before every key's tags have passed, so that a throw leaves no promise unhandled.
  const loaded = await Promise.all(misses.map((call) => core.call(call)));
  for (const [position, { index }] of misses.entries()) values[index] = loaded[position];
  return values;
}
