import type { RedisLink } from '../../../redis/link.js';
import type { ListedLock, StoredLock } from '../../store.js';
import { LOCK_PREFIXES } from './keys.js';
import { SCAN_SCRIPT } from './script.js';

const asText = (text: string): string => text.replace(/[*?[\]\\]/g, '\\$&');

/** Up to `limit` keys of locks that start with `prefix`. It scans each server that has locks once, in short steps. */
export async function scanLocks(link: RedisLink, prefix: string, limit: number): Promise<string[]> {
  const pattern = `${asText(link.keyPrefix)}herdgate:lock:{*}:${asText(prefix)}*`;
  const keys = new Set<string>();
  const scanned = new Set<string>();
  for (const bucket of LOCK_PREFIXES) {
    if (scanned.has(link.serverOf(bucket) || bucket)) continue;
    for (let cursor: string | undefined; cursor !== '0' && keys.size < limit; ) {
      const [next, found] = await link.read<[string, string[]]>(SCAN_SCRIPT, [bucket], [cursor ?? '0', pattern]);
      // A lock's key has no braces, so it starts after the last one.
      for (const name of found) keys.add(name.slice(name.lastIndexOf('}:') + 2));
      cursor = next;
    }
    if (!link.isSharded) break;
    scanned.add(link.serverOf(bucket) || bucket);
  }
  return [...keys].slice(0, limit);
}

/** Those of `keys` that are still held. */
export async function heldAmong(keys: string[], inspect: (key: string) => Promise<StoredLock>): Promise<ListedLock[]> {
  const locks = await Promise.all(keys.map(async (key) => ({ key, ...(await inspect(key)) })));
  return locks.filter(({ holders }) => holders.length > 0);
}
