import { clearInterval, setInterval } from 'node:timers';
import type { Clock } from '../clock.js';
import { IndexedSet } from '../indexed-set.js';

/** How soon after a machine wakes its alarms are set right. */
const POLL_MS = 100;

/** By clock, while it has any. */
const pending = new WeakMap<Clock, IndexedSet<Alarm>>();

/**
 * A timer for a time on the clock. It does not keep the process alive.
 *
 * Node's timers stand still while a machine is suspended, so afterwards each would be late by that long. One poll for
 * all alarms sees the clock jump, and sets them again.
 */
export class Alarm {
  /** Where it is in its set. */
  index = 0;
  readonly #clock: Clock;
  readonly #at: number;
  readonly #fire: () => void;
  readonly #set: IndexedSet<Alarm>;
  #timer: NodeJS.Timeout | undefined;

  constructor(clock: Clock, at: number, fire: () => void) {
    this.#clock = clock;
    this.#at = at;
    this.#fire = fire;
    this.#set = pending.get(clock) ?? Alarm.#startPolling(clock);
    this.#set.add(this);
    this.#arm();
  }

  cancel(): void {
    this.#set.remove(this);
    clearTimeout(this.#timer);
  }

  #arm(): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(Alarm.#ring, Math.max(0, Math.ceil(this.#at - this.#clock.now())), this).unref();
  }

  static #ring(alarm: Alarm): void {
    alarm.cancel();
    alarm.#fire();
  }

  static #startPolling(clock: Clock): IndexedSet<Alarm> {
    const alarms = new IndexedSet<Alarm>();
    let polledAt = clock.now();
    const poll = setInterval(() => {
      if (clock.now() - polledAt > POLL_MS * 2) for (const alarm of alarms.toArray()) alarm.#arm();
      polledAt = clock.now();
      if (alarms.size > 0) return;
      clearInterval(poll);
      pending.delete(clock);
    }, POLL_MS).unref();
    pending.set(clock, alarms);
    return alarms;
  }
}
