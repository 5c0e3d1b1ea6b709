import type { Copy } from '../values/plan.js';
import type { Entry } from './entry.js';

/** All that a plain hit reads, in one small object. With many keys, each further object would be a CPU cache miss. */
export class Hit {
  /** Whole, so that V8 keeps it in the object. */
  readonly until: number;
  readonly entry: Entry;
  readonly #copy: Copy;
  readonly #tree: unknown;

  constructor(entry: Entry, copy: Copy, until: number) {
    const whole = Math.floor(until);
    this.until = whole === (whole | 0) ? whole | 0 : whole;
    this.entry = entry;
    this.#copy = copy;
    this.#tree = entry.value.tree;
  }

  take(): unknown {
    return this.#copy(this.#tree);
  }
}
