import type { Clock } from '../../base/clock.js';

const TICK_MS = 5;
/** Timers round to whole milliseconds. */
const GRACE_MS = 1;
/** A timer this late may never fire, since a test has removed its fake timers. */
const LOST_MS = 1000;

/**
 * Counts only the time in which the event loop could have taken an answer. Without it, a busy or frozen process
 * would look like a slow source. It finds the rest from how late its timer fires.
 */
export class AwakeClock {
  readonly #clock: Clock;
  readonly #onTick: () => boolean;
  #timer: NodeJS.Timeout | undefined;
  #dueAt = Number.POSITIVE_INFINITY;
  #lostMs = 0;

  /** `onTick` returns whether to go on ticking. */
  constructor(clock: Clock, onTick: () => boolean) {
    this.#clock = clock;
    this.#onTick = onTick;
  }

  get isTicking(): boolean {
    return this.#timer !== undefined && this.#clock.roughNow() < this.#dueAt + LOST_MS;
  }

  /** All the time that it has left out. */
  get lostMs(): number {
    return this.#lostMs + Math.max(0, this.#clock.now() - this.#dueAt);
  }

  now(): number {
    return Math.min(this.#clock.now(), this.#dueAt) - this.#lostMs;
  }

  start(): void {
    this.stop();
    this.#dueAt = this.#clock.now() + TICK_MS + GRACE_MS;
    this.#timer = setTimeout(() => this.#tick(), TICK_MS).unref();
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#lostMs = this.lostMs;
    this.#dueAt = Number.POSITIVE_INFINITY;
    this.#timer = undefined;
  }

  #tick(): void {
    this.start();
    if (!this.#onTick()) this.stop();
  }
}
