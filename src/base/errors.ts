const BRAND = Symbol.for('herdgate.error');

/** What a herdgate error is about, beyond its message. */
export interface ErrorDetails {
  key?: string | undefined;
  cause?: unknown;
}

/** The base of every error that herdgate makes. Errors thrown by your own functions are never wrapped in one. */
export class HerdgateError extends Error {
  /** The class's name, written out because a minifier renames classes. Each of herdgate's errors has its own. */
  static readonly className: string = 'HerdgateError';
  /** Stable across releases, unlike the message. */
  readonly code: string;
  /** The cache key or lock name concerned, if there is one. */
  readonly key: string | undefined;

  constructor(code: string, message: string, { key, cause }: ErrorDetails = {}) {
    super(key === undefined ? message : `${message} (key ${describe(key)})`, cause === undefined ? {} : { cause });
    this.code = code;
    this.key = key;
    this.name = nameOf(new.target);
    Object.defineProperty(this, BRAND, { value: true });
  }

  /** Holds across copies of the package: an app can load both the ESM and the CommonJS build. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    if (typeof value !== 'object' || value === null || !(BRAND in value)) return false;
    for (let type = Object.getPrototypeOf(value); type !== null; type = Object.getPrototypeOf(type)) {
      // biome-ignore lint/complexity/noThisInStatic: `this` is the subclass on the right of `instanceof`
      if (nameOf(type.constructor) === nameOf(this)) return true;
    }
    return false;
  }
}

function nameOf(type: { name: string; className?: string }): string {
  return Object.hasOwn(type, 'className') ? (type.className as string) : type.name;
}

/** The ways in which a call can be wrong in itself. */
export type UsageCode = 'INVALID_KEY' | 'INVALID_OPTION' | 'INVALID_ARGUMENT' | 'REENTRANT_CALL' | 'UNSUPPORTED';

/** The call is wrong, and repeating it will not help. The message names the fix. */
export class UsageError extends HerdgateError {
  static override readonly className = 'UsageError';

  constructor(code: UsageCode, message: string, details?: ErrorDetails) {
    super(code, message, details);
  }
}

/** The store did not confirm a command. The command may still have run. */
export class StoreUnavailableError extends HerdgateError {
  static override readonly className = 'StoreUnavailableError';

  constructor(message: string, details?: ErrorDetails) {
    super('STORE_UNAVAILABLE', message, details);
  }
}

/** `close()` was called before or during the call. */
export class ClosedError extends HerdgateError {
  static override readonly className = 'ClosedError';

  constructor(what: string, key?: string) {
    super('CLOSED', `The ${what} is closed`, { key });
  }
}

/**
 * For a subpath that finds its optional peer too old. The manifest accepts every version, so that a package which an
 * app has for other purposes never blocks the install.
 */
export function unsupportedPeer(subpath: string, peer: string, oldest: string): UsageError {
  return new UsageError('UNSUPPORTED', `${subpath} needs ${peer} ${oldest} or later. Run: npm install ${peer}@latest`);
}

/** A short rendering of any value for an error message. It never shows an object's contents. */
export function describe(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value.length > 120 ? `${value.slice(0, 120)}…` : value);
  if (typeof value === 'function') return 'a function';
  if (typeof value === 'bigint') return `${value}n`;
  if (typeof value !== 'object' || value === null) return String(value);
  if (Array.isArray(value)) return 'an array';
  const type: unknown = Object.getPrototypeOf(value)?.constructor?.name;
  return type && type !== 'Object' ? `an instance of ${type}` : 'an object';
}

/** For promises whose outcome nobody needs. */
export function ignore(): void {}
