import { spawnSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const AMBIENT = `
declare const redis: import('ioredis').Redis;
declare const cache: import('herdgate').Cache;
declare const locks: import('herdgate/lock').Locks;
declare const db: any;
`;

/** The `ts` blocks of a page, each named after its page and line. */
export function samplesIn(path: string, text: string) {
  return [...text.matchAll(/^ *```ts\n(.*?)^ *```$/gms)].map(({ 1: code, index }) => ({
    name: `${path.replace('/', '-')}-${text.slice(0, index).split('\n').length}`,
    code,
  }));
}

/** Type-checks samples against the built package. */
export function compile(samples: ReturnType<typeof samplesIn>) {
  // Inside the package, so that its own name and its development dependencies resolve.
  mkdirSync('.tmp', { recursive: true });
  const dir = mkdtempSync('.tmp/samples-');
  for (const { name, code } of samples) writeFileSync(join(dir, `${name}.ts`), `${code}\nexport {};\n`);
  writeFileSync(join(dir, 'ambient.d.ts'), AMBIENT);
  const compilerOptions = {
    ...{ strict: true, noEmit: true, skipLibCheck: true, experimentalDecorators: true },
    ...{ module: 'nodenext', target: 'es2023', lib: ['es2023', 'esnext.disposable'], types: ['node'] },
  };
  writeFileSync(join(dir, 'tsconfig.json'), JSON.stringify({ compilerOptions }));
  const { stdout, status } = spawnSync('node_modules/.bin/tsc', ['-p', dir], { encoding: 'utf8' });
  rmSync(dir, { recursive: true });
  return { stdout, status };
}
