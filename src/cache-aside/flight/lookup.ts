import type { Local } from '../local/local.js';
import { EVERYONE, judgeReading } from '../local/trust.js';
import type { Period } from '../local/write-log.js';
import type { Reading, ReadRequest } from '../store/store.js';
import type { Caller } from './caller.js';

/** Told when a lookup is over: with `reading`, a flight has to go on from there. */
export type OnLookedUp = (lookup: Lookup, reading?: Promise<Reading | undefined>) => void;

/**
 * A flight's first read, for a lone caller. Most end in a plain hit, and never need the rest of a flight.
 * It becomes one if Redis has anything else, or if another caller comes first.
 */
export class Lookup implements ReadRequest {
  readonly id: string;
  readonly key: string;
  readonly known = undefined;
  readonly tags: readonly string[];
  readonly caller: Caller;
  readonly #local: Local;
  readonly #onOver: OnLookedUp;
  readonly #period: Period;
  #forward: ((reading: Reading | undefined) => void) | undefined;

  /** Whether nothing but the read can settle this caller. */
  static suits({ call: { settings }, prefersNew }: Caller): boolean {
    return (
      !(prefersNew && settings.staleMs > 0) && settings.signal === undefined && settings.softTimeoutMs === undefined
    );
  }

  constructor(local: Local, caller: Caller, onOver: OnLookedUp) {
    this.id = caller.call.id;
    this.key = caller.call.key;
    this.tags = caller.call.tags;
    this.caller = caller;
    this.#local = local;
    this.#onOver = onOver;
    this.#period = local.log.enter();
    caller.source.expect(1);
  }

  /** The reply, for the flight that takes over before it has come. */
  forward(): Promise<Reading | undefined> {
    return new Promise((resolve) => {
      this.#forward = resolve;
    });
  }

  onReading(reading: Reading | undefined, now: number): void {
    const local = this.#local;
    const entry = reading?.entry;
    if (this.#forward) {
      this.#forward(reading);
    } else if (
      entry &&
      now < entry.refreshAfter &&
      judgeReading(entry, local.writesSince(entry), now).cutoff === EVERYONE
    ) {
      this.#onOver(this);
      local.keep(entry);
      this.caller.take(entry, 'redis', now);
      local.memory?.resize(entry);
    } else {
      this.#onOver(this, Promise.resolve(reading));
    }
    local.log.leave(this.#period);
    this.caller.source.expect(-1);
  }
}
