// needs: redis
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { peak } from '../bench/suite/storms/measures.js';
import { Traffic, WrongResult } from '../bench/suite/storms/traffic.js';
import { RELEASE } from './support/release.js';

const bench = (...args: string[]) =>
  promisify(execFile)(process.execPath, ['--import', 'tsx', 'bench/suite/run.ts', ...args]);

test('the benchmark measures herdgate without its peers', { timeout: 120_000 }, async () => {
  const quick = ['--only-herdgate', '--rounds', '2', '--duration', '10', '--json'];
  const { stdout, stderr } = await bench('lock-uncontended', 'growth-processes-2', ...quick);
  const { results, failures } = JSON.parse(stdout);

  expect(failures).toEqual([]);
  expect(results).toMatchObject([
    { row: 'lock-uncontended', unit: 'locks/s', ranking: [{ name: 'herdgate' }] },
    { row: 'growth-processes-2', herdgate: { rounds: [1, 1] }, met: true },
  ]);
  expect(results[0].herdgate.median).toBeGreaterThan(0);
  expect(results[0].met).toBeUndefined();
  expect(stderr).toContain('[2/2] growth-processes-2');
});

test('a storm takes the shape that is set, and an earlier commit runs beside it', { timeout: 120_000 }, async () => {
  const shape = ['--set', 'keys=40, durationMs=100', '--set', 'workers=2,caches=2,loadMs=5'];
  const rows = ['cold-start', 'fleet-cap'];
  const { stdout, stderr } = await bench(...rows, ...shape, '--only-herdgate', '--against', RELEASE, '--timeline');

  expect(stdout).toMatch(new RegExp(`^\\| Work \\| Figure \\| herdgate \\| ${RELEASE}\\w* \\| Target \\|$`, 'm'));
  expect(stdout).toMatch(/40 cold keys in 0.1 s, on 2 workers x 5 ms.* most loads at once \| \d+ \| \d+ \| ≤ 30/);
  expect(stdout).toContain('| errors | 0 | 0 | ≤ 0 |');
  // The release has no `maxFleetLoads`, so it drops out of that row alone.
  expect(stdout).toMatch(/`fleet-cap`\) \| most loads at once \| [1-6] \| {2}\| ≤ 6 \|/);
  expect(stderr).toMatch(/from ms +calls +errors/);
});

test.concurrent.each([
  [['memory-hot'], "'memory-hot'"],
  [['cold-start', '--set', 'key=5'], "--set names 'key'"],
  [['cold-start', '--set', 'keys=many'], "not 'keys=many'"],
  [
    ['cold-start', '--against', 'no-such-commit'],
    "--against must be a commit of this repository, not 'no-such-commit'",
  ],
  [['cold-start', '--node', 'no/such/node'], "not 'no/such/node'"],
])('the benchmark names what is wrong with %j', { timeout: 60_000 }, async (args, complaint) => {
  await expect(bench(...args)).rejects.toMatchObject({ code: 2, stderr: expect.stringContaining(complaint) });
});

test('traffic starts every call without waiting for the earlier ones, and counts failures', async () => {
  const traffic = new Traffic();
  const unanswered: (() => void)[] = [];
  await traffic.send({ count: 5, perSecond: 1000 }, (n) => {
    if (n < 4) return new Promise<void>((resolve) => unanswered.push(resolve));
    for (const answer of unanswered) answer();
    return Promise.reject(new Error('refused'));
  });
  expect(traffic.sample()).toMatchObject({ due: { length: 5 }, failed: { length: 1 }, 'error refused': 1 });
  await expect(traffic.send({ count: 1, perSecond: 1 }, () => Promise.reject(new WrongResult()))).rejects.toThrow();
});

test('loads at once are counted over all processes', () => {
  const samples = [
    { sent: [0, 10], answered: [10, 30] },
    { sent: [5, 20, 30], answered: [25, 28, 40] },
  ];
  expect(peak().of(samples, { commands: 0, bytes: 0 })).toBe(3);
});
