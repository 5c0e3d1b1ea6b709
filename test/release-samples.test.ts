// needs: redis, postgres, mariadb, zookeeper, etcd
// A program that follows the release's docs keeps working: their samples do the same on the release and on this version.
import { copyFileSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { transformSync } from 'esbuild';
import { expect, onTestFinished, test } from 'vitest';
import { run } from './install/tarball.js';
import { startEtcd } from './support/etcd.js';
import { startMariaDb } from './support/mariadb.js';
import { startPostgres } from './support/postgres.js';
import { startRedis } from './support/redis.js';
import { releaseDir } from './support/release.js';
import { compile, samplesIn } from './support/samples.js';
import { startZooKeeper } from './support/zookeeper.js';

const pages = ['README.md', ...readdirSync(join(releaseDir(), 'docs')).map((name) => `docs/${name}`)];
const samples = pages.flatMap((page) => samplesIn(page, readFileSync(join(releaseDir(), page), 'utf8')));

async function started<Server extends { stop(): unknown }>(starting: Promise<Server>) {
  const server = await starting;
  onTestFinished(async () => void (await server.stop()));
  return server;
}

/** A sample as a module for Node, with each text replaced. */
function runnable(code: string, replacements: string[][]) {
  const replaced = replacements.reduce((text, [from, to]) => text.replaceAll(from, to), code);
  const exported = replaced.replace(/^declare class (\w+)/gm, 'class $1').replace(/^class Products {$/m, 'export $&');
  const tsconfigRaw = { compilerOptions: { experimentalDecorators: true, useDefineForClassFields: false } };
  return transformSync(exported, { loader: 'ts', format: 'esm', target: 'node20', tsconfigRaw }).code;
}

test('every sample compiles against the built package', () => {
  expect(samples.length).toBeGreaterThan(30);
  expect(compile(samples)).toEqual({ stdout: '', status: 0 });
});

test('every sample runs, and asks the database for the same as on the release', { timeout: 180_000 }, async () => {
  const [redis, b, c, postgres, mariadb, zookeeper, etcd] = await Promise.all([
    started(startRedis()),
    started(startRedis()),
    started(startRedis()),
    started(startPostgres()),
    started(startMariaDb()),
    started(startZooKeeper()),
    started(startEtcd()),
  ]);
  const replacements = [
    ['redis://localhost:6379', redis.url],
    ['redis://a:6379', redis.url],
    ['redis://b:6379', b.url],
    ['redis://c:6379', c.url],
    ['process.env.REDIS_URL', `'${redis.url}'`],
    ['process.env.DATABASE_URL', `'${postgres.url}'`],
    ['mysql://app@db.internal/shop', mariadb.url],
    ['zk1:2181,zk2:2181,zk3:2181', zookeeper.connectString],
    ["'etcd1:2379', 'etcd2:2379', 'etcd3:2379'", `'${etcd.url}'`],
    ['listen(3000)', "listen(0, '127.0.0.1')"],
    // So that a busy machine is no outage.
    ['({ redis', '({ storeTimeoutMs: 10_000, redis'],
    ['waitMs: 500', 'waitMs: 30_000'],
  ];

  /** Inside a package, its own name resolves to itself. */
  async function runIn(parent: string) {
    const dir = mkdtempSync(join(parent, 'samples-'));
    onTestFinished(() => rmSync(dir, { recursive: true }));
    for (const { name, code } of samples) writeFileSync(join(dir, `${name}.mjs`), runnable(code, replacements));
    copyFileSync('test/support/run-samples.mjs', join(dir, 'run.mjs'));
    await run(dir, process.execPath, 'run.mjs', redis.url, ...samples.map(({ name }) => name));
    return JSON.parse(readFileSync(join(dir, 'queries.json'), 'utf8'));
  }

  const before = await runIn(releaseDir());
  const now = await runIn(resolve('.tmp'));
  expect([before.version, now.version]).toEqual(['0.1.0', JSON.parse(readFileSync('package.json', 'utf8')).version]);
  expect(Object.values(before.queries).flat().length).toBeGreaterThan(30);
  expect(now.queries).toEqual(before.queries);
});
