import { describe } from '../../base/errors.js';

/** A part of a value that cannot be stored. Not an Error: a stack would cost more than the walk. */
export class Refusal {
  readonly #what: string;
  readonly #fix: string | (() => string);
  /** The way to the part, innermost step first. A step without a key leads from an instance to its stored form. */
  readonly #steps: [parent: object, key: string | number | undefined][] = [];

  /** A `fix` that is a function is only called for a message. Many refusals, such as of a request, need none. */
  constructor(what: string, fix: string | (() => string)) {
    this.#what = what;
    this.#fix = fix;
  }

  within(parent: object, key?: string | number): this {
    this.#steps.push([parent, key]);
    return this;
  }

  /** Such as `value.rows[0].price is an instance of Decimal`. */
  explain(root: string): string {
    const seen = new Set<object>();
    let path = root;
    for (const [parent, key] of this.#steps.toReversed()) {
      if (seen.has(parent)) return `${path} refers back to an object that contains it. Remove the back-reference`;
      seen.add(parent);
      if (key === undefined || path.length >= 200) continue;
      path += /^[a-z_$][\w$]*$/i.test(String(key)) ? `.${key}` : `[${describe(key)}]`;
    }
    return `${path} is ${this.#what}. ${typeof this.#fix === 'string' ? this.#fix : this.#fix()}`;
  }
}
