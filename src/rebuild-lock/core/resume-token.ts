import { createHash, randomBytes } from 'node:crypto';
import { UsageError } from '../../base/errors.js';
import { MAX_TIMER_MS } from '../../base/options.js';
import { parsePermits, storedPermits } from '../stores/encoding.js';

/** What `resume` needs to know of a detached lease. */
export interface Detached {
  keys: string[];
  permits: number;
  leaseMs: number;
}

/** The number is the version of the format. */
const PREFIX = 'hg1.';

export function writeToken({ keys, permits, leaseMs }: Detached): string {
  const json = JSON.stringify([randomBytes(16).toString('base64url'), storedPermits(permits), leaseMs, ...keys]);
  return PREFIX + Buffer.from(json).toString('base64url');
}

/**
 * The token under which the store keeps the detached claims. It is a hash of the whole text, so a text that was changed
 * anywhere names no claim, and someone who reads the store cannot resume one.
 */
export const claimTokenOf = (text: string): string => createHash('sha256').update(text.trim()).digest('base64url');

/** Checks the form only. The text comes from outside, and no error repeats it. */
export function readToken(text: unknown): Detached {
  const [, permits, leaseMs, ...keys] = fieldsOf(text);
  if (isCount(permits) && isCount(leaseMs) && keys.length > 0 && keys.every((key) => typeof key === 'string')) {
    return { keys, permits: parsePermits(permits), leaseMs };
  }
  throw new UsageError(
    'INVALID_ARGUMENT',
    'This is not a token of a lock. Pass the string from `await lease.detach()`, whole',
  );
}

const isCount = (value: unknown): value is number =>
  Number.isInteger(value) && (value as number) >= 0 && (value as number) <= MAX_TIMER_MS;

function fieldsOf(text: unknown): unknown[] {
  if (typeof text !== 'string' || !text.trim().startsWith(PREFIX)) return [];
  try {
    return [...JSON.parse(Buffer.from(text.trim().slice(PREFIX.length), 'base64url').toString())];
  } catch {
    return [];
  }
}
