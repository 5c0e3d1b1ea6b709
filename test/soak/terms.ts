import type { Terms } from '../model/history.js';

export const NAMESPACE = 'soak';
export const MAX_TTL_MS = 20_000;
/** The key whose loader fails half the time. */
export const FLAKY = 'k6';

const TTLS = [150, MAX_TTL_MS, 1000, MAX_TTL_MS, 0];

export const TERMS: Terms = {
  keys: Object.fromEntries(
    Array.from({ length: 40 }, (_, index) => [
      `k${index}`,
      { ttlMs: TTLS[index % TTLS.length], tags: index % 3 === 0 ? [] : [`tag${index % 7}`] },
    ]),
  ),
  trustMs: 3000,
};

export const pick = <T>(choices: T[]) => choices[Math.floor(Math.random() * choices.length)];
