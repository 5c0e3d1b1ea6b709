// The values of JavaScript and Node that JSON lacks.
import { types } from 'node:util';
import { type Any, type Kind, kind } from './kind.js';

const toBase64 = (view: ArrayBufferView): string =>
  Buffer.from(view.buffer, view.byteOffset, view.byteLength).toString('base64');
const fromBase64 = (text: string): Buffer => Buffer.from(text, 'base64');
/** A copy: a small Buffer is a part of a larger one. */
const toArrayBuffer = (text: string): ArrayBuffer => new Uint8Array(fromBase64(text)).buffer;

/** What the packer chooses by itself. */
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
  dictionary: {
    ...kind(
      'dictionary',
      (value) => ({ ...value }),
      (data) => Object.setPrototypeOf(data, null),
    ),
    copiesFields: true,
  },
  /** An object, and those of its fields that are not enumerable. */
  hidden: kind(
    'hidden',
    (pair) => pair,
    ([object, fields]) => {
      for (const [name, value] of Object.entries(fields)) {
        Object.defineProperty(object, name, { value, writable: true, configurable: true });
      }
      return object;
    },
  ),
  Date: kind(
    'Date',
    (date) => date.getTime(),
    (time) => new Date(time),
  ),
};

/** Half floats are missing from older versions of Node. */
const VIEWS = `Int8Array Uint8Array Uint8ClampedArray Int16Array Uint16Array Int32Array Uint32Array Float16Array
  Float32Array Float64Array BigInt64Array BigUint64Array DataView`
  .split(/\s+/)
  .filter((name) => name in globalThis);

const covering = (covers: (value: Any) => boolean, base: Kind): [string, Kind] => [base.tag, { ...base, covers }];
const isTagged = (tag: string) => (value: Any) => value[Symbol.toStringTag] === tag;

/** By the class's name, because under Jest and in other vm contexts the built-in classes are not this module's. */
export const BUILT_IN_CLASSES = new Map<string, Kind>([
  covering(types.isDate, BUILT_IN.Date),
  covering(
    types.isMap,
    kind('Map', Array.from, (entries) => new Map(entries)),
  ),
  covering(
    types.isSet,
    kind('Set', Array.from, (members) => new Set(members)),
  ),
  covering(
    types.isRegExp,
    kind(
      'RegExp',
      ({ source, flags, lastIndex }) => [source, flags, lastIndex],
      ([source, flags, lastIndex]) => Object.assign(new RegExp(source, flags), { lastIndex }),
    ),
  ),
  covering(
    isTagged('URL'),
    kind('URL', String, (href) => new URL(href)),
  ),
  covering(
    isTagged('URLSearchParams'),
    kind('URLSearchParams', String, (query) => new URLSearchParams(query)),
  ),
  covering(Buffer.isBuffer, kind('Buffer', toBase64, fromBase64)),
  covering(
    types.isArrayBuffer,
    kind('ArrayBuffer', (buffer) => toBase64(new Uint8Array(buffer)), toArrayBuffer),
  ),
  ...VIEWS.map((name) =>
    covering(
      ArrayBuffer.isView,
      kind(name, toBase64, (text) => new (globalThis as Any)[name](toArrayBuffer(text))),
    ),
  ),
]);

/** The kind of a direct instance of a built-in class. The fake timers of Vitest and Jest have Dates of their own. */
export function builtInKindOf(value: object, className: string): Kind | undefined {
  const found = BUILT_IN_CLASSES.get(className === 'ClockDate' || className === 'MockDate' ? 'Date' : className);
  return found?.covers?.(value) ? found : undefined;
}
