import type { Core } from '../core.js';
import type { Reading, Recipient } from '../redis/reader.js';
import { Batch } from './batch.js';
import type { Caller } from './caller.js';

/**
 * A flight's first step for a lone caller: one read. Most end in a plain hit, and never need the rest of a flight.
 * It becomes one if Redis has anything else, or if another caller or a write comes first.
 */
export class Lookup implements Recipient {
  readonly id: string;
  readonly key: string;
  readonly known = undefined;
  readonly tags: readonly string[];
  readonly caller: Caller;
  readonly #core: Core;
  #forward: ((reading: Reading | undefined) => void) | undefined;

  /** Whether nothing but the read can settle this caller. */
  static suits({ call: { settings } }: Caller): boolean {
    return settings.signal === undefined && settings.softTimeoutMs === undefined;
  }

  constructor(core: Core, caller: Caller) {
    this.id = caller.call.id;
    this.key = caller.call.key;
    this.tags = caller.call.tags;
    this.caller = caller;
    this.#core = core;
    this.#countInBatch(1);
  }

  /** The reply, for the flight that takes over before it has come. */
  handOver(): Promise<Reading | undefined> {
    return new Promise((resolve) => {
      this.#forward = resolve;
    });
  }

  onReading(reading: Reading | undefined, now: number): void {
    const { flights, journal, memory, failures } = this.#core;
    const entry = reading?.entry;
    if (this.#forward) {
      this.#forward(reading);
    } else if (entry && journal.check(entry) && now < entry.refreshAfter) {
      flights.finish(this);
      failures.forget(this.id);
      memory?.put(this.id, entry);
      this.caller.take(entry, 'redis', now);
      memory?.settle(this.id, entry);
    } else {
      flights.promote(this, Promise.resolve(reading));
    }
    this.#countInBatch(-1);
  }

  #countInBatch(change: 1 | -1): void {
    const { loader } = this.caller.call;
    if (loader instanceof Batch) loader.count(change);
  }
}
