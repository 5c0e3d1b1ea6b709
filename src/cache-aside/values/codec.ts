import { UnsupportedValueError } from '../errors.js';
import { BUILT_IN, BUILT_IN_CLASSES } from './built-in.js';
import { DRIVER_KINDS } from './drivers.js';
import type { Kind } from './kind.js';
import { Packer } from './pack.js';
import { type Plan, Planner } from './plan.js';
import { Refusal } from './refusal.js';

/** A value as text. */
export interface Encoded {
  json: string;
  /** Whether the JSON holds tagged kinds. If not, parsing it is all there is to decoding. */
  tagged: boolean;
  /** What the JSON was just written from. It shares parts with the original, so it is only good for a copy made at once. */
  tree?: unknown;
}

const MAX_VALUE_LENGTH = 16 * 1024 * 1024;

/** Turns values into text and back without loss, or refuses them. */
export class Codec {
  readonly #types: Map<object, Kind>;
  readonly #families: Kind[];
  readonly #kinds: Map<string, Kind>;
  readonly #planner = new Planner((tag) => this.#kind(tag));

  constructor(types: Map<object, Kind>) {
    this.#types = types;
    this.#families = [...types.values()].filter((kind) => kind.covers);
    const kinds = [...Object.values(BUILT_IN), ...BUILT_IN_CLASSES.values(), ...DRIVER_KINDS, ...types.values()];
    this.#kinds = new Map(kinds.map((kind) => [kind.tag, kind]));
  }

  /** The value as text, or the part of it that has no such form. */
  tryEncode(value: unknown): Encoded | Refusal {
    const packer = new Packer(this.#types, this.#families);
    try {
      const tree = packer.pack(value, 0);
      return { json: JSON.stringify(tree), tagged: packer.tagged, tree };
    } catch (error) {
      if (error instanceof Refusal) return error;
      throw error;
    }
  }

  encode(value: unknown, key: string): Encoded {
    const encoded = this.tryEncode(value);
    if (encoded instanceof Refusal)
      throw new UnsupportedValueError(`Cannot cache: ${encoded.explain('value')}`, { key });
    if (encoded.json.length > MAX_VALUE_LENGTH) {
      const sizes = `${encoded.json.length} characters of JSON, and the limit is ${MAX_VALUE_LENGTH}`;
      throw new UnsupportedValueError(`Cannot cache: the value is ${sizes}. Cache smaller parts`, { key });
    }
    return encoded;
  }

  /** With `toKeep`, no Buffer in the result is a part of Node's pool, which it would keep alive. */
  decode({ json, tagged }: Encoded, toKeep = false): unknown {
    const tree = JSON.parse(json);
    return tagged ? this.#revive(tree, toKeep) : tree;
  }

  /** One fresh value from a tree, which stays as it is. */
  copy(node: unknown): unknown {
    if (typeof node !== 'object' || node === null) return node;
    if (Array.isArray(node)) return node.map((item) => this.copy(item));
    const fields: Record<string, unknown> = { ...node };
    if (fields.$ !== undefined) return this.#kind(fields.$).decode(this.copy(fields.v));
    for (const key in fields) {
      const field = fields[key];
      if (typeof field === 'object') fields[key] = this.copy(field);
    }
    return fields;
  }

  /** How to make many fresh values from a parsed tree, much faster than `copy` does. */
  plan(tree: unknown): Plan {
    return this.#planner.plan(tree);
  }

  /** Turns a tree into its value in place. */
  #revive(node: unknown, toKeep: boolean): unknown {
    if (typeof node !== 'object' || node === null) return node;
    if (Array.isArray(node)) {
      for (let index = 0; index < node.length; index++) {
        if (typeof node[index] === 'object') node[index] = this.#revive(node[index], toKeep);
      }
      return node;
    }
    const fields = node as Record<string, unknown>;
    if (fields.$ !== undefined) {
      const value = this.#kind(fields.$).decode(this.#revive(fields.v, toKeep));
      return toKeep && fields.$ === 'Buffer' ? Buffer.from(new Uint8Array(value as Buffer).buffer) : value;
    }
    for (const key in fields) {
      const field = fields[key];
      if (typeof field === 'object') fields[key] = this.#revive(field, toKeep);
    }
    return fields;
  }

  #kind(tag: unknown): Kind {
    // The types of a decorator's arguments grow as it meets them.
    const kind =
      this.#kinds.get(tag as string) ??
      [...this.#types.values()].find((other) => other.tag === tag || other.alias === tag);
    if (kind) return kind;
    throw new UnsupportedValueError(
      `The entry holds a ${String(tag).replace(/^[.:]/, '')}, which this cache's \`types\` lack`,
    );
  }
}
