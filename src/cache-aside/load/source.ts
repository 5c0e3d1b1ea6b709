import type { AsyncResource } from 'node:async_hooks';
import type { LazyAbort } from '../../base/abort.js';
import type { Loader, LoaderContext } from '../call-api.js';
import type { Entry } from '../local/entry.js';
import type { Call } from './call.js';
import { Load, type Loaded, type LoadServices } from './load.js';
import type { Slot } from './slot.js';

/** A flight has won its key, and asks for the value. */
export interface LoadRequest {
  readonly call: Call;
  /** The async context of the call. */
  readonly context: AsyncResource;
  /** The old value, if one is kept. */
  readonly old: Entry | undefined;
  readonly slot: Slot | undefined;
  readonly skipsMemory: boolean;
  /** Set by the source, before the loader runs. */
  load: Load | undefined;
}

/** Where a flight gets its value: from a loader of its own, or from a batch that it shares with other flights. */
export interface LoadSource {
  /** The slot that its flights share, since they make one load. */
  slot: Slot | undefined;
  /** One more, or one fewer, flight may ask for a load in a moment. */
  expect(change: 1 | -1): void;
  /** Never rejects. */
  load(services: LoadServices, request: LoadRequest): Promise<Loaded>;
  /** Starts no further load, and fails the requests that wait for one. */
  close?(reason: Error): void;
}

/** A loader for one key. */
export class SingleSource implements LoadSource {
  slot: Slot | undefined = undefined;
  readonly #loader: Loader<unknown>;

  constructor(loader: Loader<unknown>) {
    this.#loader = loader;
  }

  expect(): void {}

  load(services: LoadServices, request: LoadRequest): Promise<Loaded> {
    const { call, context, old, slot, skipsMemory } = request;
    const load = new Load(services, call, context, this);
    request.load = load;
    const setting = { cache: services, ids: [call.id] as const, slot, skipsMemory };
    return load.run(setting, this.#loader, new Context(call, load.abort, old));
  }
}

/** Most loaders read neither `signal` nor `stale`, so both are made on demand. */
class Context implements LoaderContext {
  readonly key: string;
  readonly #abort: LazyAbort;
  readonly #old: Entry | undefined;
  readonly #share: boolean;
  #stale: { value: unknown } | undefined;

  constructor({ key, settings }: Call, abort: LazyAbort, old: Entry | undefined) {
    this.key = key;
    this.#abort = abort;
    this.#old = old;
    this.#share = settings.shareValues;
  }

  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  get stale(): unknown {
    this.#stale ??= { value: this.#old?.take(this.#share) };
    return this.#stale.value;
  }
}
