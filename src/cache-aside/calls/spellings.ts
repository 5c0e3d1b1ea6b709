// One call can be spelt in many ways: `find(7)` and `find('7')`, or an object with its properties in another order.
// Each spelling has an entry of its own, since the function may treat them differently. An invalidation removes all.
import { createHash } from 'node:crypto';
import type { Codec } from '../values/codec.js';
import { argumentsText } from './arguments.js';
import { isPlain } from './lost-meaning.js';

/** One number or string is always a usual spelling, so the commonest miss need not work any out. */
export function isOneScalar(args: unknown[]): boolean {
  return args.length === 1 && (typeof args[0] === 'string' || Number.isFinite(args[0])) && !Object.is(args[0], -0);
}

/**
 * The key texts of a call's usual spellings, which an invalidation names one by one. They have sorted properties, and
 * their numbers and booleans either all as such or all as text.
 */
export function usualSpellings(codec: Codec, name: string, args: unknown[]): string[] {
  const asText = normaliseList(args, String);
  const lists = [asText, normaliseList(args, parseScalar)];
  const [only] = asText;
  if (asText.length === 1 && typeof only === 'string' && /^-?\d{1,40}$/.test(only)) lists.push([BigInt(only)]);
  return lists.map((list) => argumentsText(codec, name, list));
}

/** The text of the tag that the entries of all other spellings carry. */
export function spellingTag(args: unknown[]): string {
  return `~${createHash('sha256').update(spellingOf(args)).digest('base64url').slice(0, 16)}`;
}

/** A text that is the same for all spellings of a call. */
export function spellingOf(args: unknown[]): string {
  return JSON.stringify(normaliseList(args, String));
}

function normaliseList(args: unknown[], scalar: (text: string) => unknown): unknown[] {
  const given = args.slice(0, args.findLastIndex((arg) => arg !== undefined && arg !== null) + 1);
  return given.map((arg) => normalise(arg, scalar));
}

function parseScalar(text: string): unknown {
  if (text === 'true' || text === 'false') return text === 'true';
  return String(Number(text)) === text ? Number(text) : text;
}

/**
 * Plain data without classes, order or empty properties. A Date or an ObjectId becomes its JSON. `seen` is set inside an
 * instance, whose fields may hold cycles that its codec leaves out.
 */
function normalise(value: unknown, scalar: (text: string) => unknown, seen?: Set<object>): unknown {
  if (value === undefined || value === null) return null;
  if (typeof value !== 'object') return scalar(String(value));
  if (ArrayBuffer.isView(value)) return Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString('hex');
  if (seen?.has(value)) return null;
  const within = isPlain(value) ? seen : (seen ?? new Set());
  const inner = (part: unknown): unknown => normalise(part, scalar, within);
  const { toJSON } = value as { toJSON?: unknown };
  const json: unknown = typeof toJSON === 'function' ? toJSON.call(value) : value;
  if (typeof json !== 'object' || json === null) return inner(json);
  within?.add(value);

  if (Array.isArray(json)) return json.map(inner);
  if (Symbol.iterator in json) {
    const members = Array.from(json as Iterable<unknown>, inner);
    const named = members.map((member): [string, unknown] => [JSON.stringify(normalise(member, String)), member]);
    return named.sort(byName).map(([, member]) => member);
  }
  const fields = Object.entries(json).filter(([, field]) => field !== undefined && field !== null);
  return Object.fromEntries(fields.sort(byName).map(([key, field]) => [key, inner(field)]));
}

function byName([a]: [string, unknown], [b]: [string, unknown]): number {
  return a < b ? -1 : Number(a > b);
}
