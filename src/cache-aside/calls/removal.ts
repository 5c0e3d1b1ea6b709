// What the invalidation of one call removes. Where it cannot be exact it removes more, which is always safe.
import type { Engine } from '../engine.js';
import { callPrefix, scopePrefix } from '../keys.js';
import { Refusal } from '../values/pack.js';
import type { Manner } from '../writes.js';
import { argumentsText, essentialArguments, type Keying, keyedArguments } from './arguments.js';
import { lostMeaningOf } from './lost-meaning.js';
import { spellingTag, usualSpellings } from './spellings.js';

/** A process that does not know a function tries this many leading arguments as its required ones. */
const MAX_PARAMETERS = 8;

/** The ids of the keys and tags to invalidate. */
export interface Removal {
  keys: string[];
  tags: string[];
  /** Names it in an error. */
  label: string;
}

export async function remove(engine: Engine, { keys, tags, label }: Removal, manner: Manner): Promise<void> {
  await Promise.all([
    keys.length > 0 && engine.invalidate('key', keys, manner, label),
    tags.length > 0 && engine.invalidate('tag', tags, manner, label),
  ]);
}

/** One call, in all its spellings. */
export function removalOfCall(keying: Keying, self: unknown, args: unknown[]): Removal {
  const { name, settings } = keying;
  const keyed = keyedArguments(name, settings, self, args);
  // The arguments lack a field that the key needs.
  if (settings.key && lostMeaningOf(keyed[0], settings.key, self, args)) return removalOfName(name);
  return removalOfLists(keying, keyed, [essentialArguments(keying, keyed)]);
}

/** Every result of a name that has a `key` or `scope` of its own. */
export function removalOfName(name: string): Removal {
  return { keys: [], tags: [callPrefix(name)], label: name };
}

/** For a name that this process has not wrapped: `args` as they are, and every result that is keyed otherwise. */
export function removalOfUnknown({ codec, config }: Engine, name: string, args: unknown[]): Removal {
  const all = removalOfName(name);
  if (codec.tryEncode(args) instanceof Refusal) return all;
  const settings = { ...config.defaults, key: undefined, sameData: false };
  const keyed = keyedArguments(name, settings, undefined, args);
  const shorter = keyed.slice(1, MAX_PARAMETERS).map((_, index) => keyed.slice(0, index + 1));
  const one = removalOfLists({ name, settings, codec, required: 0 }, keyed, [keyed, ...shorter]);
  return { ...one, tags: [...all.tags, ...one.tags] };
}

function removalOfLists({ name, settings, codec }: Keying, keyed: unknown[], lists: unknown[][]): Removal {
  const exact = argumentsText(codec, name, keyed);
  const prefix = scopePrefix(settings.scope) + callPrefix(name);
  const texts = new Set([exact, ...lists.flatMap((list) => usualSpellings(codec, name, list))]);
  return {
    keys: [...texts].map((text) => prefix + text),
    tags: lists.map((list) => prefix + spellingTag(list)),
    label: name + exact,
  };
}
