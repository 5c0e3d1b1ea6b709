import { UnsupportedValueError } from '../errors.js';
import { BUILT_IN, type Kind } from './kinds.js';
import { Packer, Refusal } from './pack.js';
import { type Copy, Planner } from './plan.js';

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
  readonly #kinds: Map<string, Kind>;
  readonly #planner = new Planner((tag) => this.#kind(tag));

  constructor(types: Map<object, Kind>) {
    this.#types = types;
    this.#kinds = new Map([...Object.values(BUILT_IN), ...types.values()].map((kind) => [kind.tag, kind]));
  }

  /** The value as text, or the part of it that has no such form. */
  tryEncode(value: unknown): Encoded | Refusal {
    const packer = new Packer(this.#types);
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

  decode({ json, tagged }: Encoded): unknown {
    const tree = JSON.parse(json);
    return tagged ? this.#revive(tree) : tree;
  }

  /** A function that makes fresh values from a parsed tree, much faster than decoding does. */
  plan(tree: unknown): Copy {
    return this.#planner.plan(tree).copy;
  }

  #revive(node: unknown): unknown {
    if (typeof node !== 'object' || node === null) return node;
    if (Array.isArray(node)) {
      for (let index = 0; index < node.length; index++) {
        if (typeof node[index] === 'object') node[index] = this.#revive(node[index]);
      }
      return node;
    }
    const fields = node as Record<string, unknown>;
    if (fields.$ !== undefined) return this.#kind(fields.$).decode(this.#revive(fields.v));
    for (const key in fields) {
      const field = fields[key];
      if (typeof field === 'object') fields[key] = this.#revive(field);
    }
    return fields;
  }

  #kind(tag: unknown): Kind {
    // The types of a decorator's arguments grow as it meets them.
    const kind = this.#kinds.get(tag as string) ?? [...this.#types.values()].find((later) => later.tag === tag);
    if (kind) return kind;
    throw new UnsupportedValueError(
      `The entry holds a ${String(tag).replace('.', '')}, which this cache's \`types\` lack`,
    );
  }
}
