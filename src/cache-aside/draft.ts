import type { Draft } from './redis/format.js';
import { lifetime, type Settings } from './settings.js';
import type { Codec } from './values/codec.js';

/** Encodes a value that was loaded or set, and works out how long it is fresh and how long it is kept after that. */
export function draftOf(
  codec: Codec,
  value: unknown,
  { key, settings, tags }: { key: string; settings: Settings; tags: readonly string[] },
  link: string | undefined,
): Draft {
  const { ttlMs, jitter, staleMs, staleIfErrorMs } = settings;
  const asked = typeof ttlMs === 'number' ? ttlMs : lifetime(ttlMs(value), 'ttlMs(value)');
  return {
    text: codec.encode(value, key),
    ttlMs: Math.ceil(asked * (1 - jitter * Math.random())),
    keepMs: Math.max(staleMs, staleIfErrorMs),
    tags,
    link,
  };
}
