// Classes that are stored as their fields, and how to tell when the fields are not all there is.
import { isDeepStrictEqual } from 'node:util';
import type { Any, Class, Kind } from './kind.js';
import { Refusal } from './refusal.js';

/** A copy is compared with its original for this many instances of a class. Doing it for all would slow every load. */
const COMPARED_INSTANCES = 16;

export const CODEC_FIX =
  "Give it a codec in the cache's `types`, { name, type, encode, decode }, or turn it into plain data";

/** Private fields, native, compiled or kept in a WeakMap, and the slots of built-in classes. */
export function hasHiddenState(type: Class): boolean {
  return prototypesOf(type).some((prototype) =>
    /\bthis\.#|PrivateField|__privateAdd|\.set\(this,|\[native code\]/.test(sourceOf(prototype.constructor)),
  );
}

/** Stores the instances of a class as their fields, and brings them back without calling the constructor. */
export function fieldsKind(tag: string, type: Class): Kind {
  // Assigning is many times faster than changing a prototype, but would run a setter of the same name as a field.
  const guarded = [
    '__proto__',
    ...membersOf(type)
      .filter(([, { writable }]) => !writable)
      .map(([name]) => name),
  ];
  let compared = 0;
  return {
    tag,
    copiesFields: true,
    encode(instance) {
      if (compared < COMPARED_INSTANCES) {
        if (hasStateElsewhere(instance, type)) {
          throw new Refusal(`an instance of ${type.name} with state outside its fields`, CODEC_FIX);
        }
        compared++;
      }
      return { ...instance };
    },
    decode: (fields) =>
      guarded.some((name) => Object.hasOwn(fields, name))
        ? Object.setPrototypeOf(fields, type.prototype)
        : Object.assign(Object.create(type.prototype), fields),
  };
}

/** Reads something that an instance says about itself. */
type Reader = (instance: Any) => unknown;

/** The members that can be called without harm and may reach state which is kept elsewhere, as in a WeakMap. */
function readerOf(name: string, { value, get }: PropertyDescriptor): Reader | undefined {
  if (typeof value === 'function' && (name === 'toJSON' || name === 'toString')) return (instance) => instance[name]();
  const source = sourceOf(get);
  // A getter that makes a promise, such as a lazy relation's, would start a query.
  if (/[(,]\s*this\s*[,)]/.test(source) && !/Promise|\.then\(|async\b/.test(source))
    return (instance) => instance[name];
  return undefined;
}

/** Whether an object with the same fields would behave differently, as far as that can be found out without harm. */
export function hasStateElsewhere(instance: object, type: Class): boolean {
  // The constructor handed `this` to something, and put its arguments in no field.
  if (type.length > 0 && Reflect.ownKeys(instance).length === 0 && /\(this[,)]/.test(sourceOf(type))) return true;
  const copy = Object.create(type.prototype, Object.getOwnPropertyDescriptors(instance));
  const readers = membersOf(type).flatMap(([name, descriptor]) => readerOf(name, descriptor) ?? []);
  return readers.some((read) => differs(instance, copy, read));
}

/** Whether a copy reads differently. What changes between two readings of the original, as with the time, does not count. */
export function differs(original: object, copy: object, read: Reader): boolean {
  const [before, ofCopy, after] = [original, copy, original].map((instance) => {
    try {
      const result = read(instance);
      return result === instance ? 'itself' : { result };
    } catch {
      return 'throws';
    }
  });
  return !isDeepStrictEqual(before, ofCopy) && isDeepStrictEqual(before, after);
}

function membersOf(type: Class): [string, PropertyDescriptor][] {
  return prototypesOf(type).flatMap((prototype) => Object.entries(Object.getOwnPropertyDescriptors(prototype)));
}

/** Up to `Object.prototype`, of whichever vm context. */
function prototypesOf(type: Class): Any[] {
  const prototypes = [];
  for (let link = type.prototype; link !== null && !isRoot(link); link = Object.getPrototypeOf(link))
    prototypes.push(link);
  return prototypes;
}

const isRoot = (prototype: object): boolean => Object.hasOwn(prototype, 'isPrototypeOf');

/** Empty for what is not a function, and for `Object`, which a prototype without a constructor inherits. */
export function sourceOf(member: unknown): string {
  return typeof member === 'function' && member.name !== 'Object' ? Function.prototype.toString.call(member) : '';
}
