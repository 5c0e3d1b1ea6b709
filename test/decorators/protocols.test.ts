// needs: redis
import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, describe, expect, test } from 'vitest';

const here = import.meta.dirname;
const tsc = (...args) => promisify(execFile)(join(here, '../../node_modules/.bin/tsc'), args, { cwd: here });
const protocols = { standard: [], legacy: ['--experimentalDecorators'] };

for (const [protocol, flags] of Object.entries(protocols)) {
  // Node runs neither kind of decorator, so the one suite is compiled once for each.
  const out = mkdtempSync(join(here, 'built-'));
  const emit = ['--ignoreConfig', '--noCheck', '--noResolve', '--target', 'es2023', '--module', 'esnext'];
  const { behaviour } = await tsc('behaviour.ts', ...emit, '--rootDir', '.', '--outDir', out, ...flags)
    .then(() => import(join(out, 'behaviour.js')))
    .catch((error) => {
      rmSync(out, { recursive: true });
      throw error;
    });
  afterAll(() => rmSync(out, { recursive: true }));

  describe(`${protocol} decorators`, async () => {
    behaviour({ ...(await import('../support/gate.js')), ...(await import('../support/redis.js')) });

    test('the types take async methods and refuse others', async () => {
      const { stdout } = await tsc('-p', 'tsconfig.types.json', ...flags).catch((failure) => failure);
      expect(stdout).toBe('');
    });
  });
}
