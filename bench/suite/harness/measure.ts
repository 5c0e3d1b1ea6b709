import { fork } from 'node:child_process';
import { resolve } from 'node:path';
import { adopt, end } from '../../../test/support/server.js';
import { contendersOf, type Row } from './row.js';
import { redisUse, servers } from './servers.js';
import type { Methods } from './worker.js';

export interface Settings {
  rounds: number;
  durationMs: number;
  onlyHerdgate: boolean;
  profile: boolean;
}

/** By contender: for each counted round, one figure per measure. */
export type Figures = Map<string, number[][]>;

type Stop = () => unknown;
type Call = <Name extends keyof Methods>(
  method: Name,
  ...args: Parameters<Methods[Name]>
) => Promise<Awaited<ReturnType<Methods[Name]>>>;

const PATIENCE_MS = 60_000;

/** Not the tests' worker, which loads tsx: that would resolve herdgate to its source and slow every closure. */
function startWorker(name: string, timeoutMs: number, stops: Stop[]): Call {
  const child = adopt(
    fork(new URL('../dist/harness/worker.js', import.meta.url), {
      execArgv: ['--expose-gc'],
      env: { ...process.env, NODE_ENV: 'production' },
      serialization: 'advanced',
      stdio: ['ignore', 2, 2, 'ipc'],
    }),
  );
  stops.push(() => end(child));
  return (method, ...args) =>
    new Promise((resolve, reject) => {
      const fail = (why: string): void => reject(new Error(`${name}: ${why}`));
      const exited = (): void => fail('its process ended');
      const timer = setTimeout(fail, timeoutMs, `no answer in ${timeoutMs} ms`).unref();
      child.once('exit', exited).once('message', ({ value, error }: { value: never; error?: string }) => {
        clearTimeout(timer);
        child.off('exit', exited);
        if (error) fail(error);
        else resolve(value);
      });
      child.send([method, ...args], (error) => error && exited());
    });
}

interface Entrant {
  name: string;
  port: number;
  workers: Call[];
}

async function enter(row: Row, name: string, { durationMs }: Settings, stops: Stop[]): Promise<Entrant> {
  const nodes = row.server ? await servers[row.server]() : [];
  stops.push(...nodes.map((node) => node.stop));
  const ports = nodes.map((node) => node.port);
  const [port = 0] = ports;
  const workers = Array.from({ length: row.processes ?? 1 }, () =>
    startWorker(name, PATIENCE_MS + 2 * durationMs, stops),
  );
  await Promise.all(workers.map((call, index) => call('setUp', row.name, name, { ports, port, index })));
  return { name, port, workers };
}

async function play(row: Row, { port, workers }: Entrant, round: number, durationMs: number): Promise<number[]> {
  const used = await redisUse(row.server === 'redis' ? port : undefined);
  const samples = await Promise.all(workers.map((call) => call('run', { round, durationMs })));
  const redis = await used();
  return row.measures.map((measure) => measure.of(samples, redis));
}

/** Runs a row. Only one contender works at a time, and each round starts with another, so drift hits all alike. */
export async function measure(row: Row, settings: Settings, progress: (text: string) => void): Promise<Figures> {
  const names = settings.onlyHerdgate ? ['herdgate'] : Object.keys(contendersOf(row));
  const stops: Stop[] = [];
  const entering = names.map((name) => enter(row, name, settings, stops));
  try {
    const entrants = await Promise.all(entering);
    const profiled = settings.profile ? entrants[0]?.workers[0] : undefined;
    for (const entrant of entrants) await play(row, entrant, 0, row.warmUpMs ?? 2 * settings.durationMs);
    await profiled?.('startProfile');

    const figures: Figures = new Map(names.map((name) => [name, []]));
    for (let round = 1; round <= Math.min(settings.rounds, row.maxRounds ?? Infinity); round++) {
      progress('.');
      const shift = round % entrants.length;
      for (const entrant of [...entrants.slice(shift), ...entrants.slice(0, shift)]) {
        figures.get(entrant.name)?.push(await play(row, entrant, round, settings.durationMs));
      }
    }

    if (profiled) {
      const file = resolve(`${row.name}.cpuprofile`);
      await profiled('saveProfile', file);
      progress(` ${file}`);
    }
    return figures;
  } finally {
    await Promise.allSettled(entering);
    for (const stop of stops.reverse()) await stop();
  }
}
