import { type Copier, type Copy, copiers } from './copiers.js';
import type { Kind } from './kind.js';
import { MAX_FIELDS, newKeyBytes } from './size.js';
import { textBytes } from './text.js';

/** How to copy one parsed tree. */
export interface Plan {
  copy: Copy;
  /** The heap that its shapes take, here and in V8, as far as they are not shared with many other values. */
  bytes: number;
}

/** A shape that comes this often is a type of the program's. In a rarer one the keys may be data, such as ids. */
const COMMON_FROM = 4;
/** When the table of shapes has grown past this many bytes, it starts afresh. */
const MAX_TABLE_BYTES = 1_000_000;
const STEP_BYTES = 100;
const COPIER_BYTES = 350;
const COMPILED_BYTES = 2000;
/** A list with more items of different shapes than this gets a copier of its own. */
const MAX_TUPLE = 8;

/** A place in the table of shapes. The way to it spells a shape: the keys, then the copiers of the parts with depth. */
class Step {
  copier: Copier | undefined = undefined;
  sightings = 0;
  /** Of objects with the keys that lead here, whatever their fields hold. */
  keySightings = 0;
  /** Most steps have one way on, and comparing is quicker than a look-up. */
  firstToken: unknown = undefined;
  first: Step | undefined = undefined;
  others: Map<unknown, Step> | undefined = undefined;
}

/** Works out once where a value has depth, so that a copy visits only those places. Values of one shape share a copier. */
export class Planner {
  readonly #kindOf: (tag: unknown) => Kind;
  #table = new Step();
  #tableBytes = 0;
  #bytes = 0;

  constructor(kindOf: (tag: unknown) => Kind) {
    this.#kindOf = kindOf;
  }

  plan(tree: unknown): Plan {
    if (this.#tableBytes > MAX_TABLE_BYTES) [this.#table, this.#tableBytes] = [new Step(), 0];
    this.#bytes = 0;
    const copier = this.#node(tree) ?? copiers.primitive;
    return { copy: copier.lasting(), bytes: this.#bytes };
  }

  /** Undefined for a primitive. */
  #node(node: unknown): Copier | undefined {
    if (typeof node !== 'object' || node === null) return undefined;
    if (Array.isArray(node)) return this.#array(node);
    const fields = node as Record<string, unknown>;
    if (fields.$ === undefined) return this.#object(fields);
    const kind = this.#kindOf(fields.$);
    const data = this.#node(fields.v);
    const step = this.#next(this.#next(this.#table, kind), data);
    step.copier ??= copiers.kind(kind, data);
    return this.#sighted(step);
  }

  #array(items: unknown[]): Copier {
    if (items.every((item) => typeof item !== 'object' || item === null)) return copiers.flatArray;
    const parts = items.map((item) => this.#node(item));
    const [first] = parts;
    if (first !== undefined && parts.every((part) => part === first)) {
      const step = this.#next(this.#table, first);
      step.copier ??= copiers.list(first);
      return this.#sighted(step);
    }
    if (parts.length > MAX_TUPLE) return this.#unshared(copiers.tuple(parts), 8 * parts.length);
    const step = parts.reduce((before, part) => this.#next(before, part), this.#next(this.#table, Array));
    step.copier ??= copiers.tuple(parts);
    return this.#sighted(step);
  }

  #object(fields: Record<string, unknown>): Copier {
    const keys = Object.keys(fields);
    const parts = keys.map((key) => this.#node(fields[key]));
    if (keys.length > MAX_FIELDS) return this.#unshared(copiers.object(keys, parts), 16 * keys.length);
    let step = this.#table;
    for (const key of keys) step = this.#next(step, key);
    // Rows with the same keys share V8's hidden class, whichever of their fields are null.
    if (step.keySightings < COMMON_FROM) {
      step.keySightings++;
      for (const key of keys) this.#bytes += newKeyBytes(key);
    }
    for (let index = 0; index < parts.length; index++) {
      if (parts[index] !== undefined) step = this.#next(this.#next(step, index), parts[index]);
    }
    step.copier ??= copiers.object(keys, parts);
    return this.#sighted(step);
  }

  /** The first values of a shape are charged for it. */
  #sighted(step: Step): Copier {
    const copier = step.copier as Copier;
    if (step.sightings === COMMON_FROM) return copier;
    const isCommon = ++step.sightings === COMMON_FROM;
    if (isCommon) copier.compile();
    const bytes = isCommon ? COMPILED_BYTES : COPIER_BYTES;
    this.#bytes += bytes;
    this.#tableBytes += bytes;
    return copier;
  }

  #unshared(copier: Copier, bytes: number): Copier {
    this.#bytes += COPIER_BYTES + bytes;
    return copier;
  }

  #next(step: Step, token: unknown): Step {
    const known = step.firstToken === token ? step.first : step.others?.get(token);
    if (known !== undefined) return known;
    const added = new Step();
    this.#bytes += STEP_BYTES;
    this.#tableBytes += STEP_BYTES + (typeof token === 'string' ? textBytes(token) : 0);
    if (step.first === undefined) [step.firstToken, step.first] = [token, added];
    else step.others = (step.others ?? new Map()).set(token, added);
    return added;
  }
}
