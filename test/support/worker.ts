// Calls into real child processes. A worker file passes its functions to `serve`; a test calls them by name.
import { fork } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { adopt, end } from './server.js';

/** In the worker: answers the parent's calls. */
export function serve(methods: Record<string, (...args: never[]) => unknown>) {
  process.on('message', async ({ id, method, args }) => {
    try {
      notify(id, { value: await methods[method](...args) });
    } catch (error) {
      notify(id, { error: { name: error?.name, code: error?.code, message: error?.message, stack: error?.stack } });
    }
  });
  process.on('disconnect', () => process.exit());
  notify('ready');
}

/** In the worker: raises an event on the parent's `worker.events`. */
export function notify(event: string, payload?: unknown) {
  if (process.connected) process.send?.({ event, payload });
}

export async function startWorker(file: URL, { env = {}, execArgv = [] as string[] } = {}) {
  const child = adopt(
    fork(file, {
      execArgv: ['--import', 'tsx', ...execArgv],
      serialization: 'advanced',
      env: { ...process.env, ...env },
    }),
  );
  const events = new EventEmitter();
  const waiting = new Set<(error: Error) => void>();
  child.on('message', ({ event, payload }) => events.emit(event, payload));
  child.on('exit', (code, signal) => {
    for (const reject of waiting) reject(new Error(`The worker exited (${signal ?? code})`));
  });
  const next = (event: string) =>
    new Promise((resolve, reject) => {
      waiting.add(reject);
      once(events, event).then(([payload]) => {
        waiting.delete(reject);
        resolve(payload);
      });
    });
  await next('ready');

  let calls = 0;
  return {
    pid: child.pid,
    events,
    /** The payload of the next such event. Rejects if the worker exits first. */
    next,
    async call(method: string, ...args: unknown[]) {
      const id = `reply:${calls++}`;
      const reply = next(id);
      child.send({ id, method, args });
      const { value, error } = await reply;
      if (error) throw Object.assign(new Error(error.message), error);
      return value;
    },
    freeze: () => void child.kill('SIGSTOP'),
    thaw: () => void child.kill('SIGCONT'),
    kill: () => end(child),
  };
}

export type Worker = Awaited<ReturnType<typeof startWorker>>;
