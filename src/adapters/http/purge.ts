import { describe, UsageError } from '../../base/errors.js';
import { applyOptions } from '../../base/options.js';
import type { Cache } from '../../cache-aside/api.js';
import { internalsOf } from '../../cache-aside/cache.js';
import type { ClearOptions } from '../../cache-aside/call-api.js';
import { clearChecks } from '../../cache-aside/settings.js';
import { AT_ONCE } from '../../cache-aside/writes.js';
import { purgeTags } from './keys.js';

/**
 * Removes the responses stored for a URL, in every process: for all hosts, scopes and `Vary` variants. A URL without a
 * query stands for its path with any query. The response of a handler that began earlier is not stored.
 * Rejects with `UsageError` for a pattern such as `/products/:id`.
 */
export async function purge(
  cache: Cache,
  urls: string | URL | readonly (string | URL)[],
  options?: ClearOptions,
): Promise<void> {
  const { engine } = internalsOf(cache);
  const list = [urls].flat().map(checkUrl);
  const settings = applyOptions({ ...AT_ONCE }, options, clearChecks);
  // A star in the query may be meant as itself or as a pattern. Removing the path with any query is right for both.
  const tags = list.flatMap((url) => purgeTags(url, /^[^#]*\?/.test(url) && !url.includes('*')));
  await engine.invalidate('tag', tags, settings, list[0]);
}

function checkUrl(url: unknown): string {
  const text = url instanceof URL ? url.href : url;
  if (typeof text !== 'string' || !/^\s*(\/|https?:\/\/)/i.test(text)) {
    const message = `A URL to purge must begin with / or http(s)://, but this one is ${describe(url)}`;
    throw new UsageError('INVALID_ARGUMENT', message);
  }
  if (/^[^?#]*(\*|\/:[a-z_]|\{)/i.test(text)) {
    const fix = 'Give the routes a tag and call cache.invalidateTags(tag), or percent-encode a literal *, : or {';
    throw new UsageError('INVALID_ARGUMENT', `purge takes URLs, but ${describe(url)} is a pattern. ${fix}`);
  }
  return text.trim();
}
