import { types } from 'node:util';
import { describe } from '../../base/errors.js';
import { BUILT_IN, type Kind } from './kinds.js';

const MAX_DEPTH = 500;
/** Objects that are shared many times over are written out each time, which can take exponential time. */
const MAX_OBJECTS = 4_000_000;

/** A part of a value that cannot be stored. Not an Error: a stack would cost more than the walk. */
export class Refusal {
  readonly what: string;
  readonly fix: string;
  /** The way to the part, innermost step first, with the object that each step was taken in. */
  readonly #steps: [parent: object, key: string | number][] = [];

  constructor(what: string, fix: string) {
    this.what = what;
    this.fix = fix;
  }

  within(parent: object, key: string | number): this {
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
      if (path.length < 200) path += /^[a-z_$][\w$]*$/i.test(String(key)) ? `.${key}` : `[${describe(key)}]`;
    }
    return `${path} is ${this.what}. ${this.fix}`;
  }
}

/** One walk over a value, which checks it and turns it into JSON data. Parts that are JSON already are not copied. */
export class Packer {
  /** Whether the result holds any kind that JSON lacks. */
  tagged = false;
  readonly #types: Map<object, Kind>;
  #objects = 0;

  constructor(types: Map<object, Kind>) {
    this.#types = types;
  }

  pack(value: unknown, depth: number): unknown {
    if (typeof value === 'string' || typeof value === 'boolean' || value === null) return value;
    if (typeof value === 'number') {
      return Number.isFinite(value) && !Object.is(value, -0) ? value : this.#tag(BUILT_IN.number, value, depth);
    }
    if (typeof value === 'object') return this.#object(value, depth);
    if (value === undefined) return this.#tag(BUILT_IN.undefined, value, depth);
    if (typeof value === 'bigint') return this.#tag(BUILT_IN.bigint, value, depth);
    throw new Refusal(`a ${typeof value}`, 'Leave it out');
  }

  #object(value: object, depth: number): unknown {
    if (depth > MAX_DEPTH) throw new Refusal(`nested more than ${MAX_DEPTH} deep`, 'Flatten it');
    if (++this.#objects > MAX_OBJECTS) throw new Refusal(`object number ${MAX_OBJECTS + 1}`, 'Cache smaller parts');
    const prototype = Object.getPrototypeOf(value);
    if (prototype === Object.prototype) return this.#fields(value, depth);
    if (prototype === Array.prototype) return this.#items(value as unknown[], depth);
    if (prototype === null) return this.#tag(BUILT_IN.dictionary, value, depth);
    const kind = this.#types.get(prototype);
    if (kind) return this.#tag(kind, value, depth);

    // By name, because under Jest and in other vm contexts the built-in classes are not this module's.
    const name = Object.hasOwn(prototype, 'constructor') ? prototype.constructor?.name : undefined;
    if (name === 'Date' && types.isDate(value)) return this.#tag(BUILT_IN.Date, value, depth);
    if (name === 'Map' && types.isMap(value)) return this.#tag(BUILT_IN.Map, value, depth);
    if (name === 'Set' && types.isSet(value)) return this.#tag(BUILT_IN.Set, value, depth);
    if (name === 'Buffer' && Buffer.isBuffer(value)) return this.#tag(BUILT_IN.Buffer, value, depth);
    if (name === 'Uint8Array' && types.isUint8Array(value)) return this.#tag(BUILT_IN.Uint8Array, value, depth);
    if (name === 'Array' && Array.isArray(value)) return this.#items(value, depth);
    if (name === 'Object' && Object.getPrototypeOf(prototype) === null) return this.#fields(value, depth);

    if (name === 'Promise') throw new Refusal('a Promise', 'Await it');
    if (!name) throw new Refusal('an object with a prototype of its own', 'Turn it into plain data');
    throw new Refusal(`an instance of ${name}`, `List ${name} in the cache's \`types\`, or turn it into plain data`);
  }

  #fields(object: object, depth: number): unknown {
    const symbol = Object.getOwnPropertySymbols(object).find(Object.prototype.propertyIsEnumerable, object);
    if (symbol) throw new Refusal(`an object with the key ${String(symbol)}`, 'Leave that property out');
    if ('$' in object) return this.#tag(BUILT_IN.object, object, depth);
    const fields = object as Record<string, unknown>;
    let packed = fields;
    for (const key in fields) {
      const field = fields[key];
      if (typeof field === 'string') continue;
      const result = this.#child(fields, key, field, depth);
      if (result === field) continue;
      if (packed === fields) packed = { ...fields };
      packed[key] = result;
    }
    return packed;
  }

  #items(items: unknown[], depth: number): unknown {
    if (Object.keys(items).length !== items.length) {
      throw new Refusal('an array with holes or with properties of its own', 'Copy it with [...array]');
    }
    let packed = items;
    for (let index = 0; index < items.length; index++) {
      const item = items[index];
      const result = this.#child(items, index, item, depth);
      if (result === item) continue;
      if (packed === items) packed = items.slice();
      packed[index] = result;
    }
    return packed;
  }

  #child(parent: object, key: string | number, value: unknown, depth: number): unknown {
    try {
      return this.pack(value, depth + 1);
    } catch (error) {
      throw error instanceof Refusal ? error.within(parent, key) : error;
    }
  }

  #tag(kind: Kind, value: unknown, depth: number): unknown {
    this.tagged = true;
    return { $: kind.tag, v: this.pack(kind.encode(value), depth + 1) };
  }
}
