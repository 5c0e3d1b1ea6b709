import { accessSync, constants, statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { parseArgs } from 'node:util';

export const HELP = `Shows two kinds of cache stampede on an Express product service, and herdgate stopping them.
First a few hot keys expire under load, in four variants. Then many keys go cold at once.

Usage: npm start -- [options]

  --database-url <url>  Use this PostgreSQL in place of the embedded PGlite. It is put under real load.
                        The run works in a schema of its own, and drops it.
  --redis-url <url>     Use this Redis in place of starting redis-server. The run deletes its own keys.
                        With neither, one app process runs in memory.
  --duration <seconds>  Of each variant with hot keys. Default 4.
  --ttl <seconds>       Of a cached product. Default 1.
  --connections <n>     Concurrent clients. Default 64.
  --chart <file>        Where the SVG of database load goes. Default stampede.svg.
  -h, --help`;

export interface Options {
  databaseUrl: string | undefined;
  redisUrl: string | undefined;
  durationMs: number;
  ttlMs: number;
  connections: number;
  chart: string;
}

/** The options of a run, or `undefined` if help was asked for. */
export function readOptions(args: string[]): Options | undefined {
  const { values } = parseArgs({
    args,
    options: {
      'database-url': { type: 'string' },
      'redis-url': { type: 'string' },
      duration: { type: 'string', default: '4' },
      ttl: { type: 'string', default: '1' },
      connections: { type: 'string', default: '64' },
      chart: { type: 'string', default: 'stampede.svg' },
      help: { type: 'boolean', short: 'h' },
    },
  });
  if (values.help) return undefined;
  return {
    databaseUrl: url('--database-url', values['database-url'], 'postgres', 'postgresql'),
    redisUrl: url('--redis-url', values['redis-url'], 'redis', 'rediss'),
    durationMs: seconds('--duration', values.duration),
    ttlMs: seconds('--ttl', values.ttl),
    connections: connections(values.connections),
    // npm runs scripts in the package's folder, and says in INIT_CWD where the user is.
    chart: writable(resolve(process.env.INIT_CWD ?? '', values.chart)),
  };
}

function url(flag: string, text: string | undefined, ...schemes: string[]): string | undefined {
  if (text === undefined || schemes.some((scheme) => text.trim().startsWith(`${scheme}://`))) return text?.trim();
  throw new Error(`${flag} must begin with ${schemes[0]}://`);
}

function seconds(flag: string, text: string): number {
  const [, amount, unit] = /^([\d.]+) ?(ms|s)?$/.exec(text.trim()) ?? [];
  const ms = Math.round(Number(amount) * (unit === 'ms' ? 1 : 1000));
  if (ms >= 100 && ms <= 600_000) return ms;
  throw new Error(`${flag} must be from 0.1 to 600 seconds, but is "${text}"`);
}

function connections(text: string): number {
  const count = Number(text);
  if (Number.isInteger(count) && count >= 4 && count <= 1000) return count;
  throw new Error(`--connections must be a whole number from 4 to 1000, but is "${text}"`);
}

/** Found out now, so that no run is wasted. */
function writable(file: string): string {
  const existing = statSync(file, { throwIfNoEntry: false });
  if (existing?.isDirectory()) throw new Error(`--chart must be a file, but ${file} is a folder`);
  try {
    accessSync(existing ? file : dirname(file), constants.W_OK);
  } catch (cause) {
    throw new Error(`Cannot write the chart to ${file}. Give another place with --chart`, { cause });
  }
  return file;
}
