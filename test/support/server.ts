import { type ChildProcess, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { locate } from '../../scripts/servers.js';

const children = new Set<ChildProcess>();
process.on('exit', () => {
  for (const child of children) child.kill('SIGKILL');
});

/** Makes sure that a child does not outlive this process. */
export function adopt<Child extends ChildProcess>(child: Child) {
  children.add(child);
  child.once('exit', () => children.delete(child));
  return child;
}

/** Signals a child and waits until it is gone. */
export async function end(child: ChildProcess, signal: NodeJS.Signals = 'SIGKILL') {
  if (child.exitCode !== null || child.signalCode !== null) return;
  const exited = once(child, 'exit');
  child.kill(signal);
  child.kill('SIGCONT');
  await exited;
}

/**
 * A free loopback port below the ephemeral range, so that no outgoing connection takes it while its server restarts.
 * This process keeps the UDP port of the same number, so that no other test picks it while its server is not listening.
 */
export async function freePort() {
  for (;;) {
    const port = randomInt(10_000, 32_000);
    const reservation = createSocket('udp4').bind(port, '127.0.0.1').unref();
    try {
      await once(reservation, 'listening');
      const probe = createServer().listen(port, '127.0.0.1');
      await once(probe, 'listening');
      await new Promise((resolve) => probe.close(resolve));
      return port;
    } catch {
      reservation.close();
    }
  }
}

export const tempDir = (name: string) => mkdtempSync(join(tmpdir(), `herdgate-${name}-`));

export function program(name: string) {
  const path = locate(name);
  if (!path) throw new Error(`${name} is not installed. \`npm test\` installs it, or says how to.`);
  return path;
}

/** Repeats `attempt` until it neither throws nor returns false. */
export async function until<T>(attempt: () => T | Promise<T>, timeoutMs = 30_000) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    let failure: unknown = new Error(`Still false after ${timeoutMs} ms: ${attempt}`);
    try {
      const result = await attempt();
      if (result !== false) return result;
    } catch (error) {
      failure = error;
    }
    if (performance.now() > deadline) throw failure;
    await sleep(15);
  }
}

export interface ServerSpec {
  command: string[];
  /** Removed by `stop`. */
  dir: string;
  env?: Record<string, string>;
  /** Throws or returns false until the server takes requests. */
  isUp(): Promise<unknown>;
  killSignal?: NodeJS.Signals;
}

/** Starts a server process that a test can kill, restart and freeze. */
export async function startServer({ command: [file, ...args], dir, env, isUp, killSignal }: ServerSpec) {
  let child: ChildProcess;
  const server = {
    async start() {
      let log = '';
      child = adopt(spawn(file as string, args, { cwd: dir, env: { ...process.env, ...env } }));
      for (const stream of [child.stdout, child.stderr]) {
        stream?.on('data', (chunk) => {
          log = (log + chunk).slice(-4000);
        });
      }
      await until(() => child.exitCode !== null || isUp());
      if (child.exitCode !== null) throw new Error(`${file} exited:\n${log}`);
    },
    kill: () => end(child, killSignal),
    freeze: () => void child.kill('SIGSTOP'),
    thaw: () => void child.kill('SIGCONT'),
    async stop() {
      await server.kill();
      rmSync(dir, { recursive: true, force: true, maxRetries: 5 });
    },
  };
  await server.start();
  return server;
}
