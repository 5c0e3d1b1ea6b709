import type { Inspection } from '../call-api.js';
import type { Engine } from '../engine.js';
import { userTagOf } from '../keys.js';
import type { Settings } from '../settings.js';

/** What `inspect` says about one id. */
export async function inspect(engine: Engine, id: string, key: string, settings: Settings): Promise<Inspection> {
  const { entry, isRebuilding } = await engine.inspect(id, key, settings);
  const now = engine.clock.now();
  if (entry === undefined || now >= entry.expiresAt + entry.keepMs) {
    return { state: 'missing', ageMs: 0, ttlLeftMs: 0, tags: [], isRebuilding };
  }
  return {
    state: now < entry.expiresAt ? 'fresh' : 'stale',
    ageMs: Math.max(0, now - entry.storedAt),
    ttlLeftMs: Math.max(0, entry.expiresAt - now),
    tags: entry.tags.flatMap((tag) => userTagOf(tag) ?? []),
    isRebuilding,
  };
}
