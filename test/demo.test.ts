// needs: redis, postgres
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { concurrency, countExpiries } from '../bench/demo/analysis.js';
import { readOptions } from '../bench/demo/options.js';
import { type PostgresServer, startPostgres } from './support/postgres.js';
import { type RedisServer, startRedis } from './support/redis.js';
import { adopt, freePort, tempDir } from './support/server.js';

const dir = tempDir('demo');
afterAll(() => rmSync(dir, { recursive: true }));
let runs = 0;

/** Runs the start script in a process group of its own, as a terminal does. */
function start(args: string[], env = {}) {
  const chart = join(dir, `${runs++}.svg`);
  const [, ...script] = JSON.parse(readFileSync('package.json', 'utf8')).scripts.start.split(' ');
  const child = adopt(
    spawn(process.execPath, [...script, '--connections', '16', '--chart', chart, ...args], {
      detached: true,
      env: { ...process.env, ...env },
    }),
  );
  const run = {
    chart,
    output: '',
    exitCode: once(child, 'close').then(([code]) => code),
    signalGroup: (signal: NodeJS.Signals | 0) => process.kill(-(child.pid as number), signal),
    cells(variant: string) {
      const line = run.output.split('\n').find((text) => text.startsWith(`${variant}  `)) ?? '';
      return line.replaceAll(',', '').split(/ {2,}/).slice(1).map(Number);
    },
    row(variant: string) {
      const [requests, queries, expiries, perExpiry, peak, , , errors] = run.cells(variant);
      return { requests, queries, expiries, perExpiry, peak, errors };
    },
    coldRow(side: string) {
      const [queries, peak, unrelatedWait, , errors] = run.cells(side);
      return { queries, peak, unrelatedWait, errors };
    },
  };
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk) => {
      run.output += chunk;
    });
  }
  return run;
}

async function expectNoStampede(run: ReturnType<typeof start>) {
  expect(await run.exitCode, run.output).toBe(0);
  const herdgate = run.row('herdgate');
  // On a starved machine Redis can be silent for longer than `storeTimeoutMs`. Each process then loads for itself.
  const loaders = run.output.includes('Redis did not always answer in time') ? 4 : 1;
  expect(herdgate.queries, run.output).toBeGreaterThanOrEqual(herdgate.expiries);
  expect(herdgate.queries, run.output).toBeLessThanOrEqual(loaders * herdgate.expiries);
  expect(herdgate.peak).toBeLessThanOrEqual(3 * loaders);
  expect(run.row('plain cache-aside').perExpiry).toBeGreaterThan(1);
  for (const variant of ['no cache', 'plain cache-aside', 'per-process single flight', 'herdgate']) {
    expect(run.row(variant).errors, run.output).toBe(0);
    expect(readFileSync(run.chart, 'utf8')).toContain(`>${variant}</text>`);
  }
  const keys = Number(run.output.match(/([\d,]+) cold keys/)?.[1].replace(',', ''));
  for (const side of ['without herdgate', 'with herdgate']) {
    const { queries, peak, unrelatedWait, errors } = run.coldRow(side);
    expect({ queries, errors }, run.output).toEqual({ queries: keys, errors: 0 });
    expect(unrelatedWait).toBeGreaterThan(0);
    expect(readFileSync(run.chart, 'utf8')).toContain(`>${side}: up to ${peak.toLocaleString('en-US')}</text>`);
  }
}

test('by default four processes share a Redis of its own, in front of PGlite', async () => {
  const run = start(['--duration', '1', '--ttl', '0.1']);
  await expectNoStampede(run);
  expect(run.output).toContain('4 app processes on Redis, PGlite');
  expect(run.row('herdgate').expiries).toBeGreaterThan(3);
  expect(run.row('per-process single flight').perExpiry).toBeGreaterThan(1);
});

describe("on the user's own servers", () => {
  let postgres: PostgresServer;
  let redis: RedisServer;
  const urls = () => ['--database-url', postgres.url, '--redis-url', redis.url];
  const contents = async () => ({
    schemas: await postgres.query("select nspname from pg_namespace where nspname !~ '^(pg_|information_)'"),
    tables: await postgres.query("select tablename from pg_tables where schemaname = 'public'"),
    orders: await postgres.query('select * from orders'),
    keys: ((await redis.call('keys', '*')) as string[]).sort(),
    product: await redis.call('get', 'product:1'),
  });
  const theirs = {
    schemas: [{ nspname: 'public' }],
    tables: [{ tablename: 'orders' }],
    orders: [{ id: 7 }],
    keys: ['hg:{shop:product:1}:e', 'product:1'],
    product: 'theirs',
  };

  beforeAll(async () => {
    [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
    await postgres.query('create table orders as select 7 as id');
    await redis.call('mset', ...theirs.keys.flatMap((key) => [key, 'theirs']));
  });
  afterAll(() => Promise.all([postgres?.stop(), redis?.stop()]));

  test('it leaves their tables and keys alone, and none of its own', async () => {
    const run = start([...urls(), '--duration', '0.3', '--ttl', '300']);
    await expectNoStampede(run);
    expect(run.output).toContain('4 app processes on Redis, PostgreSQL');
    expect(await contents()).toEqual(theirs);
  });

  test('without redis-server on the PATH one process runs in memory, and it says so', async () => {
    const run = start(['--database-url', postgres.url, '--duration', '0.3', '--ttl', '0.1'], { PATH: dir });
    await expectNoStampede(run);
    expect(run.output).toContain('no redis-server on the PATH and no --redis-url, so one app process runs in memory');
  });

  test('Ctrl-C removes its schema, its keys and its processes', async () => {
    const run = start([...urls(), '--duration', '1', '--ttl', '300']);
    await expect.poll(() => redis.call('dbsize'), { timeout: 50_000 }).toBeGreaterThan(theirs.keys.length);
    run.signalGroup('SIGINT');
    expect(await run.exitCode, run.output).toBe(130);
    expect(await contents()).toEqual(theirs);
    expect(existsSync(run.chart)).toBe(false);
    const isGone = () => {
      try {
        return !run.signalGroup(0);
      } catch {
        return true;
      }
    };
    await expect.poll(isGone).toBe(true);
  });

  test('a server that does not answer is named', async () => {
    const run = start(['--redis-url', `redis://127.0.0.1:${await freePort()}`]);
    expect(await run.exitCode).toBe(1);
    expect(run.output).toMatch(/^Cannot use --redis-url: .*ECONNREFUSED/);
  });
});

test('--help lists the options', async () => {
  const run = start(['--help']);
  expect(await run.exitCode).toBe(0);
  expect(run.output).toMatch(/--database-url.*--redis-url.*--chart/s);
});

test('options are read as people type them, and a bad one is named', () => {
  expect(readOptions(['--duration=2s', '--ttl', '500ms'])).toMatchObject({ durationMs: 2000, ttlMs: 500 });
  for (const [flag, value] of [
    ['--duration', 'long'],
    ['--connections', '0'],
    ['--database-url', 'mysql://127.0.0.1'],
    ['--chart', dir],
    ['--chart', join(dir, 'missing', 'chart.svg')],
    ['--conections', '8'],
  ]) {
    expect(() => readOptions([flag, value])).toThrow(flag);
  }
});

test('a query within a TTL of the first answer is no new expiry', () => {
  const log = [
    { product: 1, arrived: 0, finished: 30 },
    { product: 1, arrived: 5, finished: 20 },
    { product: 2, arrived: 20, finished: 40 },
    { product: 1, arrived: 119, finished: 400 },
    { product: 1, arrived: 120, finished: 130 },
  ];
  expect(countExpiries(log, 100)).toBe(3);
  expect(countExpiries(log, 101)).toBe(2);
  expect(concurrency(log).map(({ value }) => value)).toEqual([1, 2, 1, 2, 1, 0, 1, 2, 1, 0]);
});
