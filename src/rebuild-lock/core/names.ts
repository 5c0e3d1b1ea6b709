import { UsageError } from '../../base/errors.js';
import type { Log } from '../../base/logger.js';
import { checkKey, hasLostMeaning } from '../../base/options.js';

const MAX_KEYS = 1000;

/**
 * Checks the name of a lock, job or run for signs that the part which tells it from others was lost.
 *
 * An object that was turned into text is refused: `order:${order}` would not exclude a caller who writes
 * `order:${order.id}`. The word `undefined` can be an optional part or a user's own text, so it is only reported.
 */
export function checkName(value: unknown, what: string, log: Log): string {
  const name = checkKey(value, what);
  if (hasLostMeaning(name)) {
    const fix = "Use the object's id, or await the promise. If the text is meant, pass it through encodeURIComponent";
    throw new UsageError('INVALID_KEY', `This ${what} has an object in it that was turned into text. ${fix}`, {
      key: name,
    });
  }
  if (name.includes('undefined')) {
    log.once(what, `A ${what} holds "undefined", so unrelated calls may share it. Check the field, or write ?? null`);
  }
  return name;
}

/** Every caller takes locks in the same order, so that no two wait for each other. */
export function sortedNames(names: unknown, log: Log): string[] {
  if (!Array.isArray(names)) return [checkName(names, 'lock name', log)];
  if (names.length === 0 || names.length > MAX_KEYS) {
    throw new UsageError('INVALID_KEY', `A multi-lock takes 1 to ${MAX_KEYS} names, but this one has ${names.length}`);
  }
  return Array.from(new Set(names), (name) => checkName(name, 'lock name', log)).sort();
}
