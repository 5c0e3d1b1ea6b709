import { execFile } from 'node:child_process';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';

export const manifest = JSON.parse(readFileSync('package.json', 'utf8'));

/** A program's output. If it fails, the error has all that it printed. */
export async function run(cwd: string, program: string, ...args: string[]) {
  const { stdout } = await promisify(execFile)(program, args, { cwd, timeout: 240_000 }).catch((failure) => {
    throw new Error(`${failure.message}\n${failure.stdout}`);
  });
  return stdout;
}

/** Packs the built package into `dir`, and gives the file's path. */
export async function pack(dir: string) {
  // From a copy without scripts: `prepare` would rebuild dist/ while other suites read it.
  const source = join(dir, 'source');
  for (const path of [...manifest.files, 'README.md', 'LICENSE']) cpSync(path, join(source, path), { recursive: true });
  writeFileSync(join(source, 'package.json'), JSON.stringify({ ...manifest, scripts: {} }));
  await run(source, 'npm', 'pack', '--offline', '--pack-destination', dir);
  return join(dir, `herdgate-${manifest.version}.tgz`);
}
