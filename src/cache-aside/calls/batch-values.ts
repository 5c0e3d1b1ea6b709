import { describe, UsageError } from '../../base/errors.js';

/**
 * The values of a batch loader's Map, in the order of `keys`. It refuses a result in which keys would silently be
 * missing. A key that the Map does not have as it is may match one of the same `spelling`.
 */
export function valuesOf(result: unknown, keys: unknown[], spelling = (key: unknown): unknown => key): unknown[] {
  if (Object.prototype.toString.call(result) !== '[object Map]') {
    const fix = 'Write new Map(rows.map((row) => [keyOf(row), row]))';
    throw new UsageError(
      'INVALID_ARGUMENT',
      `A batch loader must return a Map by key, but returned ${describe(result)}. ${fix}`,
    );
  }
  const map = result as ReadonlyMap<unknown, unknown>;
  if (keys.every((key) => map.has(key))) return keys.map((key) => map.get(key));

  const ownKeys = new Map([...map.keys()].map((key) => [spelling(key), key]));
  const asked = new Set(keys.map(spelling));
  // More than was asked for is harmless, but only if nothing is missing: else the stray keys may be the missing ones.
  const strays = [...asked].every((key) => ownKeys.has(key)) ? [] : [...ownKeys].filter(([key]) => !asked.has(key));
  if (strays[0] === undefined) return keys.map((key) => map.get(map.has(key) ? key : ownKeys.get(spelling(key))));
  const message = `A batch loader's Map must have the keys it was given, such as ${describe(keys[0])}, but has ${describe(strays[0][1])}`;
  throw new UsageError('INVALID_ARGUMENT', `${message}. Key it by those, and leave out the rest`);
}
