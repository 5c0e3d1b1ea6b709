// `npm start`: two stampedes on one service, with and without herdgate. `--help` lists the options.
import { writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { type Act, chart } from './chart.js';
import { type ColdResult, coldKeys, paceFor, SIDES, type Side } from './cold-keys.js';
import { type Database, HOT_PRODUCTS, ORDERS } from './database.js';
import { drive, type HotResult, hotKeys } from './hot-keys.js';
import { HELP, type Options, readOptions } from './options.js';
import { coldTable, count, hotTable, LEGEND } from './report.js';
import { type App, Stage } from './stage.js';
import { VARIANTS, type Variant } from './variants.js';

const stage = new Stage();
const interruption = new AbortController();
const { signal } = interruption;

async function startApps(processes: number, options: Options): Promise<App[]> {
  const apps = await Promise.all(Array.from({ length: processes }, () => stage.process('app.ts')));
  // Otherwise the earlier variants would pay for compiling Express.
  await drive(apps, options.connections, options.durationMs / 4, signal);
  return apps;
}

async function firstAct(apps: App[], database: Database, options: Options, fleet: string): Promise<Act<HotResult>> {
  const results: HotResult[] = [];
  for (const variant of Object.keys(VARIANTS) as Variant[]) {
    console.log(`Hot keys expire: ${variant}, for ${options.durationMs / 1000} s...`);
    results.push(await hotKeys(variant, apps, database, options, signal));
  }
  const keys = `${HOT_PRODUCTS.length} hot keys with a TTL of ${options.ttlMs / 1000} s`;
  return { setting: `${fleet}, ${options.connections} connections, ${keys}`, results };
}

async function secondAct(apps: App[], uncached: HotResult, options: Options): Promise<Act<ColdResult>> {
  const pace = paceFor(uncached, options.durationMs);
  const results: ColdResult[] = [];
  for (const side of Object.keys(SIDES) as Side[]) {
    console.log(`Many keys go cold: ${side}...`);
    results.push(await coldKeys(side, apps, pace, options.ttlMs, signal));
  }
  const seconds = Number((pace.count / pace.perSecond).toPrecision(2));
  return {
    setting: `${count(pace.count)} cold keys in ${seconds} s, four times what the database can answer`,
    results,
  };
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

  const hot = await firstAct(apps, database, options, `${fleet}, ${engine}`);
  const cold = await secondAct(apps, hot.results[0] as HotResult, options);
  console.log(`\n${hot.setting}\n\n${hotTable(hot.results)}\n\n${cold.setting}\n\n${coldTable(cold.results)}`);
  console.log(`\n${LEGEND}\n`);
  const redisFailures: number[] = await Promise.all(apps.map(({ worker }) => worker.call('redisFailures')));
  if (redisFailures.some(Boolean)) {
    console.log('Redis did not always answer in time, so a process may have loaded a key without the lease.\n');
  }
  writeFileSync(options.chart, chart(hot, cold, options.durationMs));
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
