// What values take of the heap, by V8's sizes on a 64-bit machine. Where V8 may share or save, the larger figure counts.
import type { Any } from './kind.js';
import { textBytes } from './text.js';

/** JSON.parse makes an object with more keys than this a hash table. */
export const MAX_FIELDS = 127;

const SLOT = 8;
const BOXED_NUMBER = 16;
const OBJECT = 24;
/** An object without fields has room for four. */
const EMPTY_OBJECT = 56;
const ARRAY = 48;
/** A hash table is between a third and two thirds full. A key that is an index is in a table or in a sparse array. */
const TABLE_ENTRY = 72;
/** What a Date, a Map or a typed array takes before its contents. */
const INSTANCE = 120;
/** A guess for an instance that has only private fields. It fits a URL. */
const OPAQUE = 400;
const HIDDEN_CLASS = 150;
const MAX_DEPTH = 1000;

/** For a result of JSON.parse. Freezing an array of numbers puts each of them in a box. */
export function treeBytes(node: unknown, isFrozen: boolean): number {
  if (typeof node !== 'object' || node === null) return primitiveBytes(node);
  if (Array.isArray(node)) {
    let [bytes, areNumbers] = [0, !isFrozen];
    for (const item of node) {
      bytes += treeBytes(item, isFrozen);
      areNumbers &&= typeof item === 'number';
    }
    return ARRAY + SLOT * node.length + (areNumbers ? 0 : bytes);
  }
  let [bytes, count] = [0, 0];
  for (const key in node) {
    bytes += treeBytes((node as Any)[key], isFrozen) + (isIndex(key) ? TABLE_ENTRY : 0);
    count++;
  }
  return bytes + fieldBytes(node, count);
}

/**
 * For a decoded value, which can hold instances of any class. `twin` is a second copy of it. An object that both of
 * them refer to, such as an ORM's schema, belongs to neither.
 */
export function valueBytes(value: Any, twin: Any, seen = new Set<object>(), depth = 0): number {
  if (typeof value !== 'object' || value === null) return primitiveBytes(value);
  if (value === twin || seen.has(value) || depth > MAX_DEPTH) return 0;
  seen.add(value);
  if (value instanceof Date) return INSTANCE;
  if (ArrayBuffer.isView(value)) return INSTANCE + valueBytes(value.buffer, undefined, seen);
  if (value instanceof ArrayBuffer) return INSTANCE + value.byteLength;

  const [members, twins] = [membersOf(value), membersOf(Object(twin))];
  let bytes = shellBytes(value, members.length);
  for (const [index, member] of members.entries()) bytes += valueBytes(member, twins[index], seen, depth + 1);
  return bytes;
}

function shellBytes(object: object, count: number): number {
  if (Array.isArray(object)) return ARRAY + SLOT * count;
  if (object instanceof Map || object instanceof Set) return INSTANCE + 40 * count;
  return count === 0 && Object.getPrototypeOf(object) !== Object.prototype ? OPAQUE : fieldBytes(object, count);
}

/** It runs no getter. */
function membersOf(object: object): unknown[] {
  if (object instanceof Map) return [...object].flat();
  if (object instanceof Set || Array.isArray(object)) return [...object];
  return Reflect.ownKeys(object).map((key) => Object.getOwnPropertyDescriptor(object, key)?.value);
}

function primitiveBytes(value: unknown): number {
  if (typeof value === 'string') return textBytes(value);
  if (typeof value === 'number') return (value | 0) === value ? 0 : BOXED_NUMBER;
  return typeof value === 'bigint' ? BOXED_NUMBER + SLOT : 0;
}

/** An object without its members. The keys of a small one are in its hidden class, which its plan counts. */
function fieldBytes(object: object, count: number): number {
  if (count <= MAX_FIELDS) return count === 0 ? EMPTY_OBJECT : OBJECT + SLOT * count;
  return Object.keys(object).reduce((bytes, key) => bytes + (isIndex(key) ? 0 : TABLE_ENTRY + textBytes(key)), OBJECT);
}

/** What a key adds to V8's hidden classes and to a plan, where it is new. */
export const newKeyBytes = (key: string): number => textBytes(key) + (isIndex(key) ? 2 * SLOT : HIDDEN_CLASS);

const isIndex = (key: string): boolean => key.charCodeAt(0) <= 57 && /^\d{1,9}$/.test(key);
