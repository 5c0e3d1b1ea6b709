// needs: redis
// ioredis is loaded when a URL needs it, in each way that the package can be loaded. Needs dist/.
import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { build } from 'esbuild';
import { afterAll, beforeAll, test } from 'vitest';
import { type RedisServer, startRedis } from '../support/redis.js';

/** Resolves to what a second cache reads from Redis. */
const SHARE = `async function share() {
  const options = { redis: process.env.REDIS_URL, namespace: 'app' + process.pid, storeTimeoutMs: 20000 };
  const [a, b] = [createCache(options), createCache(options)];
  await a.set('k', 'shared');
  const value = await b.get('k');
  await Promise.all([a.close(), b.close()]);
  return value;
}`;
const REQUIRE = "const { createCache } = require('herdgate');";
const IMPORT = "import { createCache } from 'herdgate';";

let server: RedisServer;
let cwd: string;

async function node(...args: string[]) {
  const env = { ...process.env, REDIS_URL: server.url };
  return (await promisify(execFile)(process.execPath, args, { cwd, env })).stdout.trim();
}

beforeAll(async () => {
  server = await startRedis();
  mkdirSync('.tmp', { recursive: true });
  cwd = mkdtempSync(resolve('.tmp/loading-'));
  for (const part of ['package.json', 'dist'])
    cpSync(part, join(cwd, 'node_modules/herdgate', part), { recursive: true });
  writeFileSync(join(cwd, 'package.json'), '{}');
  writeFileSync(join(cwd, 'app.cjs'), `${REQUIRE}${SHARE} share().then(console.log);`);
  writeFileSync(join(cwd, 'app.mjs'), `${IMPORT}${SHARE} share().then(console.log);`);
  writeFileSync(
    join(cwd, 'app.spec.js'),
    `${REQUIRE}${SHARE} test('', () => expect(share()).resolves.toBe('shared'));`,
  );
});
afterAll(async () => {
  rmSync(cwd, { recursive: true, force: true });
  await server.stop();
});

test.concurrent('importing the package loads no client', async ({ expect }) => {
  const loaded = await node('-p', "require('herdgate'); require('herdgate/lock/redis'); Object.keys(require.cache)+''");
  expect(loaded).toContain('redis/link.js');
  expect(loaded).not.toMatch(/node_modules\/(ioredis|@redis)\//);
});

test.concurrent.for(['app.cjs', 'app.mjs'])('a URL works in %s', async (app, { expect }) => {
  expect(await node(app)).toBe('shared');
});

test.concurrent('a URL works under Jest', async ({ expect }) => {
  const jest = resolve('node_modules/jest/bin/jest.js');
  const report = await node(jest, '--json', '--runInBand', '--no-watchman', '--cacheDirectory=.cache');
  expect(JSON.parse(report)).toMatchObject({ success: true, numPassedTests: 1 });
});

test.concurrent('a URL works in a minified bundle', async ({ expect }) => {
  const outfile = join(cwd, 'bundle.cjs');
  const entryPoints = [join(cwd, 'app.mjs')];
  await build({ entryPoints, outfile, bundle: true, minify: true, platform: 'node', tsconfigRaw: {} });
  expect(await node(outfile)).toBe('shared');
});
