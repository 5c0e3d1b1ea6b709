import { createCache } from 'herdgate';
import { instrument } from 'herdgate/otel';
import pg from 'pg';
import { gatedLoader } from '../support/gate.js';
import { serve } from '../support/worker.js';
import { prometheus } from './clients.js';
import { startTracing } from './tracing.js';

const { inSpan, spans } = startTracing();
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
const cache = createCache({ redis: process.env.REDIS_URL, namespace: 'shop', storeTimeoutMs: 10_000 });
const metrics = prometheus();
metrics.watch({ cache });
instrument({ cache });
await cache.ready();
const loader = gatedLoader<number>();

/** A sequence counts failed queries too: it is not rolled back. Every seventh one fails. */
async function query() {
  return (await pool.query("select 1 / (nextval('queries') % 7) as value, pg_sleep(0.005)")).rows[0].value;
}

/** Single keys, batches, background refreshes and invalidations, over keys that keep expiring. */
async function work(caller: number) {
  for (let turn = 0; turn < 40; turn++) {
    const key = `product:${(caller + turn) % 6}`;
    const options = { ttlMs: 15, staleMs: turn % 3 === 0 ? 20 : 0, fallback: () => 0 };
    if (turn % 10 === 9) await cache.invalidate(key);
    if (caller % 5 > 0) await cache.getOrRebuild(key, query, options);
    else await cache.getOrRebuildMany([key, 'extra'], () => query().then(() => new Map()), options);
  }
}

serve({
  spans,
  value: metrics.value,
  traffic: () => Promise.all(Array.from({ length: 20 }, (_, caller) => work(caller))).then(() => {}),
  request: () => inSpan('request', () => cache.getOrRebuild('gated', loader.load)),
  started: () => loader.started,
  roundTrip: () => cache.get('absent'),
  finish: () => loader.finish(1),
});
