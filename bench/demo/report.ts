import { peakOf } from './analysis.js';
import type { ColdResult } from './cold-keys.js';
import type { HotResult } from './hot-keys.js';

export const count = (number: number): string => Math.round(number).toLocaleString('en-US');

export const perExpiry = ({ queries, expiries }: HotResult): string | undefined =>
  expiries ? (queries / expiries).toFixed(2) : undefined;

function table<Result>(results: readonly Result[], cellsOf: Record<string, (result: Result) => string>): string {
  const columns = Object.entries(cellsOf).map(([title, cell], index) => {
    const cells = [title, ...results.map(cell)];
    const width = Math.max(...cells.map((text) => text.length));
    return cells.map((text) => (index === 0 ? text.padEnd(width) : text.padStart(width)));
  });
  return Array.from({ length: results.length + 1 }, (_, row) => columns.map((cells) => cells[row]).join('  ')).join(
    '\n',
  );
}

export const hotTable = (results: readonly HotResult[]): string =>
  table(results, {
    variant: ({ variant }) => variant,
    requests: ({ requests }) => count(requests),
    'DB queries': ({ queries }) => count(queries),
    expiries: ({ expiries }) => (expiries === undefined ? '-' : count(expiries)),
    'queries/expiry': (result) => perExpiry(result) ?? '-',
    'peak queries': ({ peak }) => count(peak),
    'p50 ms': ({ p50 }) => count(p50),
    'p99 ms': ({ p99 }) => count(p99),
    errors: ({ errors }) => count(errors),
  });

export const coldTable = (results: readonly ColdResult[]): string =>
  table(results, {
    variant: ({ side }) => side,
    'DB queries': ({ queries }) => count(queries),
    'peak queries': ({ peak }) => count(peak),
    'unrelated wait ms': ({ waits }) => count(peakOf(waits)),
    'all warm ms': ({ durationMs }) => count(durationMs),
    errors: ({ errors }) => count(errors),
  });

export const LEGEND = `DB queries      for hot keys, rows in a log that the query itself writes, inside the database.
expiries        those that happened, cold starts and early refreshes included. A query opens a new one only if
                it comes 0.4 of a TTL after the key's last expiry was first answered.
peak queries    the most that were running or queued at the database at once.
unrelated wait  the longest that a request took whose only query is "select now()".
herdgate has its default settings, but for the TTL.`;
