// The tarball as a user gets it, in apps outside the checkout. Needs dist/, which `npm test` builds first.
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { manifest, pack, run } from './install/tarball.js';

const ERRORS = 'ClosedError HerdgateError StoreUnavailableError UsageError';
/** Each subpath's run-time exports, and what an app installs to use it. `types` are needed by the compiler alone. */
const SUBPATHS: Record<string, { names: string; peers?: string[]; types?: string[] }> = {
  herdgate: {
    names: `${ERRORS} CircuitOpenError LoadTimeoutError OverloadedError RebuildFailedError UnsupportedValueError
      WaitTimeoutError Invalidates SingleFlight createCache transactional InTransaction cachedMethod`,
  },
  'herdgate/lock': {
    names: `${ERRORS} ConflictError LockLostError LockTimeoutError CONFLICT Locked RunOnce createLocks memoryStore retryOnConflict`,
  },
  'herdgate/lock/redis': { names: 'redisStore redlockStore' },
  'herdgate/lock/postgres': { names: 'postgresStore postgresTableSql' },
  'herdgate/lock/mysql': { names: 'mysqlStore mysqlTableSql' },
  'herdgate/lock/zookeeper': { names: 'zookeeperStore', peers: ['node-zookeeper-client'] },
  'herdgate/lock/etcd': { names: 'etcdStore', peers: ['etcd3'] },
  'herdgate/express': { names: 'frontCache purge singleFlight', types: ['@types/express'] },
  'herdgate/nestjs': {
    names: `InjectCache InjectLocks InTransaction Invalidates Locked RunOnce SINGLE_FLIGHT_CACHE SINGLE_FLIGHT_LOCKS SingleFlight
      SingleFlightModule toHttpException`,
    peers: ['@nestjs/common', '@nestjs/core', 'rxjs'],
  },
  'herdgate/prometheus': { names: 'registerMetrics', peers: ['prom-client'] },
  'herdgate/otel': { names: 'instrument', peers: ['@opentelemetry/api'] },
  'herdgate/orm': { names: 'mongooseTypes prismaTypes sequelizeTypes typeormTypes' },
  'herdgate/fastify': { names: 'purge singleFlight', types: ['fastify'] },
  'herdgate/fetch': { names: 'purge singleFlight' },
};

const work = mkdtempSync(join(tmpdir(), 'herdgate-package-'));
const bin = (name) => resolve('node_modules/.bin', name);
let tarball = '';
let files: string[] = [];

function link(dir, name, installedAs = name) {
  const path = join(dir, 'node_modules', name);
  mkdirSync(dirname(path), { recursive: true });
  symlinkSync(resolve('node_modules', installedAs), path);
}

/** An app with the tarball and these packages. herdgate finds its dependencies and those, and nothing else. */
async function createApp(packages: string[]) {
  const app = mkdtempSync(join(work, 'app-'));
  const installed = join(app, 'node_modules/herdgate');
  mkdirSync(installed, { recursive: true });
  await run(installed, 'tar', '-xzf', tarball, '--strip-components=1');
  for (const name of Object.keys(manifest.dependencies)) link(installed, name);
  for (const name of ['@types/node', ...packages]) link(app, name);
  cpSync('test/package', app, { recursive: true });
  return app;
}

/** The compiler's errors with `skipLibCheck` off, but for those in other packages' own declarations. */
async function typeErrors(app, tsc, sources, options) {
  const common = { strict: true, noEmit: true, skipDefaultLibCheck: true, target: 'es2022', types: ['node'] };
  const compilerOptions = { ...common, ...options };
  writeFileSync(join(app, 'tsconfig.json'), JSON.stringify({ compilerOptions, files: sources }));
  const output = await run(app, tsc, '--pretty', 'false').catch(({ message }) => {
    if (!message.includes('error TS')) throw new Error(message);
    return message;
  });
  return output.split('\n').filter((line) => line.includes('error TS') && !line.startsWith('../'));
}

const reexport = (subpath, index) => `export * as subpath${index} from '${subpath}';\n`;

beforeAll(async () => {
  tarball = await pack(work);
  files = (await run(work, 'tar', '-tzf', tarball)).trim().replaceAll('package/', '').split('\n');
});
afterAll(() => rmSync(work, { recursive: true, force: true }));

test('the tarball holds the two builds, the manual and the monitoring files', () => {
  expect(files.filter((file) => !/^dist\/(esm|cjs)\/.+\.(js|d\.ts)$|^docs\/.+\.(md|svg)$/.test(file)).sort()).toEqual([
    'CHANGELOG.md',
    'LICENSE',
    'README.md',
    'dist/cjs/package.json',
    'monitoring/grafana-dashboard.json',
    'monitoring/prometheus-alerts.yml',
    'package.json',
  ]);
});

test('no manifest or lock file names a registry', () => {
  const paths = ['.', 'bench/suite', 'test/orm/prisma'].flatMap((dir) => [
    join(dir, 'package.json'),
    join(dir, 'package-lock.json'),
  ]);
  for (const path of [...paths, '.npmrc'].filter(existsSync)) {
    expect(readFileSync(path, 'utf8'), path).not.toMatch(/"resolved": "\w+:|"registry"|registry ?=/);
  }
});

test('no version of an optional peer blocks an install', () => {
  for (const [peer, range] of Object.entries(manifest.peerDependencies)) {
    expect([peer, range, manifest.peerDependenciesMeta[peer]]).toEqual([peer, '*', { optional: true }]);
  }
});

test('every error has its name written out, since a minifier renames its class', async () => {
  const exported = Object.entries({ ...(await import('herdgate')), ...(await import('herdgate/lock')) });
  const errors = exported.filter(([name]) => name.endsWith('Error'));
  expect(errors.filter(([name, type]) => type.className !== name).map(([name]) => name)).toEqual([]);
});

test('publint finds nothing', async () => {
  expect(await run(work, bin('publint'), 'run', tarball, '--strict', '--level', 'warning')).toContain('All good');
});

test('attw finds nothing', async () => {
  const entries = Object.keys(SUBPATHS).map((subpath) => subpath.replace('herdgate', '.'));
  expect(Object.keys(manifest.exports).filter((entry) => manifest.exports[entry].import)).toEqual(entries);
  const output = await run(work, bin('attw'), tarball, '--no-definitely-typed', '--entrypoints', ...entries);
  expect(output).toContain('No problems found');
});

test.each(Object.entries(SUBPATHS))('%s needs only its own peers', async (subpath, { names, ...needs }) => {
  const { peers = [], types = [] } = needs;
  for (const peer of [...peers, ...types]) expect(manifest.peerDependenciesMeta[peer]).toEqual({ optional: true });
  const app = await createApp([...peers, ...types]);
  const exported = names.split(/\s+/).sort();
  expect(JSON.parse(await run(app, process.execPath, 'exports.mjs', subpath))).toEqual({
    import: exported,
    require: exported,
  });

  const sources = ['index.mts', 'index.cts'];
  for (const source of sources) writeFileSync(join(app, source), reexport(subpath, 0));
  expect(await typeErrors(app, bin('tsc'), sources, { module: 'nodenext' })).toEqual([]);
});

test('the types hold on TypeScript 5 with moduleResolution node, in an app on ioredis 5', async () => {
  const needs = Object.values(SUBPATHS).flatMap(({ peers = [], types = [] }) => [...peers, ...types]);
  const app = await createApp([...needs, '@types/pg', 'mysql2']);
  link(app, 'ioredis', 'ioredis5');
  writeFileSync(join(app, 'index.ts'), Object.keys(SUBPATHS).map(reexport).join(''));
  // attw brings TypeScript 5 along.
  const tsc = createRequire(resolve('node_modules/@arethetypeswrong/core/package.json')).resolve('typescript/bin/tsc');
  expect(await run(app, tsc, '--version')).toMatch(/^Version 5\./);
  const options = { module: 'commonjs', moduleResolution: 'node', experimentalDecorators: true };
  expect(await typeErrors(app, tsc, ['index.ts', 'usage.ts'], options)).toEqual([]);
});

test.each(['import', 'require'])('a cache and locks from %s work with the other build', async (first) => {
  const output = await run(await createApp([]), process.execPath, 'both-builds.mjs', first);
  expect(JSON.parse(output)).toEqual({
    areTwoBuilds: true,
    usageError: ['HerdgateError', 'UsageError'],
    loadTimeout: ['HerdgateError', 'LoadTimeoutError'],
    lockTimeout: ['HerdgateError', 'LockTimeoutError'],
    plainError: [],
    runs: [1, 1, 2],
    reentered: 'inner',
    attempts: 2,
    purged: true,
  });
});
