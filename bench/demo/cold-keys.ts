// The second act: many keys go cold at once, and an unrelated query shares the database with their loads.
import { machineTime } from '../suite/harness/loop.js';
import { all } from '../suite/harness/row.js';
import { type Pace, Traffic } from '../suite/storms/traffic.js';
import { concurrency, peakOf, type Span, type Step } from './analysis.js';
import { HOT_PRODUCTS } from './database.js';
import type { HotResult } from './hot-keys.js';
import type { App } from './stage.js';
import type { Variant } from './variants.js';

/** No two requests share a key here, so a single flight in each process would change nothing. */
export const SIDES = { 'without herdgate': 'plain cache-aside', 'with herdgate': 'herdgate' } satisfies Record<
  string,
  Variant
>;

export type Side = keyof typeof SIDES;

export interface ColdResult {
  side: Side;
  queries: number;
  peak: number;
  /** Until the last key was answered. */
  durationMs: number;
  errors: number;
  steps: Step[];
  /** How long the unrelated query waited, by when it was sent. */
  waits: Step[];
}

const FIRST_COLD_PRODUCT = Math.max(...HOT_PRODUCTS) + 1;
const UNRELATED_EVERY_MS = 50;

/** Keys come four times as fast as this database answered without a cache, and take it about as long as a variant ran. */
export function paceFor({ queries, steps }: HotResult, durationMs: number): Pace {
  const perSecond = (1000 * queries) / (steps.at(-1)?.atMs ?? durationMs);
  const count = Math.round((perSecond * Math.min(durationMs, 4000)) / 1000);
  return { perSecond: 4 * perSecond, count: Math.min(Math.max(count, 20), 2000) };
}

async function ask(app: App, path: string): Promise<void> {
  const response = await fetch(app.url + path);
  await response.arrayBuffer();
  if (!response.ok) throw new Error(`${path} was answered with ${response.status}`);
}

export async function coldKeys(
  side: Side,
  apps: App[],
  pace: Pace,
  ttlMs: number,
  signal: AbortSignal,
): Promise<ColdResult> {
  await Promise.all(apps.map(({ worker }) => worker.call('use', SIDES[side], side, ttlMs)));
  const appFor = (turn: number): App => apps[turn % apps.length] as App;
  const [products, unrelated] = [new Traffic(), new Traffic()];
  const warm = new AbortController();
  const start = machineTime();
  const everyMs = { perSecond: 1000 / UNRELATED_EVERY_MS, count: Infinity, until: warm.signal };
  const meanwhile = unrelated.send(everyMs, (n) => ask(appFor(n), '/time'));
  await products.send({ ...pace, until: signal }, (n) => ask(appFor(n), `/products/${FIRST_COLD_PRODUCT + n}`));
  const durationMs = machineTime() - start;
  warm.abort();
  await meanwhile;
  signal.throwIfAborted();

  // The database cannot see the queries that wait in a `pg` pool, so the apps time them.
  const spans: Span[] = (await Promise.all(apps.map(({ worker }) => worker.call('spans')))).flat();
  const steps = concurrency(spans.sort((a, b) => a.arrived - b.arrived));
  const ended = all([unrelated.sample()], 'ended');
  const waits = all([unrelated.sample()], 'due')
    .map((due, at) => ({ atMs: due - start, value: (ended[at] as number) - due }))
    .sort((a, b) => a.atMs - b.atMs);
  const errors = all([products.sample(), unrelated.sample()], 'failed').length;
  return { side, queries: spans.length, peak: peakOf(steps), durationMs, errors, steps, waits };
}
