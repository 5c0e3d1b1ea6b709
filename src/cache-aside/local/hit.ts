import { AsyncResource } from 'node:async_hooks';
import type { Copy } from '../values/copiers.js';
import type { Entry } from './entry.js';

/** A promise keeps the async context that it was made in, and so would keep a whole request alive. */
const resolveOutside = AsyncResource.bind((value: unknown) => Promise.resolve(value));

/** All that a plain hit reads, in one small object. With many keys, each further object would be a CPU cache miss. */
export class Hit {
  /** Whole, so that V8 keeps it in the object. */
  readonly until: number;
  readonly entry: Entry;
  /** The reads that it has served. Counting them on the entry would touch one more object. */
  count = 0;
  readonly #shared: Promise<unknown> | undefined;
  readonly #copy: Copy;
  readonly #tree: unknown;

  constructor(entry: Entry, copy: Copy, until: number, share: boolean) {
    const whole = Math.floor(until);
    this.until = whole === (whole | 0) ? whole | 0 : whole;
    this.entry = entry;
    this.#shared = share ? resolveOutside(entry.value.tree) : undefined;
    this.#copy = copy;
    this.#tree = entry.value.tree;
  }

  /** Gives the count, and starts it again. */
  collect(): number {
    const { count } = this;
    this.count = 0;
    return count;
  }

  take(): unknown {
    return this.#copy(this.#tree);
  }

  resolve(): Promise<unknown> {
    return this.#shared ?? Promise.resolve(this.take());
  }
}
