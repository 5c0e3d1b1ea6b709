// The HTTP client of the rows that measure a rate. One written for Node would be slower than the servers.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

/** This file runs from dist/<build>/harness, and tsc does not copy the script there. */
const script = fileURLToPath(new URL('../../../harness/hits.lua', import.meta.url));

export interface Totals {
  requests: number;
  /** Received, headers included. */
  bytes: number;
  microseconds: number;
  /** Of sockets, and responses with a status above 399. */
  errors: number;
}

export async function wrk(origin: string, paths: string[], connections: number, durationMs: number): Promise<Totals> {
  const seconds = Math.ceil(durationMs / 1000);
  const args = ['-t', '1', '-c', `${connections}`, '-d', `${seconds}`, '-s', script, origin, '--', ...paths];
  const running = promisify(execFile)('wrk', args);
  // Its own duration is in whole seconds. Once it has started up, an interrupt makes it report as usual.
  const timer = setTimeout(() => running.child.kill('SIGINT'), Math.max(durationMs, 200));
  try {
    return JSON.parse((await running).stdout.trim().split('\n').at(-1) as string);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
    throw new Error('The HTTP rows need wrk. Install it with `apt-get install wrk` or `brew install wrk`');
  } finally {
    clearTimeout(timer);
  }
}
