import { describe, UsageError } from '../../base/errors.js';
import type { BatchLoader } from '../api.js';
import type { Core } from '../core.js';
import type { Caller } from './caller.js';
import { Load, type Loaded } from './load.js';

type Linked = Pick<Load, 'link'>;

/** The loader of one `getOrRebuildMany` call. Each key has its own flight; the keys that they win are loaded together. */
export class Batch {
  readonly #core: Core;
  readonly #loader: BatchLoader<unknown>;
  #won: { caller: Caller; waiters: Linked; resolve(loaded: Loaded): void }[] = [];
  /** Flights that are asking Redis, and may win in a moment. Those that wait for others do not hold the batch up. */
  #undecided = 0;
  readonly #running = new Set<Load>();
  #closed: Error | undefined;

  constructor(core: Core, loader: BatchLoader<unknown>) {
    this.#core = core;
    this.#loader = loader;
  }

  /** One more, or one fewer, of its flights is undecided. */
  count(change: 1 | -1): void {
    this.#undecided += change;
    if (this.#undecided === 0) queueMicrotask(() => this.#start());
  }

  load(caller: Caller, waiters: Linked): Promise<Loaded> {
    if (this.#undecided === 0 && this.#won.length === 0) queueMicrotask(() => this.#start());
    return new Promise((resolve) => this.#won.push({ caller, waiters, resolve }));
  }

  cancel(outcome: 'closed', reason: Error): void {
    this.#closed = reason;
    for (const load of this.#running) load.cancel(outcome, reason);
    this.#start();
  }

  async #start(): Promise<void> {
    const won = this.#won;
    // Its flights share one slot of the limit, so they get one load at a time.
    const isBusy = this.#undecided > 0 || (this.#running.size > 0 && this.#core.limiter !== undefined);
    if (won[0] === undefined || (isBusy && !this.#closed)) return;
    this.#won = [];

    const load = new Load(this.#core, won[0].caller);
    const calls = won.map(({ caller }) => caller.call);
    this.#running.add(load);
    if (this.#closed) load.cancel('closed', this.#closed);
    else {
      load.run(
        calls.map((call) => call.id),
        () => runBatch(this.#loader, [...new Set(calls.map((call) => call.key))], load.abort),
        undefined,
      );
    }
    for (const { waiters } of won) waiters.link = load.link;
    const loaded = await load.ended;
    this.#running.delete(load);
    for (const { caller, resolve } of won) {
      const values = loaded.result as Map<string, unknown>;
      resolve(loaded.outcome === 'success' ? { ...loaded, result: values.get(caller.call.key) } : loaded);
    }
    this.#start();
  }
}

/** Runs a batch loader, and refuses a result in which every key would silently be missing. */
export async function runBatch(
  loader: BatchLoader<unknown>,
  keys: string[],
  context: { readonly signal: AbortSignal },
): Promise<ReadonlyMap<string, unknown>> {
  const values = await loader(keys, {
    get signal() {
      return context.signal;
    },
  });
  if (Object.prototype.toString.call(values) !== '[object Map]') {
    throw new UsageError(
      'INVALID_ARGUMENT',
      `A batch loader must return a Map by key, but returned ${describe(values)}`,
    );
  }
  for (const key of values.keys()) {
    if (typeof key === 'string') continue;
    throw new UsageError(
      'INVALID_ARGUMENT',
      `A batch loader's Map must have the keys it was given, but has ${describe(key)}`,
    );
  }
  return values;
}
