import { describe, UsageError } from '../../base/errors.js';
import { applyOptions } from '../../base/options.js';
import type { Cache, ClearOptions } from '../../cache-aside/api.js';
import { internalsOf } from '../../cache-aside/cache.js';
import { clearChecks } from '../../cache-aside/settings.js';
import { urlTags } from './ids.js';

/**
 * Removes the responses stored for a URL, in every process: for all hosts, scopes and `Vary` variants. A URL without a
 * query stands for its path with any query. The response of a handler that began earlier is not stored.
 */
export async function purge(
  cache: Cache,
  urls: string | URL | readonly (string | URL)[],
  options?: ClearOptions,
): Promise<void> {
  const { core } = internalsOf(cache);
  const list = [urls].flat().map(checkUrl);
  const settings = applyOptions({ keepStale: false, holdMs: 0 }, options, clearChecks);
  const tags = list.map((url) => urlTags(url)[/^[^#]*\?/.test(url) ? 1 : 0]);
  await core.writes.invalidate('tag', tags, settings, list[0]);
}

function checkUrl(url: unknown): string {
  const text = url instanceof URL ? url.href : url;
  if (typeof text === 'string' && /^\s*(\/|https?:\/\/)/i.test(text)) return text.trim();
  const message = `A URL to purge must begin with / or http(s)://, but this one is ${describe(url)}`;
  throw new UsageError('INVALID_ARGUMENT', message);
}
