import { describe, UsageError } from '../../base/errors.js';
import { invalidOption } from '../../base/options.js';

// biome-ignore lint/suspicious/noExplicitAny: one list holds the classes and codecs of unrelated types
type Any = any;

/** A class, private constructor or not. */
// biome-ignore lint/complexity/noBannedTypes: a constructor type would refuse private constructors
type Class = Function;

/** How the instances of one class are stored. `name` is stored with them, so keep it stable. */
export interface TypeCodec<T = Any, Data = Any> {
  name: string;
  type: Class;
  encode(value: T): Data;
  decode(data: Data): T;
}

/** A class whose state is its own enumerable fields, the same under a fixed name, or a codec. */
export type ValueType = Class | Pick<TypeCodec, 'name' | 'type'> | TypeCodec;

/** A kind of value that JSON lacks. It is stored as `{ "$": tag, "v": data }`, where data may hold other kinds. */
export interface Kind {
  tag: string;
  encode(value: Any): unknown;
  decode(data: Any): unknown;
}

const kind = (tag: string, encode: Kind['encode'], decode: Kind['decode']): Kind => ({ tag, encode, decode });
const toBase64 = (bytes: Uint8Array): string =>
  Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString('base64');
const fromBase64 = (text: string): Buffer => Buffer.from(text, 'base64');

export const BUILT_IN = {
  undefined: kind(
    'undefined',
    () => 0,
    () => undefined,
  ),
  number: kind('number', (value) => (Object.is(value, -0) ? '-0' : String(value)), Number),
  bigint: kind('bigint', String, BigInt),
  /** A plain object with a `$` key of its own. */
  object: kind('object', Object.entries, Object.fromEntries),
  /** An object without a prototype. */
  dictionary: kind(
    'dictionary',
    (value) => ({ ...value }),
    (data) => Object.setPrototypeOf(data, null),
  ),
  Date: kind(
    'Date',
    (date) => date.getTime(),
    (time) => new Date(time),
  ),
  Map: kind('Map', Array.from, (entries) => new Map(entries)),
  Set: kind('Set', Array.from, (members) => new Set(members)),
  Buffer: kind('Buffer', toBase64, fromBase64),
  Uint8Array: kind('Uint8Array', toBase64, (text) => new Uint8Array(fromBase64(text))),
};

/** Checks the `types` option, and returns its kinds by prototype. */
export function checkTypes(types: unknown, option: string): Map<object, Kind> {
  if (!Array.isArray(types)) throw invalidOption(option, 'an array of classes and codecs', types);
  const kinds = new Map<object, Kind>();
  const names = new Set<string>();
  for (const item of new Set(types)) {
    const { name, type, encode, decode } = typeof item === 'function' ? { name: item.name, type: item } : (item ?? {});
    const isCodec = typeof encode === 'function' && typeof decode === 'function';
    if (typeof name !== 'string' || !name || !type?.prototype || (!isCodec && (encode || decode))) {
      throw invalidOption(`${option}[]`, 'a named class or { name, type, encode, decode }', item);
    }
    if (names.has(name) || kinds.has(type.prototype)) {
      const fix = 'List each class once, and give classes of the same name their own with { name, type }';
      throw new UsageError('INVALID_OPTION', `Option ${option} has ${describe(name)} twice. ${fix}`);
    }
    names.add(name);
    // The dot keeps a class named Date apart from the built-in kind.
    const tag = `.${name}`;
    kinds.set(type.prototype, isCodec ? kind(tag, encode.bind(item), decode.bind(item)) : fieldsKind(tag, type));
  }
  return kinds;
}

/** Private fields, native, compiled or kept in a WeakMap, and the slots of built-in classes. */
export function hasHiddenState(type: Class): boolean {
  for (let base = type; base !== Function.prototype && base !== Object; base = Object.getPrototypeOf(base)) {
    const source = Function.prototype.toString.call(base);
    if (/\bthis\.#|PrivateField|__privateAdd|\.set\(this,|\[native code\]/.test(source)) return true;
  }
  return false;
}

function fieldsKind(tag: string, type: Class): Kind {
  if (hasHiddenState(type)) {
    const fix = `List it as { name: '${type.name}', type: ${type.name}, encode, decode }`;
    throw new UsageError('INVALID_OPTION', `${type.name} has state outside its public fields. ${fix}`);
  }
  // Assigning is many times faster than changing a prototype, but would run a setter of the same name as a field.
  const guarded: string[] = [];
  for (let holder = type.prototype; holder !== null; holder = Object.getPrototypeOf(holder)) {
    for (const [name, { writable }] of Object.entries(Object.getOwnPropertyDescriptors(holder))) {
      if (!writable) guarded.push(name);
    }
  }
  return kind(
    tag,
    (instance) => ({ ...instance }),
    (fields) =>
      guarded.some((name) => Object.hasOwn(fields, name))
        ? Object.setPrototypeOf(fields, type.prototype)
        : Object.assign(Object.create(type.prototype), fields),
  );
}
