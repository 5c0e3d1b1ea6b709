import type { LazyAbort } from '../../base/abort.js';
import type { LoaderContext } from '../api.js';
import type { Entry } from '../tiers/entry.js';

/** Most loaders read neither `signal` nor `stale`, so both are made on demand. */
export class Context implements LoaderContext {
  readonly key: string;
  readonly #abort: LazyAbort;
  readonly #old: Entry | undefined;
  readonly #share: boolean;
  #stale: { value: unknown } | undefined;

  constructor(key: string, abort: LazyAbort, old: Entry | undefined, share: boolean) {
    this.key = key;
    this.#abort = abort;
    this.#old = old;
    this.#share = share;
  }

  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  get stale(): unknown {
    this.#stale ??= { value: this.#old?.take(this.#share) };
    return this.#stale.value;
  }
}
