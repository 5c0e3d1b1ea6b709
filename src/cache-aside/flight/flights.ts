import { ChurnMap } from '../../base/churn-map.js';
import type { Core } from '../core.js';
import type { Reading } from '../redis/reader.js';
import type { Entry } from '../tiers/entry.js';
import type { Write } from '../tiers/journal.js';
import type { Caller } from './caller.js';
import { Flight } from './flight.js';
import { Lookup } from './lookup.js';

/** The flights of one process: at most one per key takes new callers. */
export class Flights {
  readonly #core: Core;
  readonly #current = new ChurnMap<Flight | Lookup>();
  /** Flights whose load a write overruled. They finish for the callers that they have. */
  readonly #replaced = new Set<Flight>();

  constructor(core: Core) {
    this.#core = core;
  }

  get size(): number {
    return this.#current.values().length + this.#replaced.size;
  }

  isActive(id: string): boolean {
    return this.#flightOf(id)?.waitlist.isActive === true;
  }

  isCurrent(flight: Flight): boolean {
    return this.#replaced.size === 0 || !this.#replaced.has(flight);
  }

  /** Adds a caller to its key's flight, which it starts if there is none. `old` is the memory tier's entry. */
  join(caller: Caller, old: Entry | undefined): void {
    const { store } = this.#core;
    const running = this.#flightOf(caller.call.id);
    if (running) {
      running.join(caller);
    } else if (old === undefined && store?.isTrusted && Lookup.suits(caller)) {
      const lookup = new Lookup(this.#core, caller);
      this.#current.set(lookup.id, lookup);
      store.reader.post(lookup);
    } else {
      this.#launch(caller, old, undefined);
    }
  }

  /** Starts a rebuild in the background, for a key that has no active flight. */
  refresh(standIn: Caller, old: Entry): void {
    const landing = this.#flightOf(standIn.call.id);
    const flight = landing ?? this.#open(standIn, old);
    flight.waitlist.standIn = standIn;
    if (!landing) flight.start(undefined);
  }

  promote(lookup: Lookup, reading: Promise<Reading | undefined>): Flight {
    return this.#launch(lookup.caller, undefined, reading);
  }

  finish(lookup: Lookup): void {
    this.#current.delete(lookup.id);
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
    const flight = this.#flightOf(write.id);
    if (!flight?.onWrite(write, at)) return;
    this.#current.delete(write.id);
    this.#replaced.add(flight);
  }

  wake(id: string): void {
    this.#flightOf(id)?.wake();
  }

  onHearingChanged(): void {
    for (const flight of this.#current.values()) if (flight instanceof Flight) flight.onHearingChanged();
  }

  async close(reason: Error): Promise<void> {
    const flights = [...this.#current.values().map(({ id }) => this.#flightOf(id) as Flight), ...this.#replaced];
    for (const flight of flights) flight.close(reason);
    await Promise.all(flights.map((flight) => flight.landed));
  }

  #flightOf(id: string): Flight | undefined {
    const found = this.#current.get(id);
    return found instanceof Lookup ? this.promote(found, found.handOver()) : found;
  }

  #launch(caller: Caller, old: Entry | undefined, reading: Promise<Reading | undefined> | undefined): Flight {
    const flight = this.#open(caller, old);
    flight.waitlist.add(caller);
    flight.start(reading);
    return flight;
  }

  #open({ call }: Caller, old: Entry | undefined): Flight {
    const flight = new Flight(this.#core, call, old);
    this.#current.set(call.id, flight);
    return flight;
  }
}
