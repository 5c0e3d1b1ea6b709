// needs: postgres, redis
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { startPostgres } from '../support/postgres.js';
import { startRedis } from '../support/redis.js';

async function expectSale(units: number, ...args: string[]) {
  const command = [
    'run',
    '--silent',
    'example:flash-sale',
    '--',
    '--only',
    'strategies',
    '--units',
    `${units}`,
    ...args,
  ];
  const { stdout } = await promisify(execFile)('npm', command);
  const rows = [...stdout.matchAll(/^([a-z ]+?) +(\d+) +(\d+) +(\d+) +[1-9]\d*$/gm)];
  const { 'no lock': unguarded, ...guarded } = Object.fromEntries(
    rows.map(([, name, sold, oversold, left]) => [name, { sold: +sold, oversold: +oversold, left: +left }]),
  );
  const exact = { sold: units, oversold: 0, left: 0 };
  expect(unguarded.oversold).toBeGreaterThan(0);
  expect(guarded).toEqual({ 'one lock': exact, 'ten segments': exact, optimistic: exact });
}

test('without a lock it oversells, and each other strategy sells every unit once', () => expectSale(203));

test('on given servers, with fewer units than segments, it leaves no table behind', async () => {
  const [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
  onTestFinished(async () => void (await Promise.all([postgres.stop(), redis.stop()])));
  await expectSale(7, '--work-ms', '50', '--postgres', postgres.url, '--redis', redis.url);
  expect(await postgres.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")).toEqual([]);
  expect(await redis.call('info', 'commandstats')).toContain('cmdstat_eval');
});
