import { spawnSync } from 'node:child_process';

/** Runs a program in the foreground, and ends this script with its exit code if it fails. */
export function run(program: string, ...args: string[]): void {
  const { status, error } = spawnSync(program, args, { stdio: 'inherit' });
  if (error) throw error;
  if (status !== 0) process.exit(status ?? 1);
}
