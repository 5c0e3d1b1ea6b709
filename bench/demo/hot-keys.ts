// The first act: a few hot keys expire again and again under load.
import autocannon from 'autocannon';
import { concurrency, countExpiries, peakOf, type Step } from './analysis.js';
import { type Database, HOT_PRODUCTS } from './database.js';
import type { Options } from './options.js';
import type { App } from './stage.js';
import type { Variant } from './variants.js';

export interface HotResult {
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

/** herdgate shortens a TTL by up to a tenth, and may refresh a hot key from half of that on. */
const EARLIEST_EXPIRY = 0.4;

/** Spreads the connections over the apps. Each one asks for the hot products in turn, as fast as it is answered. */
export async function drive(apps: App[], connections: number, durationMs: number, signal: AbortSignal) {
  signal.throwIfAborted();
  const load = autocannon({
    url: apps.map(({ url }) => url),
    requests: HOT_PRODUCTS.map((id) => ({ path: `/products/${id}` })),
    connections,
    duration: durationMs / 1000,
    sampleInt: 50,
    verifyBody: (body: string) => body.includes('"revenue":'),
  });
  signal.addEventListener('abort', () => load.stop());
  const result = await load;
  signal.throwIfAborted();
  return result;
}

export async function hotKeys(
  variant: Variant,
  apps: App[],
  database: Database,
  { connections, durationMs, ttlMs }: Options,
  signal: AbortSignal,
): Promise<HotResult> {
  await Promise.all(apps.map(({ worker }) => worker.call('use', variant, variant, ttlMs)));
  const { requests, latency, errors, non2xx, mismatches } = await drive(apps, connections, durationMs, signal);
  await Promise.all(apps.map(({ worker }) => worker.call('drain')));
  const log = await database.log(variant);
  const steps = concurrency(log);
  return {
    variant,
    requests: requests.sent,
    queries: log.length,
    expiries: variant === 'no cache' ? undefined : countExpiries(log, EARLIEST_EXPIRY * ttlMs),
    peak: peakOf(steps),
    p50: latency.p50,
    p99: latency.p99,
    // An error page is also a body that is no product.
    errors: errors + Math.max(non2xx, mismatches),
    steps,
  };
}
