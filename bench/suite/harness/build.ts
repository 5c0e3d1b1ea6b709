import { execFileSync } from 'node:child_process';
import { cpSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const suite = fileURLToPath(new URL('..', import.meta.url));
const root = join(suite, '../..');

/** Output goes to stderr, because stdout is the report's. */
function run(program: string, ...args: string[]): void {
  execFileSync(program, args, { cwd: suite, stdio: ['ignore', 2, 2] });
}

function changedAt(path: string): number {
  return statSync(join(suite, path), { throwIfNoEntry: false })?.mtimeMs ?? 0;
}

export function installPeers(): void {
  if (changedAt('node_modules/.package-lock.json') >= changedAt('package-lock.json')) return;
  run('npm', 'ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund', '--loglevel=error');
}

/** Compiles herdgate as it is published, into the suite's node_modules beside the peers, and then the workers. */
export function build(): void {
  const tsc = join(root, 'node_modules/.bin/tsc');
  const herdgate = join(suite, 'node_modules/herdgate');
  cpSync(join(root, 'package.json'), join(herdgate, 'package.json'));
  run(tsc, '-p', join(root, 'tsconfig.build.json'), '--noCheck', '--outDir', join(herdgate, 'dist/esm'));
  run(tsc, '-p', suite, '--noCheck');
}
