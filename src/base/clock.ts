/** The one source of time. Every deadline and every age in herdgate is in its milliseconds. */
export interface Clock {
  /** Counts the time in which the machine was suspended. No two readings are the same, so any two moments have an order. */
  now(): number;
  /** No earlier than `now()` would be, and at most a millisecond later, for about half the cost. */
  roughNow(): number;
}

/** The wall clock counts whole milliseconds, so a smaller difference between the two clocks says nothing. */
const NOISE_MS = 2;

/**
 * The monotonic clock stands still while a machine is suspended, and the wall clock can be set back. This one follows
 * the monotonic clock, and adds whatever the wall clock gains on it. So a deadline ends when either of them says so.
 */
class SystemClock implements Clock {
  /** Fake timers replace it, and count from 0. */
  #source = performance;
  #monotonic = performance.now();
  #wall = Date.now();
  /** The wall clock minus the monotonic one, when they last moved apart. */
  #skew = this.#wall - this.#monotonic;
  #added = 0;
  #last = 0;

  now(): number {
    const wall = Date.now();
    const monotonic = performance.now();
    if (monotonic < this.#monotonic || Math.abs(wall - monotonic - this.#skew) > NOISE_MS) {
      this.#realign();
    } else {
      this.#wall = wall;
      this.#monotonic = monotonic;
    }
    // While a fake clock stands still, these steps add up. They are kept, so that advancing it by a TTL ends that TTL.
    const least = this.#last * (1 + Number.EPSILON) + 1e-6;
    if (this.#monotonic + this.#added < least) this.#added = least - this.#monotonic;
    this.#last = Math.max(this.#monotonic + this.#added, least);
    return this.#last;
  }

  roughNow(): number {
    return (Date.now() === this.#wall ? this.#last : this.now()) + 1;
  }

  /** One of the clocks has jumped, or the thread was paused between the two readings. */
  #realign(): void {
    const monotonic = performance.now();
    const wall = Date.now();
    if (performance.now() - monotonic > NOISE_MS / 2) {
      this.#realign();
      return;
    }
    const skew = wall - monotonic;
    if (performance !== this.#source || monotonic < this.#monotonic) {
      // Fake timers were installed, removed or reset. Time goes on from where it was, by what passed on either clock.
      const passed = Math.max(this.#source.now() - this.#monotonic, wall - this.#wall, 0);
      this.#added += this.#monotonic + passed - monotonic;
    } else if (skew - this.#skew > NOISE_MS) this.#added += skew - this.#skew;
    this.#source = performance;
    this.#skew = skew;
    this.#wall = wall;
    this.#monotonic = monotonic;
  }
}

export const systemClock: Clock = new SystemClock();
