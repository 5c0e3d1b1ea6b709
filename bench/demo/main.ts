// `npm start`: the same load on four variants of one service. `--help` lists the options.
import { writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import autocannon from 'autocannon';
import { concurrency, countExpiries } from './analysis.js';
import { chart } from './chart.js';
import { type Database, HOT_PRODUCTS, ORDERS } from './database.js';
import { HELP, type Options, readOptions } from './options.js';
import { count, LEGEND, type Result, table } from './report.js';
import { Stage } from './stage.js';
import { VARIANTS, type Variant } from './variants.js';

type App = Awaited<ReturnType<Stage['process']>>;

const stage = new Stage();
const interruption = new AbortController();
const { signal } = interruption;

/** Spreads the connections over the apps. Each one asks for the hot products in turn, as fast as it is answered. */
async function drive(apps: App[], connections: number, durationMs: number) {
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

async function measure(variant: Variant, apps: App[], database: Database, options: Options): Promise<Result> {
  await Promise.all(apps.map(({ worker }) => worker.call('use', variant, options.ttlMs)));
  const { requests, latency, errors, non2xx, mismatches } = await drive(apps, options.connections, options.durationMs);
  await Promise.all(apps.map(({ worker }) => worker.call('drain')));
  const log = await database.log(variant);
  const steps = concurrency(log);
  return {
    variant,
    requests: requests.sent,
    queries: log.length,
    expiries: variant === 'no cache' ? undefined : countExpiries(log, options.ttlMs),
    peak: steps.reduce((peak, { queries }) => Math.max(peak, queries), 0),
    p50: latency.p50,
    p99: latency.p99,
    // An error page is also a body that is no product.
    errors: errors + Math.max(non2xx, mismatches),
    steps,
  };
}

async function startApps(processes: number, options: Options): Promise<App[]> {
  const apps = await Promise.all(Array.from({ length: processes }, () => stage.process('app.ts')));
  // Otherwise the earlier variants would pay for compiling Express.
  await drive(apps, options.connections, options.durationMs / 4);
  return apps;
}

async function demonstrate(options: Options): Promise<void> {
  const redisUrl = await stage.redis(options);
  const engine = options.databaseUrl ? 'PostgreSQL' : 'PGlite';
  const fleet = redisUrl ? '4 app processes on Redis' : '1 app process in memory';
  if (!redisUrl) {
    console.log('There is no redis-server on the PATH and no --redis-url, so one app process runs in memory.');
    console.log('With one process, per-process single flight saves as many queries as herdgate.');
  }
  console.log(`Starting ${fleet}, and ${engine} with ${count(ORDERS)} orders...`);
  const preparing = stage.database(options);
  const starting = startApps(redisUrl ? 4 : 1, options);
  // If one fails, the other must end before the clean-up begins.
  await Promise.allSettled([preparing, starting]);
  const [{ database, url }, apps] = await Promise.all([preparing, starting]);
  signal.throwIfAborted();
  await Promise.all(apps.map(({ worker }) => worker.call('connect', stage.run, url, redisUrl)));

  const results: Result[] = [];
  const variants = Object.keys(VARIANTS) as Variant[];
  for (const [index, variant] of variants.entries()) {
    console.log(`[${index + 1}/${variants.length}] ${variant}, for ${options.durationMs / 1000} s...`);
    results.push(await measure(variant, apps, database, options));
  }

  const keys = `${HOT_PRODUCTS.length} hot keys with a TTL of ${options.ttlMs / 1000} s`;
  const setting = `${fleet}, ${engine}, ${options.connections} connections, ${keys}`;
  console.log(`\n${setting}\n\n${table(results)}\n\n${LEGEND}\n`);
  writeFileSync(options.chart, chart(results, options.durationMs, setting));
  console.log(`Database load over time: ${options.chart}`);
}

function complain(error: unknown): void {
  const { message, cause } = error as Error & { cause?: NodeJS.ErrnoException };
  // A refused connection to a name with two addresses has a code and no message.
  console.error(cause ? `${message}: ${cause.message || cause.code}` : message);
  process.exitCode ||= 1;
}

// npm passes on the Ctrl-C that the terminal has sent already, so a second signal must not cut the clean-up short.
for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
  process.on(name, () => {
    if (signal.aborted) return;
    process.exitCode = 128 + constants.signals[name];
    interruption.abort();
    stage.stopProcesses();
    console.log('\nInterrupted. Cleaning up...');
  });
}
// A reader that has gone, such as `head`, must not prevent the clean-up either.
process.stdout.on('error', () => interruption.abort());

try {
  const options = readOptions(process.argv.slice(2));
  if (options) await demonstrate(options);
  else console.log(HELP);
} catch (error) {
  if (!signal.aborted) complain(error);
}
for (const failure of await stage.clear()) complain(failure);
process.exit();
