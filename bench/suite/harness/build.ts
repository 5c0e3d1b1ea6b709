import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readFileSync, rmSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { bundle } from '../../../scripts/bundle.js';

const suite = fileURLToPath(new URL('..', import.meta.url));
const root = join(suite, '../..');
const tsc = join(root, 'node_modules/.bin/tsc');

/** Output goes to stderr, because stdout is the report's. */
function run(program: string, ...args: string[]): void {
  execFileSync(program, args, { cwd: suite, stdio: ['ignore', 2, 2] });
}

/** What a program prints. If it fails, the error is `complaint`. */
function ask(complaint: string, program: string, ...args: string[]): string {
  try {
    return execFileSync(program, args, { cwd: suite, encoding: 'utf8', stdio: 'pipe' }).trim();
  } catch (cause) {
    throw new Error(complaint, { cause });
  }
}

/** The package.json of a folder, given from the suite's own. */
export function manifest(folder: string): { version: string; devDependencies: Record<string, string> } {
  return JSON.parse(readFileSync(join(suite, folder, 'package.json'), 'utf8'));
}

export function installPeers(): void {
  const isInstalled = ([name, version]: [string, string]): boolean =>
    existsSync(join(suite, 'node_modules', name)) && manifest(`node_modules/${name}`).version === version;
  if (Object.entries(manifest('.').devDependencies).every(isInstalled)) return;
  run('npm', 'ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund', '--loglevel=error');
}

/** The Node that the workers run on. */
export interface Runtime {
  path: string;
  version: string;
}

/** `wanted` is a version, which comes from npm's `node` package, or a path. */
export function findNode(wanted = process.execPath): Runtime {
  const version = wanted.match(/^v?(\d+(\.\d+)*)$/)?.[1];
  const [program, ...args] = version ? ['npx', '--yes', `node@${version}`] : [resolve(wanted)];
  const script = 'JSON.stringify({ path: process.execPath, version: process.versions.node })';
  const complaint = `--node must be a version of npm's node package or the path of a Node, not '${wanted}'`;
  return JSON.parse(ask(complaint, program as string, ...args, '--print', script));
}

/** The short hash of a git revision. */
export function findCommit(revision: string): string {
  const complaint = `--against must be a commit of this repository, not '${revision}'`;
  return ask(complaint, 'git', 'rev-parse', '--short', '--verify', '--end-of-options', `${revision}^{commit}`);
}

/** The compiled workers that import the herdgate of a commit, or that of the working tree. */
export const buildDir = (commit = 'current'): string => join(suite, 'dist', commit);

/** Compiles herdgate as it is published, and the workers beside it. The peers are found two folders up. */
export async function build(commit?: string): Promise<void> {
  const herdgate = join(buildDir(commit), 'node_modules/herdgate');
  rmSync(herdgate, { recursive: true, force: true });
  mkdirSync(herdgate, { recursive: true });
  if (commit) {
    const files = ['src', 'scripts', 'package.json', 'tsconfig.build.json'];
    const input = execFileSync('git', ['archive', commit, ...files], { cwd: root, maxBuffer: 2 ** 26 });
    execFileSync('tar', ['-x'], { cwd: herdgate, input });
  } else {
    cpSync(join(root, 'package.json'), join(herdgate, 'package.json'));
  }
  const source = commit ? herdgate : root;
  const project = join(source, 'tsconfig.build.json');
  run(tsc, '-p', project, '--noCheck', '--declaration', 'false', '--outDir', join(herdgate, 'dist/esm'));
  if (existsSync(join(source, 'scripts/bundle.ts'))) await bundle(herdgate);
  run(tsc, '-p', suite, '--noCheck', '--outDir', buildDir(commit));
}
