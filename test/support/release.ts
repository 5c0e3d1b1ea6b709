import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

/** The commit of version 0.1.0, which wrote format 1. */
export const RELEASE = 'e71c2d4';

const root = fileURLToPath(new URL('../..', import.meta.url));

/** The folder of the released package, built from git on first use. It finds its dependencies in this checkout. */
export function releaseDir() {
  const dir = join(root, '.tmp', `release-${RELEASE}`);
  if (existsSync(dir)) return dir;
  mkdirSync(join(root, '.tmp'), { recursive: true });
  const scratch = mkdtempSync(`${dir}-`);
  const files = ['src', 'docs', 'README.md', 'package.json', 'tsconfig.build.json'];
  const archive = execFileSync('git', ['archive', RELEASE, ...files], { cwd: root, maxBuffer: 2 ** 26 });
  execFileSync('tar', ['-x'], { cwd: scratch, input: archive });
  execFileSync(join(root, 'node_modules/.bin/tsc'), ['-p', 'tsconfig.build.json', '--noCheck'], { cwd: scratch });
  try {
    renameSync(scratch, dir);
  } catch {
    // Another suite was quicker.
    rmSync(scratch, { recursive: true });
  }
  return dir;
}

/** An entry point of the release, by its path under `src`, such as `rebuild-lock/index`. */
export const importRelease = (path = 'index') => import(pathToFileURL(join(releaseDir(), `dist/esm/${path}.js`)).href);
