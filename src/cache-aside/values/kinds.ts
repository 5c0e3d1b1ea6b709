// The `types` option.
import { createHash } from 'node:crypto';
import { describe, HerdgateError, UsageError } from '../../base/errors.js';
import { invalidOption } from '../../base/options.js';
import { ormFixFor } from './advice.js';
import { fieldsKind, hasHiddenState, sourceOf } from './classes.js';
import { type Any, type Class, type Kind, kind } from './kind.js';

export { hasHiddenState, type Kind };

/** How the instances of one class are stored. `name` is stored with them, so keep it stable. */
export interface TypeCodec<T = Any, Data = Any> {
  name: string;
  type: Class;
  encode(value: T): Data;
  decode(data: Data): T;
}

/** How the instances of many classes are stored, such as all models of an ORM. `herdgate/orm` makes these. */
export interface TypeFamily extends Pick<Kind, 'encode' | 'decode' | 'copiesFields'> {
  name: string;
  covers(value: Any): boolean;
}

/** A class whose state is its own fields, the same under a fixed name, a codec, or a list from `herdgate/orm`. */
export type ValueType = Class | Pick<TypeCodec, 'name' | 'type'> | TypeCodec | TypeFamily | readonly ValueType[];

/** Checks the `types` option, and returns its kinds: a class's by its prototype, and a family's by the family. */
export function checkTypes(types: unknown, option: string): Map<object, Kind> {
  if (!Array.isArray(types)) throw invalidOption(option, 'an array of classes and codecs', types);
  const kinds = new Map<object, Kind>();
  const tags = new Set<string>();
  for (const item of new Set(types.flat(2))) {
    const [key, found] = typeof item === 'function' ? classEntry(item, option, tags) : entryOf(item, option);
    if (tags.has(found.tag) || kinds.has(key)) {
      const fix =
        'covers' in found
          ? 'For a second database, give the function from herdgate/orm a name as its second argument'
          : 'List each class once, and give classes of the same name their own with { name, type }';
      throw new UsageError('INVALID_OPTION', `Option ${option} has ${describe(item.name)} twice. ${fix}`);
    }
    tags.add(found.tag);
    kinds.set(key, found);
  }
  return kinds;
}

function entryOf(item: Any, option: string): [object, Kind] {
  const { name, type, covers, encode, decode } = item ?? {};
  const isNamed = typeof name === 'string' && name !== '';
  const isCodec = typeof encode === 'function' && typeof decode === 'function';
  if (isNamed && isCodec && typeof covers === 'function') return [item, { ...item, tag: `:${name}` }];
  if (!isNamed || !type?.prototype || (!isCodec && (encode || decode))) {
    throw invalidOption(`${option}[]`, 'a class or { name, type, encode, decode }', item);
  }
  // The dot keeps a class named Date apart from the built-in kind.
  const tag = `.${name}`;
  if (isCodec) return [type.prototype, kind(tag, encode.bind(item), decode.bind(item))];
  if (!hasHiddenState(type)) return [type.prototype, fieldsKind(tag, type)];
  const fix = ormFixFor(type.prototype) ?? `List it as { name: '${name}', type: ${type.name}, encode, decode }`;
  throw new UsageError('INVALID_OPTION', `${type.name} has state outside its public fields. ${fix}`);
}

/**
 * A minifier leaves a class without a name, or with one that another class has in the next build. Such a class is
 * stored under a hash of the longer words of its source, which are its members' names and so are left alone.
 */
function classEntry(type: Class, option: string, tags: Set<string>): [object, Kind] {
  const longestMinified = HerdgateError.name === HerdgateError.className ? 2 : 3;
  if (type.name.length > longestMinified) return entryOf({ name: type.name, type }, option);
  const words = sourceOf(type).match(/[a-z_$][\w$]{3,}/gi);
  let name = `#${createHash('sha256').update(String(words)).digest('base64url').slice(0, 8)}`;
  while (tags.has(`.${name}`)) name += '+';
  const [prototype, found] = entryOf({ name, type }, option);
  // Entries in format 1 may also have it under its short name.
  return [prototype, { ...found, alias: `.${type.name}` }];
}
