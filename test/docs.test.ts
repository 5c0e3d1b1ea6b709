import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';

const pages = ['README.md', 'CONTRIBUTING.md', ...readdirSync('docs').map((name) => join('docs', name))]
  .filter((path) => path.endsWith('.md'))
  .map((path) => ({ path, text: readFileSync(path, 'utf8') }));

const AMBIENT = `
declare const redis: import('ioredis').Redis;
declare const cache: import('herdgate').Cache;
declare const locks: import('herdgate/lock').Locks;
declare const db: any;
`;

test('every TypeScript sample compiles against the built package', () => {
  // Inside the package, so that its own name and its development dependencies resolve.
  mkdirSync('.tmp', { recursive: true });
  const dir = mkdtempSync('.tmp/samples-');
  onTestFinished(() => rmSync(dir, { recursive: true }));
  let samples = 0;
  for (const { path, text } of pages) {
    for (const { 1: code, index } of text.matchAll(/^ *```ts\n(.*?)^ *```$/gms)) {
      const line = text.slice(0, index).split('\n').length;
      writeFileSync(join(dir, `${path.replace('/', '-')}-${line}.ts`), `${code}\nexport {};\n`);
      samples++;
    }
  }
  writeFileSync(join(dir, 'ambient.d.ts'), AMBIENT);
  const compilerOptions = {
    ...{ strict: true, noEmit: true, skipLibCheck: true, experimentalDecorators: true },
    ...{ module: 'nodenext', target: 'es2023', lib: ['es2023', 'esnext.disposable'], types: ['node'] },
  };
  writeFileSync(join(dir, 'tsconfig.json'), JSON.stringify({ compilerOptions }));
  const { stdout, status } = spawnSync('node_modules/.bin/tsc', ['-p', dir], { encoding: 'utf8' });
  expect({ stdout, status }).toEqual({ stdout: '', status: 0 });
  expect(samples).toBeGreaterThan(20);
});

test('every link between pages leads to a file and a heading', () => {
  const anchorsOf = (path) =>
    [...readFileSync(path, 'utf8').matchAll(/^#+ (.+)$/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const broken = pages.flatMap(({ path, text }) =>
    [...text.replace(/```.*?```|`[^`\n]*`/gs, '').matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)]
      .filter(([, file, anchor]) => {
        const target = file ? resolve(dirname(path), file) : path;
        return !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor));
      })
      .map(([link]) => `${path}: ${link}`),
  );
  expect(broken).toEqual([]);
});
