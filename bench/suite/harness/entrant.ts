// One contender of one row: its server and its processes.
import { fork } from 'node:child_process';
import { join } from 'node:path';
import { adopt, end } from '../../../test/support/server.js';
import { buildDir } from './build.js';
import type { Row, Sample } from './row.js';
import { redisUse, servers } from './servers.js';
import type { Settings } from './settings.js';
import type { Methods } from './worker.js';

type Call = <Name extends keyof Methods>(
  method: Name,
  ...args: Parameters<Methods[Name]>
) => Promise<Awaited<ReturnType<Methods[Name]>>>;

const PATIENCE_MS = 180_000;

export class Entrant {
  readonly workers: Call[] = [];
  readonly #stops: (() => unknown)[] = [];
  #port = 0;

  /** `name` is one of the row's contenders, or the commit that `--against` names. */
  constructor(
    readonly name: string,
    readonly row: Row,
    readonly settings: Settings,
  ) {}

  get isBaseline(): boolean {
    return this.name === this.settings.against;
  }

  async start(): Promise<void> {
    const { row, settings } = this;
    const nodes = row.server ? await servers[row.server]() : [];
    this.#stops.push(...nodes.map((node) => node.stop));
    const ports = nodes.map((node) => node.port);
    const [port = 0] = ports;
    this.#port = port;
    while (this.workers.length < (row.processes ?? 1)) this.workers.push(this.#startWorker());
    const contender = this.isBaseline ? 'herdgate' : this.name;
    await Promise.all(
      this.workers.map((call, index) => call('setUp', row.name, contender, { ports, port, index }, settings.changes)),
    );
  }

  /** Plays one round. It gives one figure for each measure, and the samples that they were made of. */
  async play(round: number, durationMs: number): Promise<{ figures: number[]; samples: Sample[] }> {
    const { server, storm, measures } = this.row;
    const used = await redisUse(server === 'redis' && !storm ? this.#port : undefined);
    const samples = await Promise.all(this.workers.map((call) => call('run', { round, durationMs })));
    const redis = await used();
    return { figures: measures.map((measure) => measure.of(samples, redis)), samples };
  }

  async stop(): Promise<void> {
    this.workers.length = 0;
    for (const stop of this.#stops.splice(0).reverse()) await stop();
  }

  /** Not the tests' worker, which loads tsx: that would resolve herdgate to its source and slow every closure. */
  #startWorker(): Call {
    const { node, against, durationMs } = this.settings;
    const timeoutMs = PATIENCE_MS + 2 * durationMs;
    const child = adopt(
      fork(join(buildDir(this.isBaseline ? against : undefined), 'harness/worker.js'), {
        execPath: node.path,
        // A contender idles during the others' turns, and V8 would then throw its optimised code away to save memory.
        execArgv: ['--expose-gc', '--no-memory-reducer'],
        env: { ...process.env, NODE_ENV: 'production' },
        serialization: 'advanced',
        stdio: ['ignore', 2, 2, 'ipc'],
      }),
    );
    this.#stops.push(() => end(child));
    return (method, ...args) =>
      new Promise((resolve, reject) => {
        const fail = (why: string): void => reject(new Error(`${this.name}: ${why}`));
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
}
