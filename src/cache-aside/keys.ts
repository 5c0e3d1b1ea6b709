// An id is what the tiers store a key or a tag under. A plain key is its own id, so a hit builds no string.
// Ids that begin with `~` are made here, and each form has its own second character, so no two can collide.
import { describe, UsageError } from '../base/errors.js';
import { checkKey, invalidOption } from '../base/options.js';
import type { Scope } from './api.js';

const RESERVED = '~'.charCodeAt(0);
const MAX_TAGS = 10_000;

/** The tag that every entry has. `clear` invalidates it. */
export const EVERYTHING = '~';

/** The id of a user's key or tag. */
export function plainId(text: string): string {
  return text.charCodeAt(0) === RESERVED ? `~${text}` : text;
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

/** The ids of an entry's tags. `args` and `self` go to a `tags` function. */
export function tagIds(
  tags: readonly string[] | ((...args: unknown[]) => unknown),
  prefix: string,
  args: unknown[] = [],
  self: unknown = undefined,
): readonly string[] {
  const list = typeof tags === 'function' ? checkTags(tags.apply(self, args)) : tags;
  return list.length === 0 ? list : list.map((tag) => prefix + plainId(tag));
}
