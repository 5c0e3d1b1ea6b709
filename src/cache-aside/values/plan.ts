import type { Kind } from './kinds.js';

/** Makes a fresh value from a parsed tree of the shape that it was planned for. */
// biome-ignore lint/suspicious/noExplicitAny: the plan, not the compiler, knows the shape
export type Copy = (node: any) => unknown;

interface Plan {
  id: number;
  copy: Copy;
}

const PRIMITIVE: Plan = { id: 0, copy: (node) => node };
const FLAT_OBJECT: Plan = { id: 1, copy: (node) => ({ ...node }) };
const FLAT_ARRAY: Plan = { id: 2, copy: (node) => node.slice() };
const MAX_SHAPES = 2000;

/**
 * Works out once where a value has depth, so that each copy is a spread per object and visits only those places.
 * Rows and entries of the same shape share one plan.
 */
export class Planner {
  readonly #kindOf: (tag: unknown) => Kind;
  readonly #shapes = new Map<string, Plan>();
  #nextId = 3;

  constructor(kindOf: (tag: unknown) => Kind) {
    this.#kindOf = kindOf;
  }

  plan(node: unknown): Plan {
    if (typeof node !== 'object' || node === null) return PRIMITIVE;
    if (Array.isArray(node)) return this.#array(node);
    const fields = node as Record<string, unknown>;
    if (fields.$ === undefined) return this.#object(fields);
    const data = this.plan(fields.v);
    return this.#shape(`$${data.id}:${fields.$}`, () => copyKind(this.#kindOf(fields.$), data.copy));
  }

  #array(items: unknown[]): Plan {
    if (items.every((item) => typeof item !== 'object' || item === null)) return FLAT_ARRAY;
    const plans = items.map((item) => this.plan(item));
    const first = plans[0] as Plan;
    if (plans.every((plan) => plan === first)) return this.#shape(`[${first.id}`, () => copyAlike(first.copy));
    const build = (): Copy => copyEach(plans.map((plan) => plan.copy));
    if (plans.length > 8) return { id: this.#nextId++, copy: build() };
    return this.#shape(`(${plans.map((plan) => plan.id)}`, build);
  }

  #object(fields: Record<string, unknown>): Plan {
    const keys: string[] = [];
    const copies: Copy[] = [];
    let shape = '{';
    for (const key in fields) {
      const plan = this.plan(fields[key]);
      if (plan === PRIMITIVE) continue;
      keys.push(key);
      copies.push(plan.copy);
      shape += `${plan.id}:${key.length}:${key}`;
    }
    if (keys.length === 0) return FLAT_OBJECT;
    if (shape.length > 500) return { id: this.#nextId++, copy: copyFields(keys, copies) };
    return this.#shape(shape, () => copyFields(keys, copies));
  }

  #shape(shape: string, build: () => Copy): Plan {
    let plan = this.#shapes.get(shape);
    if (plan === undefined) {
      if (this.#shapes.size >= MAX_SHAPES) this.#shapes.clear();
      plan = { id: this.#nextId++, copy: build() };
      this.#shapes.set(shape, plan);
    }
    return plan;
  }
}

// These stand outside the planner so that their closures hold on to no part of the value.

function copyKind(kind: Kind, copyData: Copy): Copy {
  return (node) => kind.decode(copyData(node.v));
}

function copyAlike(copyItem: Copy): Copy {
  return (items: unknown[]) => items.map(copyItem);
}

function copyEach(copies: Copy[]): Copy {
  return (items: unknown[]) => items.map((item, index) => (copies[index] as Copy)(item));
}

function copyFields(keys: string[], copies: Copy[]): Copy {
  return (fields) => {
    const copy = { ...fields };
    for (let index = 0; index < keys.length; index++) {
      const key = keys[index] as string;
      copy[key] = (copies[index] as Copy)(copy[key]);
    }
    return copy;
  };
}
