import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

test('no value takes more than 1.2 times the heap that it reports, and text is not counted twice over', async () => {
  const flags = ['--expose-gc', '--no-concurrent-recompilation', '--import', 'tsx'];
  const { stdout } = await promisify(execFile)(process.execPath, [...flags, 'test/values/heap-worker.ts']);
  const ratios = Object.entries<number>(JSON.parse(stdout));
  expect(ratios.filter(([, ratio]) => ratio > 1.2)).toEqual([]);
  expect(ratios.filter(([name, ratio]) => /latin|chinese|emoji|rows/.test(name) && ratio < 0.7)).toEqual([]);
});
