import { ChurnMap } from '../../base/churn-map.js';
import type { LoadScope } from '../load/scope.js';
import type { Entry } from '../local/entry.js';
import { MAX_LOADS_PER_KEY, type Reading } from '../store/store.js';
import type { Caller } from './caller.js';
import { Flight, type FlightParts, type Neighbours } from './flight.js';
import { Lookup, type OnLookedUp } from './lookup.js';

/** The flights of one process: at most one per key takes new callers. */
export class Flights implements Neighbours {
  readonly #parts: FlightParts;
  readonly #current = new ChurnMap<Flight | Lookup>();
  /** By id, those that take no new callers: a write overtook their load, or their caller may not share one. */
  readonly #aside = new Map<string, Set<Flight>>();

  constructor(parts: FlightParts) {
    this.#parts = parts;
  }

  get size(): number {
    return this.#all().length;
  }

  /** Whether someone is already finding a new value for the key. */
  isActive(id: string): boolean {
    const found = this.#current.get(id);
    return found !== undefined && (found instanceof Lookup || found.waitlist.isActive);
  }

  /** Whether a loader would wait for itself if it asked for this key. */
  wouldDeadlock(id: string, scope: LoadScope): boolean {
    const found = this.#current.get(id);
    return scope.isLoading(this.#parts, id) || (found instanceof Flight && found.runningLoad?.waitsFor(scope) === true);
  }

  /** Adds a caller to its key's flight, which it starts if there is none. `old` is the memory tier's entry. */
  join(caller: Caller, old: Entry | undefined): void {
    const { store, local } = this.#parts;
    const { id } = caller.call;
    const running = caller.need === 'any' ? this.#flightOf(id) : undefined;
    if (running) {
      this.#add(running, caller);
    } else if (caller.need === 'any' && old === undefined && store?.isTrusted && Lookup.suits(caller)) {
      const lookup = new Lookup(local, caller, this.#onLookedUp);
      this.#current.set(id, lookup);
      store.read(lookup);
    } else {
      this.#start(caller, this.#add(this.#open(caller, old), caller));
    }
  }

  /** Starts a rebuild in the background, for a key that has no active flight. */
  refresh(caller: Caller, old: Entry): void {
    const landing = this.#flightOf(caller.call.id);
    const flight = landing ?? this.#open(caller, old);
    flight.waitlist.backgroundRefresher = caller;
    if (!landing) this.#start(caller, flight);
  }

  isRebuilding(id: string): boolean {
    return this.#flightsOf(id).some((flight) => flight.isRebuilding);
  }

  areLoading({ id }: Flight): boolean {
    if (this.#aside.size === 0) return false;
    const loading = this.#flightsOf(id).filter((flight) => flight.isRebuilding);
    return loading.length >= MAX_LOADS_PER_KEY || loading.some((flight) => !flight.isReplaced);
  }

  onLanded(flight: Flight): void {
    const { id } = flight;
    const aside = this.#aside.size === 0 ? undefined : this.#aside.get(id);
    if (!aside?.delete(flight)) this.#current.delete(id);
    if (aside === undefined) return;
    if (aside.size === 0) this.#aside.delete(id);
    this.wake(id);
    // These callers came after the overruled load began, so they could not have its value. They join the next flight.
    for (const caller of flight.waitlist.drain()) this.join(caller, undefined);
  }

  onWrite(id: string): void {
    for (const flight of this.#flightsOf(id)) {
      flight.onWrite();
      if (!flight.isReplaced || this.#current.get(id) !== flight) continue;
      this.#current.delete(id);
      this.#setAside(flight);
    }
  }

  wake(id: string): void {
    for (const flight of this.#flightsOf(id)) flight.wake();
  }

  /** Redis is back, or notices may have been lost. Each flight looks again. */
  onStoreChange(): void {
    for (const flight of this.#all()) if (flight instanceof Flight) flight.onStoreChange();
  }

  async close(reason: Error): Promise<void> {
    const flights = this.#all().map((found) =>
      found instanceof Lookup ? (this.#flightOf(found.id) as Flight) : found,
    );
    for (const flight of flights) flight.close(reason);
    await Promise.all([...flights.map((flight) => flight.landed), ...this.#parts.lateStores]);
  }

  readonly #onLookedUp: OnLookedUp = ({ id, caller }, reading) => {
    if (reading) this.#start(caller, this.#add(this.#open(caller, undefined), caller), reading);
    else this.#current.delete(id);
  };

  /** The flight that takes the key's new callers. A lookup becomes one. */
  #flightOf(id: string): Flight | undefined {
    const found = this.#current.get(id);
    if (found instanceof Lookup) this.#onLookedUp(found, found.forward());
    return found && (this.#current.get(id) as Flight);
  }

  #flightsOf(id: string): Flight[] {
    const found = this.#current.get(id);
    return [...(found instanceof Flight ? [found] : []), ...(this.#aside.get(id) ?? [])];
  }

  #all(): (Flight | Lookup)[] {
    return [...this.#current.values(), ...[...this.#aside.values()].flatMap((flights) => [...flights])];
  }

  #open(caller: Caller, old: Entry | undefined): Flight {
    const flight = new Flight(this.#parts, this, caller, old);
    if (caller.need === 'any') this.#current.set(flight.id, flight);
    else this.#setAside(flight);
    return flight;
  }

  #setAside(flight: Flight): void {
    this.#aside.set(flight.id, (this.#aside.get(flight.id) ?? new Set<Flight>()).add(flight));
  }

  #add(flight: Flight, caller: Caller): Flight {
    caller.flight = flight;
    flight.waitlist.add(caller);
    return flight;
  }

  /** A platform's `waitUntil` finds its request by the async context. */
  #start({ context }: Caller, flight: Flight, reading?: Promise<Reading | undefined>): void {
    const landed = flight.start(reading);
    if (this.#parts.waitUntil) context.runInAsyncScope(this.#parts.waitUntil, undefined, landed);
  }
}
