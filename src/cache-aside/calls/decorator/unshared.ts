import { ignore } from '../../../base/errors.js';

/** A caller takes its result as soon as the key's lease is free. After this long, none is left to. */
const ABANDONED_MS = 30_000;

interface Stream {
  destroy?(): void;
  cancel?(): Promise<void>;
}

/** Node's and the web's streams, and async generators: what can be read only once. */
export function isStream(value: unknown): value is Stream {
  if (typeof value !== 'object' || value === null) return false;
  return Symbol.asyncIterator in value || typeof (value as { pipe?: unknown }).pipe === 'function';
}

/**
 * Thrown by a load whose result cannot be shared, so that nothing is stored. One caller takes the result, if there is
 * one to take, and each of the others runs the method itself.
 */
export class Unshared {
  /** A 4xx status makes it an answer to the cache, and no failure. */
  readonly status = 409;
  readonly #timer: NodeJS.Timeout | undefined;
  #result: object | undefined;

  /** `streams` are those that the result holds, to close if nobody takes it. */
  constructor(result?: object, streams: Stream[] = []) {
    this.#result = result;
    this.#timer = result && setTimeout(() => this.#discard(streams), ABANDONED_MS).unref();
  }

  take(): object | undefined {
    const result = this.#result;
    this.#result = undefined;
    clearTimeout(this.#timer);
    return result;
  }

  #discard(streams: Stream[]): void {
    this.#result = undefined;
    for (const stream of streams) {
      stream.destroy?.();
      stream.cancel?.()?.catch(ignore);
    }
  }
}
