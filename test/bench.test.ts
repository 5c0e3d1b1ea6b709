// needs: redis
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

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

test('the benchmark names a row that it does not have', { timeout: 60_000 }, async () => {
  await expect(bench('memory-hot')).rejects.toMatchObject({ code: 2, stderr: expect.stringContaining("'memory-hot'") });
});
