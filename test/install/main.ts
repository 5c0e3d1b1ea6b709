// `npm run test:install`: installs the packed package with npm, outside the checkout, and runs its main job on a real
// Redis in each place where it has to work. It needs the npm registry. Arguments name the checks to run.
import assert from 'node:assert/strict';
import { cpSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { startMariaDb } from '../support/mariadb.js';
import { startRedis } from '../support/redis.js';
import { freePort, startServer, tempDir } from '../support/server.js';
import { pack, run } from './tarball.js';

const work = tempDir('install');
const [tarball, redis, mariadb] = await Promise.all([pack(work), startRedis(), startMariaDb()]);
Object.assign(process.env, {
  REDIS_URL: redis.url,
  MYSQL_URL: mariadb.url,
  // None of the tools reports to its makers, or looks for an update.
  DO_NOT_TRACK: '1',
  NEXT_TELEMETRY_DISABLED: '1',
  NEXT_IGNORE_INCORRECT_LOCKFILE: '1',
  DENO_NO_UPDATE_CHECK: '1',
  DENO_DIR: join(work, 'deno'),
});

/** An app that has these packages, and then adds herdgate. */
async function createApp(...packages: string[]) {
  const app = mkdtempSync(join(work, 'app-'));
  cpSync('test/install/app', app, { recursive: true });
  writeFileSync(join(app, 'package.json'), '{ "private": true }');
  const flags = [
    '--strict-peer-deps',
    '--ignore-scripts',
    '--prefer-offline',
    '--no-audit',
    '--no-fund',
    '--no-update-notifier',
  ];
  await run(app, 'npm', 'install', ...flags, ...packages, tarball);
  return app;
}

const printsDone = async (app: string, program: string, ...args: string[]) =>
  assert.equal(await run(app, program, ...args), 'done\n');

/** The runtime's own install script puts its binary in place. */
async function onRuntime(name: string, version: string, ...args: string[]) {
  const app = await createApp(`${name}@${version}`);
  await run(app, 'npm', 'rebuild', name);
  await printsDone(app, `node_modules/.bin/${name}`, ...args, 'main.mjs');
}

const CHECKS: Record<string, () => Promise<void>> = {
  bun: () => onRuntime('bun', '1.5', '--no-install'),
  deno: () =>
    onRuntime(
      'deno',
      '2.9',
      'run',
      '--cached-only',
      '--allow-net=127.0.0.1',
      '--allow-env',
      '--allow-read',
      '--allow-sys',
    ),

  async esbuild() {
    const app = await createApp();
    // What every ESM bundle with a CommonJS dependency, such as ioredis, needs.
    const js = "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);";
    const common = { entryPoints: [join(app, 'main.mjs')], bundle: true, minify: true, platform: 'node' } as const;
    await build({ ...common, format: 'cjs', outfile: join(app, 'bundle.cjs') });
    await build({ ...common, format: 'esm', outfile: join(app, 'bundle.mjs'), banner: { js } });
    rmSync(join(app, 'node_modules'), { recursive: true });
    for (const bundle of ['bundle.cjs', 'bundle.mjs']) await printsDone(app, process.execPath, bundle);
  },

  async next() {
    const app = await createApp('next@16.5', 'react@19', 'react-dom@19');
    await run(app, 'node_modules/.bin/next', 'build');
    const port = await freePort();
    const get = async (path: string, user = 'guest') => {
      const headers = { cookie: `user=${user}`, 'x-user': user };
      return (await fetch(`http://127.0.0.1:${port}${path}`, { headers })).text();
    };
    const asTwoUsers = async (path: string) => [await get(path, 'ann'), await get(path, 'bob')];
    const command = [join(app, 'node_modules/.bin/next'), 'start', '-H', '127.0.0.1', '-p', `${port}`];
    const server = await startServer({ command, dir: app, isUp: () => get('/') });
    try {
      assert.equal(await get('/job'), 'done');
      const pages = Array.from({ length: 20 }, (_, user) => get('/page', `${user}`));
      assert.deepEqual(await Promise.all(pages), Array(20).fill('run 1'));
      for (const query of ['', '?authenticated']) {
        for (const what of ['cookies', 'headers', 'listed', 'request']) {
          assert.deepEqual([what, query, await asTwoUsers(`/reads/${what}${query}`)], [what, query, ['ann', 'bob']]);
        }
        assert.equal(new Set(await asTwoUsers(`/reads/language${query}`)).size, 1, 'They differ in nothing it read');
        assert.notEqual(await get(`/reads/set${query}`), await get(`/reads/set${query}`), 'It set a cookie');
      }
    } finally {
      await server.stop();
    }
  },

  async 'old-peers'() {
    const app = await createApp(
      '@nestjs/common@10',
      '@nestjs/core@10',
      'reflect-metadata',
      'rxjs@7',
      'prom-client@14',
      'mysql2@2',
    );
    await printsDone(app, process.execPath, 'main.mjs');
    assert.equal(await run(app, process.execPath, 'old-peers.cjs'), 'works,works,works\n');
  },

  // Nest itself does not install beside rxjs 6.
  'unused-peers': async () => printsDone(await createApp('rxjs@6', 'express@3', 'pg@7'), process.execPath, 'main.mjs'),
};

for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(CHECKS)) {
  const startedAt = Date.now();
  try {
    assert(CHECKS[name], `The checks are ${Object.keys(CHECKS).join(', ')}`);
    await CHECKS[name]();
    console.log(`ok ${name} (${Math.round((Date.now() - startedAt) / 1000)} s)`);
  } catch (error) {
    console.error(`FAILED ${name}`, error);
    process.exitCode = 1;
  }
}
await Promise.all([redis.stop(), mariadb.stop()]);
rmSync(work, { recursive: true, force: true });
