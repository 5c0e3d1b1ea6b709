import { createHash } from 'node:crypto';
import type { Claim, StoredHolder } from '../../store.js';
import { parsePermits, storedPermits } from '../encoding.js';

/** Everything is stored under this path. Its last part is the version of the format. */
export const ROOT = 'herdgate/v1';

/** A claim's data. Version 0.1 wrote no `key`. */
export type ClaimData = StoredHolder & { token: string; key?: string };

/** How the node name of every key that starts with `text` starts. */
export const nameStart = (text: string): string => text.slice(0, 32).replace(/[^\w:-]/g, '_');

/** A legal node name for any key: its start, for people who browse the server, and a hash, which tells keys apart. */
export function nodeName(key: string): string {
  const hash = createHash('sha256').update(key).digest('base64url');
  return `${nameStart(key)}.${hash.slice(0, 27)}`;
}

/** The key of a lock's node: from its claims, or from its name if that holds all of it. */
export function keyOf(name: string, claims: ClaimData[]): string | undefined {
  const [start = ''] = name.split('.');
  return claims.find(({ key }) => key)?.key ?? (nodeName(start) === name ? start : undefined);
}

/** For a `Gatherer`: many claims with very long keys would make a transaction larger than a server takes. */
export const touchesOf = (data: Buffer | undefined): string[] => (data && data.length > 8192 ? ['a long key'] : []);

export function encodeClaim({ token, host, pid, key }: Claim, permits: number, since: number): Buffer {
  return Buffer.from(JSON.stringify({ token, permits: storedPermits(permits), host, pid, since, key }));
}

export function decodeClaim(data: Buffer): ClaimData {
  const claim = JSON.parse(data.toString());
  return { ...claim, permits: parsePermits(claim.permits) };
}
