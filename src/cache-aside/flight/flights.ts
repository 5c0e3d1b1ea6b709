import type { Core } from '../core.js';
import type { Entry } from '../tiers/entry.js';
import type { Write } from '../tiers/journal.js';
import type { Caller } from './caller.js';
import { Flight } from './flight.js';

/** The flights of one process: at most one per key takes new callers. */
export class Flights {
  readonly #core: Core;
  readonly #current = new Map<string, Flight>();
  /** Flights whose load a write overruled. They finish for the callers that they have. */
  readonly #replaced = new Set<Flight>();

  constructor(core: Core) {
    this.#core = core;
  }

  get size(): number {
    return this.#current.size + this.#replaced.size;
  }

  isActive(id: string): boolean {
    return this.#current.get(id)?.waitlist.isActive === true;
  }

  isCurrent(flight: Flight): boolean {
    return this.#replaced.size === 0 || !this.#replaced.has(flight);
  }

  /** Adds a caller to its key's flight, which it starts if there is none. `old` is the memory tier's entry. */
  join(caller: Caller, old: Entry | undefined): void {
    const running = this.#current.get(caller.call.id);
    if (running) {
      running.join(caller);
      return;
    }
    const flight = this.#open(caller, old);
    flight.waitlist.add(caller);
    flight.start();
  }

  /** Starts a rebuild in the background, for a key that has no active flight. */
  refresh(standIn: Caller, old: Entry): void {
    const landing = this.#current.get(standIn.call.id);
    const flight = landing ?? this.#open(standIn, old);
    flight.waitlist.standIn = standIn;
    if (!landing) flight.start();
  }

  land(flight: Flight): void {
    if (this.isCurrent(flight)) {
      this.#current.delete(flight.id);
      return;
    }
    this.#replaced.delete(flight);
    // They joined after the overruled load began. The next load begins after them, so this happens once.
    for (const caller of flight.waitlist.drain()) this.join(caller, undefined);
  }

  onWrite(write: Write, at: number): void {
    const flight = this.#current.get(write.id);
    if (!flight?.onWrite(write, at)) return;
    this.#current.delete(write.id);
    this.#replaced.add(flight);
  }

  wake(id: string): void {
    this.#current.get(id)?.wake();
  }

  onHearingChanged(): void {
    for (const flight of this.#current.values()) flight.onHearingChanged();
  }

  async close(reason: Error): Promise<void> {
    const flights = [...this.#current.values(), ...this.#replaced];
    for (const flight of flights) flight.close(reason);
    await Promise.all(flights.map((flight) => flight.landed));
  }

  #open({ call }: Caller, old: Entry | undefined): Flight {
    const flight = new Flight(this.#core, call, old);
    this.#current.set(call.id, flight);
    return flight;
  }
}
