// needs: redis
// The two promises to users of the release: their programs keep working, and what they stored stays readable.
// Its samples are run by test/release-samples.test.ts.
// Its locks, fences and job records are opened on every store by test/lock/contract-release.ts.
import { randomUUID } from 'node:crypto';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Decimal } from 'decimal.js';
import * as current from 'herdgate';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { type RedisServer, startRedis } from './support/redis.js';
import { importRelease } from './support/release.js';
import { tempDir, until } from './support/server.js';
import { startWorker } from './support/worker.js';

const versions = { release: await importRelease(), current };
let server: RedisServer;
beforeAll(async () => {
  server = await startRedis();
});
afterAll(() => server.stop());

class Customer {
  name = 'Ann';
  since = new Date(1);
}
const decimal = { name: 'Decimal', type: Decimal, encode: String, decode: (text) => new Decimal(text) };

const VALUES = [
  ...[
    undefined,
    null,
    true,
    0,
    -0,
    Number.NaN,
    Infinity,
    2n ** 70n,
    '',
    'a|b\n"\0',
    '漢字🔒\ud800',
    'x'.repeat(300_000),
  ],
  ...[
    new Date(5),
    Buffer.from([0, 255]),
    new Uint8Array([1, 2]),
    new Set([1, 'a']),
    new Map([[{ id: 1 }, new Date(2)]]),
  ],
  ...[new Customer(), new Decimal('1.10'), [[], {}, undefined], JSON.parse('{"__proto__":{"$":1},"~":[0]}')],
  Array.from({ length: 200 }, (_, id) => ({ id, at: new Date(id), price: BigInt(id), owner: new Customer() })),
];
const KEYS = ['', '~call:1:a()', '{a}%007b', 'ключ\ud800', 'k'.repeat(8192)];
const ARGUMENTS = [[], [7], ['7'], [7, 'text'], [{ b: 1, a: [new Date(1)] }], ['x'.repeat(600)]];

describe.each([
  ['release', 'current'],
  ['current', 'release'],
])('what the %s version stored, the %s one', (from, to) => {
  function open() {
    const options = {
      redis: server.url,
      namespace: `a:${randomUUID()}`,
      storeTimeoutMs: 10_000,
      types: [Customer, decimal],
    };
    const [writer, reader] = [from, to].map((name) => versions[name].createCache({ ...options, memory: false }));
    onTestFinished(async () => void (await Promise.all([writer.close(), reader.close()])));
    return { writer, reader };
  }
  const missed = () => 'missed';

  test('opens whole, under any key', async () => {
    const { writer, reader } = open();
    for (const [at, value] of VALUES.entries()) {
      await Promise.all([writer.set(`set${at}`, value), writer.getOrRebuild(`loaded${at}`, () => value)]);
      for (const key of [`set${at}`, `loaded${at}`])
        expect(await reader.getOrRebuild(key, missed)).toStrictEqual(value);
    }
    for (const [at, key] of KEYS.entries()) await writer.set(key, at);
    expect(await Promise.all(KEYS.map((key) => reader.get(key)))).toEqual([...KEYS.keys()]);
  });

  test('finds by its arguments and its scope, and can remove', async () => {
    const { writer, reader } = open();
    const options = { scope: () => 'acme' };
    const [stored, find] = [writer.wrap('find', () => 'stored', options), reader.wrap('find', missed, options)];
    for (const args of ARGUMENTS) {
      await stored(...args);
      expect(await find(...args)).toBe('stored');
      await find.invalidate(...args);
      expect(await find(...args)).toBe('missed');
      await stored.invalidate(...args);
    }
  });

  test('keeps the tags, the TTL and the stale time of', async () => {
    const { writer, reader } = open();
    await writer.set('tagged', 'stored', { tags: ['a', 'b'] });
    await writer.set('brief', 'stored', { ttlMs: 50, staleIfErrorMs: 60_000 });
    await writer.set('plain', 'stored');
    expect(await reader.get('tagged')).toBe('stored');
    await reader.invalidateTags('b');
    expect([await reader.get('tagged'), await writer.get('tagged')]).toEqual([undefined, undefined]);
    await expect.poll(() => reader.get('brief')).toBeUndefined();
    expect(
      await reader.getOrRebuild('brief', () => Promise.reject(new Error('down')), { staleIfErrorMs: 60_000 }),
    ).toBe('stored');
    await reader.clear();
    expect(await writer.get('plain')).toBeUndefined();
  });
});

test('a fleet rolls forward and back under load with no old value, no second holder and no stampede', async () => {
  const dir = tempDir('fleet');
  for (const name of ['row', 'fence', 'confirmed']) writeFileSync(join(dir, name), '0');
  const started = [];
  onTestFinished(async () => {
    await Promise.all(started.map((node) => node.kill()));
    rmSync(dir, { recursive: true });
  });
  const loads: string[] = [];
  async function start(version: string) {
    const env = { VERSION: version, REDIS_URL: server.url, DATA_DIR: dir };
    const node = await startWorker(new URL('release-worker.ts', import.meta.url), { env });
    node.events.on('load', (key) => loads.push(key));
    started.push(node);
    return node;
  }

  const fleet = await Promise.all(['release', 'release', 'release'].map(start));
  const tallies = [];
  const steps = ['current', 'current', 'current', 'release', 'release', 'current'];
  for (const [step, version] of steps.entries()) {
    fleet.push(await start(version));
    const leaving = fleet.shift();
    tallies.push(await leaving.call('stop'));
    await leaving.call('close');
    await leaving.kill();

    const values = await Promise.all(fleet.map((node) => node.call('stampede', `cold${step}`)));
    expect(new Set(values.flat()).size).toBe(1);
    await until(async () => (await fleet.at(-1).call('tally')).writes >= 10);
  }
  tallies.push(...(await Promise.all(fleet.map((node) => node.call('stop')))));

  expect(loads).toEqual(steps.map((_, step) => `cold${step}`));
  const total = (name: string) => tallies.reduce((sum, tally) => sum + tally[name], 0);
  const row = Number(readFileSync(join(dir, 'row'), 'utf8'));
  expect({ row, oldValues: total('oldValues'), oldFences: total('oldFences') }).toEqual({
    row: total('writes'),
    oldValues: 0,
    oldFences: 0,
  });
  expect(total('reads')).toBeGreaterThan(0);
  // The TTL is far off, so only hearing each other's writes brings every memory up to date.
  for (const node of fleet) await expect.poll(() => node.call('remembered')).toBe(row);
}, 120_000);
