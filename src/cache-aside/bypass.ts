import type { LoaderContext } from './api.js';
import type { Core } from './core.js';
import type { Settings } from './settings.js';

/** Whether a call goes round the cache. Throws if its signal has aborted already. */
export function isBypassed({ signal, bypass }: Settings): boolean {
  if (signal?.aborted) throw signal.reason;
  return bypass !== undefined && Boolean(bypass());
}

/** Runs a loader alone: it reads nothing, joins no one and stores nothing. */
export async function runAlone<T>(
  core: Core,
  key: string,
  loader: (context: LoaderContext) => T | PromiseLike<T>,
  settings: Settings,
): Promise<T> {
  core.assertOpen(key);
  const value = await loader({ key, signal: settings.signal ?? new AbortController().signal, stale: undefined });
  core.reporter.result(key, settings, 'bypass', 0);
  return value;
}
