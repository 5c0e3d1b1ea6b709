import { types } from 'node:util';
import { RebuildFailedError } from '../errors.js';
import type { Call } from './call.js';
import { Load, type Loaded, type LoadServices } from './load.js';
import { kindOf } from './outcome.js';
import type { Slot } from './slot.js';
import type { LoadRequest, LoadSource } from './source.js';

/** Loads many keys at once. It gives their values in the order of `calls`, and an Error for a key that failed alone. */
export type LoadMany = (calls: Call[], context: { readonly signal: AbortSignal }) => Promise<unknown[]>;

/** A flight that has won its key, and waits for the batch's load. */
interface Won {
  request: LoadRequest;
  resolve(loaded: Loaded): void;
}

/** After this many callers in a row were refused, the rest of a batch fails without their errors. */
const MAX_TURNS = 3;

/** The source of many calls. Each key has its own flight, and the keys that they win are loaded together. */
export class Batch implements LoadSource {
  slot: Slot | undefined = undefined;
  readonly #loadMany: LoadMany;
  readonly #mixesCallers: boolean;
  #services: LoadServices | undefined;
  #won: Won[] = [];
  /** Flights that are asking Redis, and may win in a moment. Those that wait for others do not hold the batch up. */
  #expected = 0;

  /** With `mixesCallers`, the calls may come from different users. */
  constructor(loadMany: LoadMany, { mixesCallers }: { mixesCallers: boolean } = { mixesCallers: false }) {
    this.#mixesCallers = mixesCallers;
    this.#loadMany = loadMany;
  }

  /** Whoever is still adding calls holds the load back with `expect(1)`, and lets it go with `expect(-1)`. */
  expect(change: 1 | -1): void {
    this.#expected += change;
    if (this.#expected === 0) queueMicrotask(() => this.#start());
  }

  load(services: LoadServices, request: LoadRequest): Promise<Loaded> {
    this.#services = services;
    if (this.#expected === 0 && this.#won.length === 0) queueMicrotask(() => this.#start());
    return new Promise((resolve) => this.#won.push({ request, resolve }));
  }

  close(reason: Error): void {
    for (const { resolve } of this.#won.splice(0)) resolve({ outcome: 'closed', result: reason, scope: undefined });
  }

  async #start(): Promise<void> {
    if (this.#won.length === 0 || this.#expected > 0) return;
    const won = this.#won.splice(0);
    let loaded = await this.#run(won, (won[0] as Won).request.slot);
    // The loader ran as the first caller, whose refused token or aborted request says nothing about the others.
    for (let turn = 1; this.#mixesCallers && isPrivate(loaded) && won.length > 1; turn++) {
      won.shift()?.resolve(loaded);
      if (turn === MAX_TURNS) {
        for (const { request, resolve } of won)
          resolve({ ...loaded, outcome: 'aborted', result: new RebuildFailedError(request.call.key) });
        return;
      }
      loaded = await this.#run(won, undefined);
    }
    for (const [index, { request, resolve }] of won.entries()) resolve(partOf(loaded, index, request.call));
  }

  #run(won: Won[], slot: Slot | undefined): Promise<Loaded> {
    const cache = this.#services as LoadServices;
    const { call, context } = (won[0] as Won).request;
    const load = new Load(cache, call, context, this);
    for (const { request } of won) request.load = load;
    const calls = won.map(({ request }) => request.call);
    const loadContext = {
      get signal() {
        return load.abort.signal;
      },
    };
    const skipsMemory = won.some(({ request }) => request.skipsMemory);
    const setting = { cache, ids: new Set(calls.map(({ id }) => id)), slot, skipsMemory };
    return load.run(setting, () => this.#loadMany(calls, loadContext), undefined);
  }
}

function isPrivate({ outcome }: Loaded): boolean {
  return outcome === 'denied' || outcome === 'aborted';
}

/** What a batch's load means for one of its keys. */
function partOf(loaded: Loaded, index: number, { settings }: Call): Loaded {
  const valueIn = (values: unknown): unknown => (values as unknown[])[index];
  if (loaded.outcome === 'success') {
    const result = valueIn(loaded.result);
    return { ...loaded, result, outcome: isError(result) ? kindOf(result, settings.isFailure) : 'success' };
  }
  const late = loaded.late?.then((all) =>
    all && !isError(valueIn(all.value)) ? { value: valueIn(all.value) } : undefined,
  );
  return { ...loaded, late };
}

/** Also for an error from another realm, as under Jest. */
export function isError(value: unknown): value is Error {
  return typeof value === 'object' && (value instanceof Error || types.isNativeError(value));
}
