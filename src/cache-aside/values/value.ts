import type { Codec, Encoded } from './codec.js';
import type { Copy } from './plan.js';

const TAKEN = Symbol('taken');

/**
 * A cached value, which no caller can change. It starts as text, and its first taker gets the result of decoding
 * that. Only a value that is wanted again is parsed for good and given a copy plan.
 */
export class Value {
  /** The length of its text. */
  readonly length: number;
  /** Once set, `copy(tree)` is all that `take` does. */
  copy: Copy | undefined = undefined;
  tree: unknown = undefined;
  readonly #codec: Codec;
  readonly #tagged: boolean;
  #json: string | undefined;
  #first: unknown;
  #bytes: number | undefined;

  /** Throws if the text cannot be decoded. */
  constructor(codec: Codec, text: Encoded) {
    this.length = text.json.length;
    this.#codec = codec;
    this.#tagged = text.tagged;
    this.#json = text.json;
    // JSON.stringify leaves its result in pieces. Reading it makes V8 join them, and the memory tier keeps one string.
    text.json.charCodeAt(0);
    const { tree } = text;
    text.tree = undefined;
    this.#first = tree === undefined ? codec.decode(text) : codec.plan(tree)(tree);
  }

  /** An estimate of the heap that it holds. */
  get bytes(): number {
    // A character takes one byte or two.
    if (this.#json !== undefined) return Math.ceil(this.length * 1.4);
    this.#bytes ??= sizeOf(this.tree);
    return this.#bytes;
  }

  /** A copy of the caller's own, or with `share` the one frozen value. */
  take(share: boolean): unknown {
    if (this.copy !== undefined) return this.copy(this.tree);
    const first = this.#first;
    this.#first = TAKEN;
    if (first !== TAKEN && !share) return first;

    const text = { json: this.#json as string, tagged: this.#tagged };
    // Not `first`: V8 gives each frozen copy of a spread a shape of its own, and every access to it is then slow.
    this.tree = share ? freeze(this.#codec.decode(text)) : JSON.parse(text.json);
    this.copy = share ? same : this.#codec.plan(this.tree);
    this.#json = undefined;
    return this.copy(this.tree);
  }

  /** Lets go of the decoded value if nobody took it. */
  trim(): void {
    this.#first = TAKEN;
  }
}

const same: Copy = (value) => value;

/** Freezes plain objects and arrays. A class may need to change its instances. */
function freeze(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  const prototype = Object.getPrototypeOf(value);
  if (value instanceof Map || value instanceof Set) {
    for (const member of value) freeze(member);
  } else if (Array.isArray(value) || prototype === Object.prototype || prototype === null) {
    for (const field of Object.values(Object.freeze(value))) freeze(field);
  }
  return value;
}

/** V8's sizes on a 64-bit machine, roughly. */
function sizeOf(value: unknown, depth = 0): number {
  if (typeof value === 'string') return 16 + Math.ceil(value.length * 1.25);
  if (typeof value === 'number') return (value | 0) === value ? 0 : 16;
  // A type's `decode` may build cycles.
  if (typeof value !== 'object' || value === null || depth > 12) return 0;
  if (ArrayBuffer.isView(value)) return 100 + value.byteLength;
  const isList = Array.isArray(value) || value instanceof Map || value instanceof Set;
  const members = isList ? value : Object.values(value);
  // An object with many keys is a hash table, and its keys are data.
  const perMember = !isList && (members as unknown[]).length > 100 ? 64 : 8;
  let bytes = 40;
  for (const member of members) bytes += perMember + sizeOf(member, depth + 1);
  return bytes;
}
