import { setImmediate, setTimeout } from 'node:timers';
import { ambient } from '../../base/ambient.js';
import { Batch, isError, type LoadMany } from '../load/batch.js';
import type { LoadSource } from '../load/source.js';
import { valuesOf } from './batch-values.js';
import type { BatchSettings } from './options.js';
import { spellingOf } from './spellings.js';

/** The function of `wrapMany`. */
export type LoadByIds = (ids: unknown[], context: { readonly signal: AbortSignal }) => unknown;

/** The longest that a batch waits for the one before it, which may hang, or may be waiting for this very batch. */
const MAX_HOLD_MS = 20;

/** A batch that still takes calls. */
interface OpenBatch {
  batch: Batch;
  /** By key: gives the call's arguments. */
  members: Map<string, () => unknown[]>;
}

/**
 * Gathers the misses of one function into batches. A batch takes calls for one turn of the event loop, or `windowMs`.
 * If an earlier one is still loading then, it takes calls a little longer, so that a steady stream makes few queries.
 */
export class Batcher {
  readonly #fn: LoadByIds;
  readonly #settings: BatchSettings;
  /** By group: the calls that may share a load. */
  readonly #open = new Map<string, OpenBatch>();
  /** Each closes a batch that is waiting for the earlier ones. */
  readonly #held = new Set<() => void>();
  #running = 0;
  #lastClosed: Batch | undefined;

  constructor(fn: LoadByIds, settings: BatchSettings) {
    this.#fn = fn;
    this.#settings = settings;
  }

  /** The source for one call. */
  add(key: string, scope: string, args: () => unknown[]): LoadSource {
    // A batch runs in the context of its first call, and cached calls in it have stricter rules under a lock.
    const group = ambient.current?.lock?.isOpen ? `locked${scope}` : scope;
    const open = this.#open.get(group) ?? this.#begin(group);
    if (open.members.set(key, args).size >= this.#settings.maxBatch) this.#close(group, open);
    return open.batch;
  }

  /** For a call that goes round the cache. */
  async loadOne(id: unknown, signal: AbortSignal = new AbortController().signal): Promise<unknown> {
    const [value] = await this.#load([id], { signal });
    if (isError(value)) throw value;
    return value;
  }

  #begin(group: string): OpenBatch {
    const members = new Map<string, () => unknown[]>();
    const loadMany: LoadMany = async (calls, context) => {
      this.#running++;
      try {
        return await this.#load(
          calls.map(({ key }) => members.get(key)?.()[0]),
          context,
        );
      } finally {
        if (--this.#running === 0) for (const close of this.#held) close();
      }
    };
    const batch = new Batch(loadMany, { mixesCallers: true });
    const open = { batch, members };
    batch.expect(1);
    this.#open.set(group, open);
    const { windowMs } = this.#settings;
    if (windowMs > 0) setTimeout(() => this.#closeOrHold(group, open), windowMs).unref();
    else setImmediate(() => this.#closeOrHold(group, open));
    return open;
  }

  #closeOrHold(group: string, open: OpenBatch): void {
    const close = (): void => {
      this.#held.delete(close);
      this.#close(group, open);
    };
    const slot = this.#lastClosed?.slot;
    const isQueued = slot !== undefined && !slot.isGranted && !slot.isSpent;
    if (this.#running > 0 || isQueued) {
      this.#held.add(close);
      setTimeout(close, MAX_HOLD_MS).unref();
    } else {
      close();
    }
  }

  #close(group: string, open: OpenBatch): void {
    if (this.#open.get(group) !== open) return;
    this.#open.delete(group);
    this.#lastClosed = open.batch;
    open.batch.expect(-1);
  }

  async #load(ids: unknown[], context: { readonly signal: AbortSignal }): Promise<unknown[]> {
    // The function gets a list of its own, which it may sort.
    return valuesOf(await this.#fn.call(undefined, [...ids], context), ids, (id) => spellingOf([id]));
  }
}
