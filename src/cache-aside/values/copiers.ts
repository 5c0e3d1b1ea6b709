// The functions that copy a parsed tree, one for each shape of node.
import type { Any, Kind } from './kind.js';

/** Makes a fresh value from a parsed tree of the shape that it was planned for. */
export type Copy = (node: Any) => unknown;

/** The copier of a member, or undefined where the member is a primitive. */
type Part = Copier | undefined;

/** An expression that copies `node`. In it `use(x)` stands for the object x. */
type Source = (use: (object: object) => string) => string;

/**
 * Copies the nodes of one shape. It starts with code that all shapes share, which V8 runs slowly once that has seen more
 * than four of them. Compiled into a function of its own, it is three to ten times as fast.
 */
export class Copier {
  copy: Copy;
  /** Until it is compiled, if it can be. */
  #source: Source | undefined;

  constructor(copy: Copy, source?: Source) {
    this.copy = copy;
    this.#source = source;
  }

  /** A function to keep, which gains from a later `compile` too. */
  lasting(): Copy {
    return this.#source === undefined ? this.copy : (node) => this.copy(node);
  }

  compile(): void {
    const used: object[] = [];
    const expression = this.#source?.((object) => `used${used.push(object) - 1}`);
    this.#source = undefined;
    try {
      const make = new Function(...used.map((_, index) => `used${index}`), `return (node) => (${expression})`);
      this.copy = make(...used);
    } catch (error) {
      // Under --disallow-code-generation-from-strings the shared code stays.
      if ((error as Error).name !== 'EvalError') throw error;
    }
  }
}

const copyPart = (part: Part, node: unknown): unknown => (part === undefined ? node : part.copy(node));
const partSource = (part: Part, node: string, use: Parameters<Source>[0]): string =>
  part === undefined ? node : `${use(part)}.copy(${node})`;

/** A key is the only text of a value that gets into code, and it does so as a string literal. */
function fieldSource(key: string, part: Part, use: Parameters<Source>[0]): string {
  const literal = JSON.stringify(key);
  // Without the brackets, this key would set the prototype.
  return `${key === '__proto__' ? `[${literal}]` : literal}: ${partSource(part, `node[${literal}]`, use)}`;
}

// No closure here holds on to a part of a value.
export const copiers = {
  primitive: new Copier((node) => node),
  flatArray: new Copier((items) => items.slice()),

  kind: (kind: Kind, data: Part) =>
    new Copier(
      (node) => kind.decode(copyPart(data, node.v)),
      (use) => `${use(kind)}.decode(${partSource(data, 'node.v', use)})`,
    ),

  /** An array whose items have one shape. */
  list: (item: Copier) =>
    new Copier(
      (items: unknown[]) => items.map((node) => item.copy(node)),
      (use) => `node.map((item) => ${partSource(item, 'item', use)})`,
    ),

  tuple: (parts: Part[]) =>
    new Copier(
      (items: unknown[]) => items.map((node, index) => copyPart(parts[index], node)),
      (use) => `[${parts.map((part, index) => partSource(part, `node[${index}]`, use))}]`,
    ),

  object: (keys: string[], parts: Part[]) =>
    new Copier(
      (fields) => {
        const copy = { ...fields };
        for (let index = 0; index < keys.length; index++) {
          const part = parts[index];
          if (part !== undefined) copy[keys[index] as string] = part.copy(copy[keys[index] as string]);
        }
        return copy;
      },
      (use) => `{${keys.map((key, index) => fieldSource(key, parts[index], use))}}`,
    ),
};
