import { inspect } from 'node:util';
import { ormFixFor, refusalOf } from './advice.js';
import { BUILT_IN, builtInKindOf } from './built-in.js';
import { CODEC_FIX } from './classes.js';
import { DRIVER_KINDS } from './drivers.js';
import type { Any, Kind } from './kind.js';
import { Refusal } from './refusal.js';

export { Refusal };

const MAX_DEPTH = 500;
/** Objects that are shared many times over are written out each time, which can take exponential time. */
const MAX_OBJECTS = 4_000_000;

type Fields = Record<string, unknown>;

/** One walk over a value, which checks it and turns it into JSON data. Parts that are JSON already are not copied. */
export class Packer {
  /** Whether the result holds any kind that JSON lacks. */
  tagged = false;
  readonly #types: Map<object, Kind>;
  readonly #families: Kind[];
  #objects = 0;

  constructor(types: Map<object, Kind>, families: Kind[]) {
    this.#types = types;
    this.#families = families;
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
    if (prototype === Object.prototype) return this.#fields(value as Fields, depth);
    if (prototype === Array.prototype) return this.#items(value as unknown[], depth);
    if (prototype === null) return this.#instance(BUILT_IN.dictionary, value, depth);
    if (this.#types.has(prototype)) return this.#instance(this.#types.get(prototype) as Kind, value, depth);

    // By name, because under Jest and in other vm contexts the built-in classes are not this module's.
    const name = Object.hasOwn(prototype, 'constructor') ? prototype.constructor?.name : undefined;
    if (name === 'Array' && Array.isArray(value)) return this.#items(value, depth);
    if (name === 'Object' && Object.getPrototypeOf(prototype) === null) return this.#fields(value as Fields, depth);
    const builtIn = builtInKindOf(value, name);
    if (builtIn) return this.#builtIn(builtIn, value, depth);

    const covers = (kind: Kind) => kind.covers?.(value);
    // The types of a decorator's arguments take on a new class when they are asked for it.
    const kind = this.#families.find(covers) ?? DRIVER_KINDS.find(covers) ?? this.#types.get(prototype);
    if (kind) return this.#instance(kind, value, depth);
    throw refusalOf(value);
  }

  #builtIn(kind: Kind, value: object, depth: number): unknown {
    // Listing the keys of a typed array would make a string for each item.
    if (!ArrayBuffer.isView(value) && Object.keys(value).length > 0) {
      throw new Refusal(`a ${kind.tag} with properties of its own`, 'Put them beside it, in a plain object');
    }
    return this.#instance(kind, value, depth);
  }

  #instance(kind: Kind, value: object, depth: number): unknown {
    try {
      const packed = this.#tag(kind, value, depth);
      return kind.copiesFields ? this.#withHidden(value, packed, depth) : packed;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      // What was refused is a part of the library's workings, and listing that would only lead to the next part.
      const ormFix = kind.copiesFields && ormFixFor(value);
      throw ormFix ? new Refusal(`an instance of ${value.constructor.name}`, ormFix) : error.within(value);
    }
  }

  #fields(object: Fields, depth: number): unknown {
    const fields = withoutInspectHook(object);
    if ('$' in fields) return this.#withHidden(object, this.#instance(BUILT_IN.object, fields, depth), depth);
    let packed = fields;
    let count = 0;
    for (const key in fields) {
      count++;
      const field = fields[key];
      if (typeof field === 'string') continue;
      const result = this.#child(object, key, field, depth);
      if (result === field) continue;
      if (packed === fields) packed = { ...fields };
      packed[key] = result;
    }
    if (Object.getOwnPropertyNames(object).length === count) return packed;
    return this.#withHidden(object, { ...packed }, depth);
  }

  /** Adds to an object's packed form those of its fields that are not enumerable. */
  #withHidden(object: object, packed: unknown, depth: number): unknown {
    const hidden = hiddenFieldsOf(object);
    if (hidden === undefined) return packed;
    try {
      this.tagged = true;
      return { $: BUILT_IN.hidden.tag, v: [packed, this.pack(hidden, depth + 1)] };
    } catch (error) {
      throw error instanceof Refusal ? hiddenRefusal(object, Object.keys(hidden).join(', ')) : error;
    }
  }

  #items(items: unknown[], depth: number): unknown {
    if (Object.keys(items).length !== items.length || (items as Any).toJSON !== undefined) {
      throw new Refusal('an array with holes or with properties of its own', 'Copy it with [...array]');
    }
    let packed = items;
    for (let index = 0; index < items.length; index++) {
      const item = items[index];
      const result = this.#child(items, index, item, depth);
      if (result === item) continue;
      if (packed === items) packed = [...items];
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

/** The hook only says how to print the object. Prisma puts one on rows with computed fields. Other symbol keys are refused. */
function withoutInspectHook(object: Fields): Fields {
  const symbols = Object.getOwnPropertySymbols(object);
  if (symbols.length === 0) return object;
  const symbol = symbols.find(
    (key) => key !== inspect.custom && Object.prototype.propertyIsEnumerable.call(object, key),
  );
  if (symbol) throw new Refusal(`an object with the key ${String(symbol)}`, 'Leave that property out');
  return Object.fromEntries(Object.entries(object));
}

/** An object's own fields that are not enumerable, if it has any. */
function hiddenFieldsOf(object: object): Fields | undefined {
  const prototype = Object.getPrototypeOf(object);
  const keys = Reflect.ownKeys(object);
  if (keys.length === Object.keys(object).length) return undefined;
  const hidden: [string, unknown][] = [];
  for (const key of keys) {
    const { enumerable, get, value } = Object.getOwnPropertyDescriptor(object, key) as PropertyDescriptor;
    // The copy inherits a getter of the same name, as it does for TypeORM's lazy relations.
    if (enumerable || key === inspect.custom || (get && prototype !== null && key in prototype)) continue;
    if (get || typeof key === 'symbol') throw hiddenRefusal(object, String(key));
    hidden.push([key, value]);
  }
  return hidden.length === 0 ? undefined : Object.fromEntries(hidden);
}

function hiddenRefusal(object: object, names: string): Refusal {
  const isPlain = (Object.getPrototypeOf(object)?.constructor?.name ?? 'Object') === 'Object';
  const what = `an object with properties that are not enumerable and cannot be stored (${names})`;
  return new Refusal(what, isPlain ? 'Copy it with { ...object }' : CODEC_FIX);
}
