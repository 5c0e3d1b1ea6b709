import { describe } from '../../base/errors.js';
import { hasLostMeaning } from '../../base/options.js';
import { currentTransaction } from '../../base/transaction.js';
import type { LoaderContext } from '../call-api.js';
import type { Call, Engine } from '../engine.js';
import type { Settings } from '../settings.js';

/** Whether a call goes round the cache. Throws if its signal has aborted already. */
export function isBypassed({ signal, bypass }: Settings): boolean {
  if (signal?.aborted) throw signal.reason;
  return (bypass !== undefined && Boolean(bypass())) || currentTransaction() !== undefined;
}

/** Whether a call's key, scope or tags have lost their meaning, in which case the logger is told. */
export function isUncached(engine: Engine, { id, tags, settings }: Pick<Call, 'id' | 'tags' | 'settings'>): boolean {
  if (!hasLostMeaning(id) && !tags.some(hasLostMeaning)) return false;
  const reason = 'its key, its scope or a tag holds an object as text, which is the same for all objects';
  const message = `A call of ${describe(settings.name)} is not cached: ${reason}. Use a field of the object, or JSON.stringify`;
  engine.log.once(message, message);
  return true;
}

/** Runs a loader alone: it reads nothing, joins no one and stores nothing. */
export async function runAlone<T>(
  engine: Engine,
  key: string,
  loader: (context: LoaderContext) => T | PromiseLike<T>,
  settings: Settings,
): Promise<T> {
  engine.assertOpen(key);
  const value = await loader({ key, signal: settings.signal ?? new AbortController().signal, stale: undefined });
  engine.reporter.result(key, settings, 'bypass', 0);
  return value;
}
