// Needs dist/, which `npm test` builds first.
import { execFile } from 'node:child_process';
import { cpSync, mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';

const here = import.meta.dirname;
const root = join(here, '../..');

// The app's place decides which Nest it finds: the one in v10/ or v11/, or the root's.
describe.each([
  [10, join(here, 'v10')],
  [11, join(here, 'v11')],
  [12, here],
])('a CommonJS app on Nest %i', (nest, parent) => {
  let cwd = '';
  const run = (program, ...args) => promisify(execFile)(program, args, { cwd });

  beforeAll(async () => {
    cwd = mkdtempSync(join(parent, 'built-'));
    cpSync(join(here, 'commonjs-app'), cwd, { recursive: true });
    for (const part of ['package.json', 'dist']) {
      cpSync(join(root, part), join(cwd, 'node_modules/herdgate', part), { recursive: true });
    }
    const { stdout } = await run(join(root, 'node_modules/.bin/tsc')).catch((failure) => failure);
    if (stdout) throw new Error(stdout);
  });
  afterAll(() => rmSync(cwd, { recursive: true, force: true }));

  // Nest 12 is ESM only, and Jest cannot require it.
  if (nest === 11) {
    test('loads the package under Jest, which exits by itself', async () => {
      const jest = join(root, 'node_modules/jest/bin/jest.js');
      const { stdout } = await run(
        process.execPath,
        jest,
        '--json',
        '--runInBand',
        '--no-watchman',
        '--cacheDirectory=.cache',
      );
      expect(JSON.parse(stdout)).toMatchObject({ success: true, numPassedTests: 1 });
    });
  }

  test('works with both builds of the package loaded', async () => {
    const { stdout } = await run(process.execPath, 'both-builds.mjs');
    expect(JSON.parse(stdout)).toEqual({
      nest,
      areTwoBuilds: true,
      runs: [1, 1, 2],
      hung: 503,
      secondInstance: expect.stringContaining('a second instance'),
    });
  });
});
