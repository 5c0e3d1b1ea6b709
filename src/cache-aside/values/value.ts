import type { Codec, Encoded } from './codec.js';
import type { Copy } from './copiers.js';
import { treeBytes, valueBytes } from './size.js';
import { detach, textBytes } from './text.js';

/** What stands in the place of the first value: after its taker, and after the first hit. */
const TAKEN = Symbol('taken');
const HIT_ONCE = Symbol('hit once');
/** A size of 0 would mean that it has not been measured. */
const MIN_BYTES = 8;

/**
 * A cached value, which no caller can change. It starts as text, which is small, and its first taker and its first hit
 * get the result of decoding that. Only a value that is wanted yet again is parsed for good and given a copy plan.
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
  #bytes = 0;

  /** Throws if the text cannot be decoded. */
  constructor(codec: Codec, text: Encoded) {
    this.length = text.json.length;
    this.#codec = codec;
    this.#tagged = text.tagged;
    this.#json = text.json;
    const { tree } = text;
    text.tree = undefined;
    this.#first = tree === undefined ? codec.decode(text) : codec.copy(tree);
  }

  /** The heap that its text or tree holds. Asking is the sign that it is to be kept. */
  get bytes(): number {
    if (this.#bytes === 0) {
      // Until now the text was a slice of a reply from Redis, or the pieces that JSON.stringify left.
      this.#json = detach(this.#json as string);
      this.#bytes = textBytes(this.#json);
    }
    return this.#bytes;
  }

  /** A copy of the caller's own, or with `share` the one frozen value. */
  take(share: boolean): unknown {
    if (this.copy !== undefined) return this.copy(this.tree);
    const first = this.#first;
    const json = this.#json as string;
    this.#first = first === TAKEN ? HIT_ONCE : TAKEN;
    if (!share && first === TAKEN) return this.#codec.decode({ json, tagged: this.#tagged });
    if (!share && first !== HIT_ONCE) return first;

    const tree = JSON.parse(json);
    const plan = this.#codec.plan(tree);
    let bytes = treeBytes(tree, share);
    if (share) {
      // Not `first` or a copy: V8 gives each frozen copy of a spread a shape of its own, and every access to it is slow.
      this.tree = freeze(this.#tagged ? this.#codec.decode({ json, tagged: true }, true) : tree);
      // The walk cannot see private fields, so the data that went into them is the least that it counts.
      if (this.#tagged) bytes = Math.max(bytes, valueBytes(this.tree, plan.copy(tree)));
    } else this.tree = tree;
    this.#bytes = MIN_BYTES + bytes + plan.bytes;
    this.#json = undefined;
    this.copy = share ? same : plan.copy;
    return this.copy(this.tree);
  }

  /** Lets go of the decoded value if nobody took it. */
  trim(): void {
    if (this.#first !== HIT_ONCE) this.#first = TAKEN;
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
