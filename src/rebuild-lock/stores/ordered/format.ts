import { createHash } from 'node:crypto';
import type { Claim, StoredHolder } from '../../store.js';
import { parsePermits, storedPermits } from '../encoding.js';

/** Everything is stored under this path. Its last part is the version of the format. */
export const ROOT = 'herdgate/v1';

/** A legal node name for any key: its start, for people who browse the server, and a hash, which tells keys apart. */
export function nodeName(key: string): string {
  const hash = createHash('sha256').update(key).digest('base64url');
  return `${key.slice(0, 32).replace(/[^\w:-]/g, '_')}.${hash.slice(0, 27)}`;
}

export function encodeClaim({ token, host, pid }: Claim, permits: number, since: number): Buffer {
  return Buffer.from(JSON.stringify({ token, permits: storedPermits(permits), host, pid, since }));
}

export function decodeClaim(data: Buffer): StoredHolder & { token: string } {
  const claim = JSON.parse(data.toString());
  return { ...claim, permits: parsePermits(claim.permits) };
}
