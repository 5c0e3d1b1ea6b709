import type { Step } from './analysis.js';
import type { Variant } from './variants.js';

/** One variant's run. */
export interface Result {
  variant: Variant;
  requests: number;
  queries: number;
  /** Absent without a cache, where nothing expires. */
  expiries: number | undefined;
  peak: number;
  p50: number;
  p99: number;
  errors: number;
  steps: Step[];
}

export const count = (number: number): string => number.toLocaleString('en-US');

export const perExpiry = ({ queries, expiries }: Result): string | undefined =>
  expiries ? (queries / expiries).toFixed(2) : undefined;

const COLUMNS: Record<string, (result: Result) => string> = {
  variant: ({ variant }) => variant,
  requests: ({ requests }) => count(requests),
  'DB queries': ({ queries }) => count(queries),
  expiries: ({ expiries }) => (expiries === undefined ? '-' : count(expiries)),
  'queries/expiry': (result) => perExpiry(result) ?? '-',
  'peak queries': ({ peak }) => count(peak),
  'p50 ms': ({ p50 }) => count(p50),
  'p99 ms': ({ p99 }) => count(p99),
  errors: ({ errors }) => count(errors),
};

export function table(results: readonly Result[]): string {
  const columns = Object.entries(COLUMNS).map(([title, cell], index) => {
    const cells = [title, ...results.map(cell)];
    const width = Math.max(...cells.map((text) => text.length));
    return cells.map((text) => (index === 0 ? text.padEnd(width) : text.padStart(width)));
  });
  return Array.from({ length: results.length + 1 }, (_, row) => columns.map((cells) => cells[row]).join('  ')).join(
    '\n',
  );
}

export const LEGEND = `DB queries    rows in a log that the query itself writes, inside the database.
expiries      those that happened, cold starts included. A query opens a new one only if it comes a full TTL
              after the key's last expiry was first answered. herdgate's jitter and early refresh are off,
              so that every variant keeps a value equally long. Like the others it waits for a slow Redis
              (storeTimeoutMs is 5000), since Redis shares its cores with the load.
peak queries  the most that were running or queued at the database at once.`;
