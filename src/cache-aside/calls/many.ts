import { describe, UsageError } from '../../base/errors.js';
import { checkFunction } from '../../base/options.js';
import type { BatchLoader } from '../call-api.js';
import type { Call, Engine } from '../engine.js';
import { checkList, plainId, scopePrefix, tagIds } from '../keys.js';
import { Batch, isError } from '../load/batch.js';
import { manyChecks, resolveCall, type Settings } from '../settings.js';
import { valuesOf } from './batch-values.js';
import { isBypassed, isUncached, runAlone } from './bypass.js';

const MAX_KEYS = 1_000_000;
/** A call that misses takes a few kilobytes until it ends, so a longer list is loaded in slices of this many. */
const SLICE = 10_000;

/** The keys or tags of one call. */
export function checkKeyList(given: unknown, what: string): string[] {
  const list = checkList(given, what);
  if (list.length <= MAX_KEYS) return list;
  throw new UsageError(
    'INVALID_ARGUMENT',
    `A call may have ${MAX_KEYS} ${what}s, but this one has ${list.length}. Split it`,
  );
}

/** `getOrRebuildMany`: one call per key, all with the same batch as their loader. */
export async function getMany(
  engine: Engine,
  given: unknown,
  loader: BatchLoader<unknown>,
  options: unknown,
): Promise<unknown[]> {
  if (typeof given !== 'object') {
    throw new UsageError('INVALID_KEY', `The keys must be an array of strings, but are ${describe(given)}`);
  }
  const keys = checkKeyList(given, 'key');
  checkFunction(loader, 'loader');
  const settings = resolveCall(engine.config.defaults, options, manyChecks);
  engine.assertOpen();
  if (keys.length === 0) return [];
  if (isBypassed(settings)) return loadAlone(engine, keys, loader, settings);
  const scope = scopePrefix(settings.scope);
  const values: unknown[] = [];
  for (let start = 0; start < keys.length; start += SLICE) {
    for (const value of await getSlice(engine, keys.slice(start, start + SLICE), loader, settings, scope))
      values.push(value);
  }
  return values;
}

async function getSlice(
  engine: Engine,
  keys: string[],
  loader: BatchLoader<unknown>,
  settings: Settings,
  scope: string,
): Promise<unknown[]> {
  const batch = new Batch((calls, context) =>
    loadValues(
      loader,
      calls.map(({ key }) => key),
      context,
    ),
  );
  const values = new Array<unknown>(keys.length);
  const misses: (Call & { index: number })[] = [];
  for (const [index, key] of keys.entries()) {
    const id = scope + plainId(key);
    const hit = engine.hit(id, key, settings);
    const sharedId = scope ? plainId(key) : undefined;
    if (hit) values[index] = hit.take();
    else misses.push({ index, id, sharedId, key, loader: batch, settings, tags: tagIds(settings.tags, scope, [key]) });
  }
  if (misses.some((call) => isUncached(engine, call))) return loadAlone(engine, keys, loader, settings);
  // No flight starts before every key's tags have passed, so that a throw leaves no promise unhandled.
  const loaded = await Promise.all(misses.map((call) => engine.call(call)));
  for (const [position, { index }] of misses.entries()) values[index] = loaded[position];
  return values;
}

async function loadAlone(
  engine: Engine,
  keys: string[],
  loader: BatchLoader<unknown>,
  settings: Settings,
): Promise<unknown[]> {
  const values = await runAlone(engine, keys[0] as string, (context) => loadValues(loader, keys, context), settings);
  const error = values.find(isError);
  if (error) throw error;
  return values;
}

async function loadValues(
  loader: BatchLoader<unknown>,
  keys: string[],
  context: { readonly signal: AbortSignal },
): Promise<unknown[]> {
  return valuesOf(await loader([...new Set(keys)], context), keys);
}
