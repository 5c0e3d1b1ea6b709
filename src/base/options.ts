import { describe, UsageError } from './errors.js';

/** Validates one option and returns its clean value. */
export type Check<T> = (value: unknown, name: string) => T;
/** A check for every option of `T`. */
export type Checks<T> = { readonly [K in keyof T]-?: Check<T[K]> };

/** The longest delay that a Node timer takes: about 24 days. */
export const MAX_TIMER_MS = 2 ** 31 - 1;
/** The longest key, tag, scope or lock name, in UTF-16 units. */
const MAX_KEY_LENGTH = 8192;

export function invalidOption(name: string, expected: string, value: unknown, fix = ''): UsageError {
  return new UsageError('INVALID_OPTION', `Option ${name} must be ${expected}, but is ${describe(value)}${fix}`);
}

/** Checks each given option and writes it over `target`. An option that is `undefined` counts as not given. */
export function applyOptions<T extends object>(target: T, given: unknown, checks: Partial<Checks<T>>): T {
  if (given === undefined) return target;
  if (typeof given !== 'object' || given === null || Array.isArray(given) || given instanceof Promise) {
    // A string may be a URL with a password.
    const found = typeof given === 'string' ? 'a string' : describe(given);
    const message = `Options must be an object, but are ${found}. Write { option: value }, with any of`;
    throw new UsageError('INVALID_OPTION', `${message} ${Object.keys(checks).join(', ')}.`);
  }
  for (const name in given) {
    const value = (given as Record<string, unknown>)[name];
    const check = checks[name as keyof T];
    if (check === undefined) throw unknownOption(name, Object.keys(checks));
    if (value !== undefined) target[name as keyof T] = check(value, name);
  }
  return target;
}

/**
 * Refuses, outside development and tests, a `name` that is present but undefined, as from an unset variable. Each process would then work
 * alone, from its memory, and nothing would show it.
 */
export function refuseUnset(options: unknown, name: string): void {
  const given = (options ?? {}) as Record<string, unknown>;
  if (isDevelopment() || !Object.hasOwn(given, name) || given[name] !== undefined) return;
  const fix = 'Set the variable that it comes from, or leave the option out to serve one process from memory';
  throw new UsageError(
    'INVALID_OPTION',
    `Option ${name} is undefined in ${process.env.NODE_ENV || 'a process without NODE_ENV'}. ${fix}`,
  );
}

/** Whether NODE_ENV says that this process is a developer's own. An unset one may well be production. */
export function isDevelopment(): boolean {
  return process.env.NODE_ENV === 'development' || process.env.NODE_ENV === 'test';
}

function unknownOption(name: string, known: string[]): UsageError {
  const stem = (text: string): string => text.toLowerCase().replace(/_|(ms|millis|s|secs?|seconds)$/g, '');
  const meant = known.find((option) => stem(option) === stem(name));
  const hint = meant
    ? `Did you mean ${meant}${meant.endsWith('Ms') ? ', in milliseconds' : ''}?`
    : `The options here are ${known.join(', ')}.`;
  return new UsageError('INVALID_OPTION', `Unknown option ${describe(name)}. ${hint}`);
}

/** A number in a range. Digits in a string, as they come from the environment, count as that number. */
export function numberIn(min: number, max: number, unit = 'a number'): Check<number> {
  return (value, name) => {
    const number = typeof value === 'string' && /^\s*\d+(\.\d+)?\s*$/.test(value) ? Number(value) : value;
    if (typeof number === 'number' && number >= min && number <= max) return number;
    const isUnset = value === '' || Number.isNaN(value);
    const fix = isUnset ? '. If it comes from an unset variable, pass undefined for the default' : '';
    throw invalidOption(name, `${unit} from ${min} to ${max}`, value, fix);
  };
}

/** Milliseconds, rounded up to a whole number. */
export function milliseconds(min = 0, max = MAX_TIMER_MS): Check<number> {
  const check = numberIn(min, max, 'a number of milliseconds');
  return (value, name) => Math.ceil(check(value, name));
}

export function wholeNumber(min: number, max = Number.MAX_SAFE_INTEGER): Check<number> {
  const check = numberIn(min, max, 'a whole number');
  return (value, name) => {
    const number = check(value, name);
    if (!Number.isInteger(number)) throw invalidOption(name, 'a whole number', value);
    return number;
  };
}

export function flag(value: unknown, name: string): boolean {
  if (value === true || value === 'true') return true;
  if (value === false || value === 'false') return false;
  throw invalidOption(name, 'true or false', value);
}

export function callback<F>(value: unknown, name: string): F {
  if (typeof value !== 'function') throw invalidOption(name, 'a function', value);
  return value as F;
}

/** A function that answers yes or no. An async one's promise would always count as yes. */
export function predicate<F>(value: unknown, name: string): F {
  if (callback<object>(value, name).constructor.name !== 'AsyncFunction') return value as F;
  throw new UsageError('INVALID_OPTION', `Option ${name} must return true or false at once, so it cannot be async`);
}

/** A name chosen by the programmer, such as a namespace or a metrics label. */
export function label(value: unknown, name: string): string {
  if (typeof value === 'string' && value.length > 0 && value.length <= 256) return value;
  throw invalidOption(name, 'a string of 1 to 256 characters', value);
}

export function abortSignal(value: unknown, name: string): AbortSignal {
  if (typeof (value as AbortSignal | null)?.addEventListener === 'function') return value as AbortSignal;
  throw invalidOption(name, 'an AbortSignal', value);
}

/** Any string up to the length limit is a key. `what` names it in the error: key, tag, lock name. */
export function checkKey(key: unknown, what = 'key'): string {
  if (typeof key !== 'string') {
    throw new UsageError('INVALID_KEY', `A ${what} must be a string, but this one is ${describe(key)}`);
  }
  if (key.length > MAX_KEY_LENGTH) {
    const message = `A ${what} may have ${MAX_KEY_LENGTH} characters, but this one has ${key.length}. Use a hash of it`;
    throw new UsageError('INVALID_KEY', message, { key });
  }
  return key;
}

/** Checks a function that is passed as an argument. */
export function checkFunction(value: unknown, what: string): void {
  if (typeof value === 'function') return;
  const hint = value instanceof Promise ? '. Pass `() => work()`, not `work()`' : '';
  throw new UsageError('INVALID_ARGUMENT', `The ${what} must be a function, but is ${describe(value)}${hint}`);
}

/** Whether an object or a promise was turned into this text, which is then the same for all of them. */
export function hasLostMeaning(text: string): boolean {
  return text.includes('[object ') && /\[object [A-Z][\w ]*\]/.test(text);
}
