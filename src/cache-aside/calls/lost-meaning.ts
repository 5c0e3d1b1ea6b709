// A key or a tag that is made from a misspelt field, or from an object in a template, is the same for every user.
import { hasLostMeaning } from '../../base/options.js';

type OfArguments = (this: unknown, ...args: unknown[]) => unknown;

const MISSING = /(?<![a-z])(undefined|NaN)(?![a-z])/;

/** Takes the place of an argument that was left out. Every property of it, and every call, gives it again. */
const PRESENT: unknown = new Proxy(() => {}, {
  get: (_, property) => (property === Symbol.toPrimitive || property === 'toJSON' ? () => 1 : PRESENT),
  apply: () => PRESENT,
});

export const MISSING_FIELD_FIX = 'Correct the name of the field, or write `?? null` after one that is optional';

export const OBJECT_AS_TEXT =
  'holds [object Object] or the like. Use the object itself, or its fields, in place of its text';

/** What is wrong with the result of a `key` or `tags` function, and the fix. */
export function lostMeaningOf(result: unknown, fn: OfArguments, self: unknown, args: unknown[]): string | undefined {
  if (holds(result, (part) => typeof part === 'string' && hasLostMeaning(part))) return OBJECT_AS_TEXT;
  if (!holdsMissing(result, args) || isDueToOmission(fn, self, args)) return undefined;
  return `holds undefined or NaN. ${MISSING_FIELD_FIX}`;
}

/** Data that the caller passed, such as a search for the word "undefined", means what it says. */
function holdsMissing(result: unknown, args: unknown[]): boolean {
  const isGiven = (word: string): boolean =>
    holds(args, (part) => typeof part === 'string' && part.includes(word), [], 3);
  const isMissing = (part: unknown): boolean => {
    const word = typeof part === 'string' ? MISSING.exec(part)?.[0] : undefined;
    return word === undefined ? part === undefined || Number.isNaN(part) : !isGiven(word);
  };
  return holds(result, isMissing, args);
}

/** Runs the function again with no argument left out. If nothing is missing then, nothing else was. */
function isDueToOmission(fn: OfArguments, self: unknown, args: unknown[]): boolean {
  // Parameters after a default or in a rest are not in `length`.
  const count = Math.max(fn.length, args.length) + 4;
  const complete = Array.from({ length: count }, (_, index) => (args[index] === undefined ? PRESENT : args[index]));
  try {
    return !holdsMissing(fn.apply(self, complete), args);
  } catch {
    // The function looked more closely at an argument that was left out.
    return true;
  }
}

/** Whether any part of a value passes the test. Instances, and the objects in `skipped`, are not looked into. */
function holds(value: unknown, test: (part: unknown) => boolean, skipped: unknown[] = [], depth = 12): boolean {
  if (typeof value !== 'object' || value === null) return test(value);
  if (depth === 0 || skipped.includes(value) || !isPlain(value)) return false;
  const parts = value instanceof Map || value instanceof Set ? [...value] : Object.values(value);
  return parts.some((part) => holds(part, test, skipped, depth - 1));
}

/** An object literal or a collection, and no instance of a class of the app's. */
export function isPlain(value: object): boolean {
  return [undefined, 'Object', 'Array', 'Map', 'Set'].includes(Object.getPrototypeOf(value)?.constructor?.name);
}
