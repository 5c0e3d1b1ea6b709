// An id is what the tiers store a key or a tag under. A plain key is its own id, so a hit builds no string.
// Ids that begin with `~` are made here, and each form has its own second character, so no two can collide.
import { describe, UsageError } from '../base/errors.js';
import { checkKey, invalidOption } from '../base/options.js';
import type { Scope } from './call-api.js';

const RESERVED = '~'.charCodeAt(0);
const MAX_TAGS = 10_000;

/** The tag that every entry has. `clear` invalidates it. */
export const EVERYTHING = '~';

/** The id of a user's key or tag. */
export function plainId(text: string): string {
  return text.charCodeAt(0) === RESERVED ? `~${text}` : text;
}

/** The tag of a value that was built from an old value or a fallback, at any depth. */
export const DEGRADED = '~degraded';

const DEPENDS = '~key:';
const IN_SCOPE = '~all:';

/** The tag of the entries that depend on a key. Any write to that key invalidates it. */
export function dependencyTag(id: string): string {
  return DEPENDS + id;
}

/** The tag of a key's entries in all scopes. Invalidating the key outside any scope invalidates it. */
export function scopesTag(sharedId: string): string {
  return IN_SCOPE + sharedId;
}

/** The key that a tag stands for, if it is one of those two. */
export function keyOfTag(tag: string): string | undefined {
  return tag.startsWith(DEPENDS) || tag.startsWith(IN_SCOPE) ? tag.slice(DEPENDS.length) : undefined;
}

/** A tag as the user wrote it, unless it is herdgate's own. */
export function userTagOf(tag: string): string | undefined {
  if (tag.charCodeAt(0) !== RESERVED) return tag;
  return tag.charCodeAt(1) === RESERVED ? tag.slice(1) : undefined;
}

/** The id of one version of a key. */
export function versionedId(id: string, { version }: { version: string | undefined }): string {
  return version === undefined ? id : `~version:${version.length}:${version}:${id}`;
}

/** The start of the ids of one wrapped function's calls. */
export function callPrefix(name: string): string {
  return `~call:${name.length}:${name}`;
}

/** What goes before an id in the current scope. */
export function scopePrefix(scope: Scope): string {
  if (scope === 'shared') return '';
  const tenant = scope();
  if (!(typeof tenant === 'string' ? tenant !== '' : Number.isFinite(tenant))) {
    const fix =
      "Return the tenant's id. Outside its context pass scope: () => id, or scope: 'shared' for data of no tenant";
    throw new UsageError('INVALID_OPTION', `The scope function returned ${describe(tenant)}. ${fix}`);
  }
  const text = checkKey(String(tenant), 'scope');
  return `~scope:${text.length}:${text}:`;
}

/** One or several keys or tags as a list of its own, each checked. */
export function checkList(texts: unknown, what: string): string[] {
  if (!Array.isArray(texts) && !(texts instanceof Set)) return [checkKey(texts, what)];
  const list: string[] = [];
  for (const text of texts) list.push(checkKey(text, what));
  return list;
}

export function checkTags(tags: unknown): string[] {
  const list = checkList(tags, 'tag');
  if (list.length > MAX_TAGS) throw invalidOption('tags', `at most ${MAX_TAGS} tags`, list.length);
  return list;
}

/** The ids of an entry's tags: in its scope, and in none, so that an invalidation with no scope reaches all. `args` and `self` go to a `tags` function. */
export function tagIds(
  tags: readonly string[] | ((...args: unknown[]) => unknown),
  prefix: string,
  args: unknown[] = [],
  self: unknown = undefined,
): readonly string[] {
  const list = typeof tags === 'function' ? checkTags(tags.apply(self, args)) : tags;
  if (list.length === 0) return list;
  const ids = list.map(plainId);
  return prefix === '' ? ids : [...ids.map((id) => prefix + id), ...ids];
}
