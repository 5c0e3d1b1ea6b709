// The parts of a claim that all stores write alike.
import type { Grant } from '../store.js';

/** Readers are stored as 0, since JSON has no `Infinity`. */
export const storedPermits = (permits: number): number => (Number.isFinite(permits) ? permits : 0);
export const parsePermits = (stored: number): number => stored || Number.POSITIVE_INFINITY;

/** Reads the message that hands a lock to a waiter: `token fence askedAt`. Any other text names no claim. */
export function parseHandOver(message: string): { token: string; grant: Grant; askedAt: number } {
  const [, token = '', fence = '', askedAt] = /^(\S+) (\d+) (\S+)$/.exec(message) ?? [];
  return { token, grant: { granted: true, fence: BigInt(fence) }, askedAt: Number(askedAt) };
}
