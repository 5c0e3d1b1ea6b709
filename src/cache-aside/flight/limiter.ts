/** The most loads that wait for a slot. */
export const MAX_QUEUED_LOADS = 10_000;

/** `maxConcurrentLoads`. An owner is a flight, or a batch whose flights share one slot. First come, first served. */
export class Limiter {
  readonly #limit: number;
  /** For each owner, how to wake its flights. */
  readonly #running = new Map<object, Set<() => void>>();
  readonly #queued = new Map<object, Set<() => void>>();

  constructor(limit: number) {
    this.#limit = limit;
  }

  /** Takes a slot or a place in the queue. False if the queue is full. */
  enter(owner: object, wake: () => void): boolean {
    const flights = this.#running.get(owner) ?? this.#queued.get(owner);
    if (flights) flights.add(wake);
    else if (this.#running.size < this.#limit) this.#running.set(owner, new Set([wake]));
    else if (this.#queued.size < MAX_QUEUED_LOADS) this.#queued.set(owner, new Set([wake]));
    else return false;
    return true;
  }

  hasSlot(owner: object): boolean {
    return this.#running.has(owner);
  }

  leave(owner: object, wake: () => void): void {
    const flights = this.#running.get(owner) ?? this.#queued.get(owner);
    if (!flights?.delete(wake) || flights.size > 0) return;
    if (this.#queued.delete(owner)) return;
    this.#running.delete(owner);
    for (const [next, waiting] of this.#queued) {
      this.#queued.delete(next);
      this.#running.set(next, waiting);
      for (const wakeNext of waiting) wakeNext();
      return;
    }
  }
}
