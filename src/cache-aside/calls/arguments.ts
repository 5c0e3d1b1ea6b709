// How the arguments of a wrapped call become its key.
import { createHash } from 'node:crypto';
import { describe, UsageError } from '../../base/errors.js';
import type { Codec, Encoded } from '../values/codec.js';
import { Refusal } from '../values/pack.js';
import { MISSING_FIELD_FIX } from './lost-meaning.js';
import type { WrapSettings } from './options.js';

/** Longer arguments are keyed by their hash. */
const MAX_ARGUMENTS_LENGTH = 512;

/** How the calls of one name are keyed. */
export interface Keying {
  readonly name: string;
  readonly settings: WrapSettings;
  /** For the arguments. */
  readonly codec: Codec;
  /** How many arguments the function cannot do without, or 0 if that is unknown. */
  readonly required: number;
}

/** Without those that have a default, or that the function does not take: `find(7, 'en')` may well be `find(7)`. */
export function essentialArguments({ required }: Keying, keyed: unknown[]): unknown[] {
  return required > 0 ? keyed.slice(0, required) : keyed;
}

/** What a call is keyed by. `f(1)` and `f(1, undefined)` are the same call. */
export function keyedArguments(name: string, { key }: WrapSettings, self: unknown, args: unknown[]): unknown[] {
  if (key === undefined) {
    return args.length === 0 || args.at(-1) !== undefined
      ? args
      : args.slice(0, args.findLastIndex((arg) => arg !== undefined) + 1);
  }
  const result = key.apply(self, args);
  if (result !== undefined) return [result];
  throw new UsageError('INVALID_KEY', `The key function of ${describe(name)} returned undefined. ${MISSING_FIELD_FIX}`);
}

/** What follows the name in a call's key. */
export function argumentsText(codec: Codec, name: string, args: unknown[]): string {
  return scalarText(args) ?? listText(encodeArguments(codec, name, args));
}

/** The commonest calls need no JSON. No JSON text begins with a single quote. */
export function scalarText(args: unknown[]): string | undefined {
  if (args.length !== 1) return args.length === 0 ? '()' : scalarsText(args);
  const arg = args[0];
  if (typeof arg === 'number') return arg > 0 && arg < Number.POSITIVE_INFINITY ? `(${arg})` : undefined;
  return typeof arg === 'string' && arg.length <= MAX_ARGUMENTS_LENGTH ? `('${arg}')` : undefined;
}

/** Each string comes after its length, so no text in it can pass for another argument. */
function scalarsText(args: unknown[]): string | undefined {
  let text = '(';
  for (const arg of args) {
    if (typeof arg === 'string') text += `,${arg.length}'${arg}`;
    else if (typeof arg === 'boolean' || (typeof arg === 'number' && !Object.is(arg, -0))) text += `,${arg}`;
    else return undefined;
  }
  return text.length <= MAX_ARGUMENTS_LENGTH ? `${text})` : undefined;
}

export function encodeArguments(codec: Codec, name: string, args: unknown[]): Encoded {
  const encoded = codec.tryEncode(args);
  if (!(encoded instanceof Refusal)) return encoded;
  const message = `Cannot key a call of ${describe(name)}: ${encoded.explain('arguments')}, or give a \`key\` function`;
  throw new UsageError('INVALID_KEY', message, { key: name });
}

export function listText({ json }: Encoded): string {
  if (json.length <= MAX_ARGUMENTS_LENGTH) return json;
  return `(#${createHash('sha256').update(json).digest('base64url')})`;
}

/** Copies the arguments that are data. The others, such as a request or a transaction, are passed as they are. */
export function snapshot(codec: Codec, args: unknown[]): () => unknown[] {
  const texts = args.map((arg) => (typeof arg === 'object' && arg !== null ? codec.tryEncode(arg) : undefined));
  return () =>
    texts.map((text, index) => (text === undefined || text instanceof Refusal ? args[index] : codec.decode(text)));
}
