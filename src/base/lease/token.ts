import { randomBytes } from 'node:crypto';

const PROCESS = randomBytes(9).toString('base64url');
let issued = 0;

/** A token that no other call in any process gets. It holds only letters, digits, `_` and `-`. */
export function newToken(): string {
  return PROCESS + (issued++).toString(36);
}
