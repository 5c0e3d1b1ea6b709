// What the database's log says.
import type { LoggedQuery } from './database.js';

/**
 * The expiries that really happened, a key's cold start included. The first query of an expiry yields a value that
 * is good for `freshMs`, so every query for that key until then belongs to the same expiry, and was not needed.
 */
export function countExpiries(log: readonly LoggedQuery[], freshMs: number): number {
  const firstAnswers = new Map<number, number>();
  let expiries = 0;
  for (const { product, arrived, finished } of log) {
    const answered = firstAnswers.get(product) ?? Number.NEGATIVE_INFINITY;
    const isNew = arrived >= answered + freshMs;
    if (isNew) expiries++;
    firstAnswers.set(product, isNew ? finished : Math.min(answered, finished));
  }
  return expiries;
}

/** A figure that holds from `atMs` on. */
export interface Step {
  atMs: number;
  value: number;
}

export const peakOf = (steps: readonly Step[]): number => steps.reduce((peak, { value }) => Math.max(peak, value), 0);

export type Span = Pick<LoggedQuery, 'arrived' | 'finished'>;

/** How many queries are running or queued, from the first arrival on. */
export function concurrency(log: readonly Span[]): Step[] {
  const start = log[0]?.arrived ?? 0;
  let queries = 0;
  return log
    .flatMap(({ arrived, finished }) => [
      { at: arrived, change: 1 },
      { at: Math.max(finished, arrived + 1), change: -1 },
    ])
    .sort((a, b) => a.at - b.at || a.change - b.change)
    .map(({ at, change }) => {
      queries += change;
      return { atMs: at - start, value: queries };
    });
}
