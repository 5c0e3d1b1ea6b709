import { onAbort } from '../../base/abort.js';
import type { Clock } from '../../base/clock.js';
import { Deadlines } from '../../base/deadlines.js';
import type { TurnBudget } from '../../base/turn-budget.js';
import { WaitTimeoutError } from '../errors.js';
import type { Source, WaitOutcome } from '../events.js';
import type { Entry } from '../local/entry.js';
import type { Local } from '../local/local.js';
import { EVERYONE } from '../local/trust.js';
import { staleTimesOf, waitMsOf } from '../settings.js';
import type { Caller } from './caller.js';

/** How long a call inside a load waits for a new value before it takes the stale one, which the load would build on. */
const NESTED_WAIT_MS = 1000;

/** What a waitlist uses. */
export interface WaitlistParts {
  readonly clock: Clock;
  readonly local: Local;
  readonly budget: TurnBudget;
  readonly leaseMs: number;
}

/** The callers of one flight, and what each of them gets when: a new value, the old one, its fallback or an error. */
export class Waitlist {
  /** The last value that is known, fresh or stale. */
  old: Entry | undefined;
  /** A caller who has its answer, and left its loader for a rebuild in the background. */
  backgroundRefresher: Caller | undefined;
  readonly #parts: WaitlistParts;
  /** `wake` is called when nobody is left. `trace` is what the running load passes to its waiters. */
  readonly #flight: { wake(): void; readonly trace: string | undefined };
  readonly #callers = new Set<Caller>();
  #winner: Caller | undefined;
  /** The flight is held up by a load or by the queue, so a caller who joins has to wait. */
  #isHeldUp = false;
  #deadlines: Deadlines | undefined;

  constructor(
    parts: WaitlistParts,
    flight: { wake(): void; readonly trace: string | undefined },
    old: Entry | undefined,
  ) {
    this.#parts = parts;
    this.#flight = flight;
    this.old = old;
  }

  /** Whose loader would run. Without one the flight is over. */
  get candidate(): Caller | undefined {
    for (const caller of this.#callers) return caller;
    return this.backgroundRefresher;
  }

  /** False in the moment between a flight's last answer and its end, in which its callers can be back already. */
  get isActive(): boolean {
    return this.#isHeldUp || this.candidate !== undefined;
  }

  add(caller: Caller): void {
    const { signal, softTimeoutMs, staleMs } = caller.call.settings;
    this.#callers.add(caller);
    if (signal) caller.stopListening = onAbort(signal, () => this.fail(caller, signal.reason, 'aborted'));
    if (softTimeoutMs !== undefined) this.#at(caller.startedAt + softTimeoutMs, () => this.#onSoftTimeout(caller));
    if (caller.prefersNew && staleMs > 0) {
      this.#at(caller.startedAt + NESTED_WAIT_MS + 1, () => this.#callers.has(caller) && this.#takeOld(caller));
    }
    if (this.#isHeldUp) this.#park(caller, this.#parts.clock.now());
  }

  /** Takes out the callers who began before `cutoff`. */
  drain(cutoff = EVERYONE): Caller[] {
    const callers: Caller[] = [];
    for (const caller of this.#callers) if (caller.startedAt < cutoff) callers.push(caller);
    // Deleting a crowd from a Set one by one takes long enough to stall the event loop.
    if (callers.length > 1 && callers.length === this.#callers.size) {
      for (const caller of callers) caller.stopListening?.();
      this.#callers.clear();
      this.#onEmpty();
    } else {
      for (const caller of callers) this.#remove(caller);
    }
    return callers;
  }

  /** Gives a value to the callers who began before `cutoff`. */
  deliver(entry: Entry, source: 'memory' | 'redis' | 'joined', cutoff: number): void {
    const now = this.#parts.clock.now();
    const winner = this.#winner;
    const give = (caller: Caller): void => {
      const from: Source = caller === winner ? 'loaded' : caller.waitingSince === undefined ? source : 'joined';
      caller.endWait('value', now, entry.trace);
      caller.take(entry, from, now);
    };
    const callers = this.drain(cutoff);
    if (callers.length === 1) give(callers[0] as Caller);
    else this.#parts.budget.each(callers, 0.5 + entry.value.length / 1000, give);
  }

  /** Before a claim: those who accept the old value take it, but for a candidate who has to await its own loader. */
  offerOld(): void {
    if (this.old === undefined) return;
    const { candidate } = this;
    for (const caller of this.#callers) {
      const { staleMs, foreground } = caller.call.settings;
      if (caller !== candidate || (staleMs > 0 && !foreground)) this.#takeOld(caller);
      if (caller.isImpatient) this.#onSoftTimeout(caller);
    }
  }

  /** Redis is slow. Those whose stale times allow the old value take it, and the database is spared their loads. */
  settleForOld(): void {
    if (this.old === undefined) return;
    for (const caller of this.#callers) this.#takeOld(caller, true);
    this.backgroundRefresher = undefined;
  }

  /** The flight is held up: by the load of `winner`, or else by another's or the queue. The others take the old value, or wait. */
  startWaiting(winner?: Caller): void {
    const wasHeldUp = this.#isHeldUp;
    this.#isHeldUp = true;
    this.#winner = winner;
    if (winner) {
      this.backgroundRefresher = undefined;
      if (winner.waitingSince !== undefined) winner.endWait('takeover', this.#parts.clock.now(), undefined);
    }
    if (wasHeldUp || (winner && this.#callers.size === 1 && this.#callers.has(winner))) return;
    const now = this.#parts.clock.now();
    for (const caller of this.#callers) if (caller !== winner) this.#park(caller, now);
  }

  stopWaiting(): void {
    this.#isHeldUp = false;
    this.#winner = undefined;
  }

  /** No new value can be had. Those with an old value or a fallback take it; the rest stay. */
  degrade(error: unknown, cutoff = EVERYONE): void {
    this.backgroundRefresher = undefined;
    for (const caller of this.#callers) if (caller.startedAt < cutoff) this.#degradeOne(caller, () => error, 'error');
  }

  reject(error: unknown, cutoff = EVERYONE, isAnswer = false): void {
    this.backgroundRefresher = undefined;
    for (const caller of this.#callers) if (caller.startedAt < cutoff) this.fail(caller, error, 'error', isAnswer);
  }

  /** The old value, else the fallback, else the error. */
  giveUp(error: unknown, cutoff = EVERYONE): void {
    this.degrade(error, cutoff);
    this.reject(error, cutoff);
  }

  /** Gives a caller the old value or its fallback. Returns false if it has neither. */
  #degradeOne(caller: Caller, error: () => unknown, outcome: WaitOutcome): boolean {
    if (this.#takeOld(caller, true, outcome)) return true;
    if (caller.call.settings.fallback === undefined || caller.need === 'new') return false;
    this.#remove(caller);
    caller.endWait(outcome, this.#parts.clock.now(), this.#flight.trace);
    caller.fallBack(error());
    return true;
  }

  /** Does nothing if the caller has left. */
  fail(caller: Caller, error: unknown, outcome: WaitOutcome, isAnswer = false): void {
    if (!this.#callers.has(caller)) return;
    this.#remove(caller);
    caller.endWait(outcome, this.#parts.clock.now(), this.#flight.trace);
    caller.fail(error, isAnswer);
  }

  #park(caller: Caller, now: number): void {
    if (this.#takeOld(caller)) return;
    caller.waitingSince ??= now;
    const limitMs = waitMsOf(caller.call.settings, this.#parts.leaseMs);
    const onTimeout = (): void => {
      if (caller === this.#winner || !this.#callers.has(caller)) return;
      const error = new WaitTimeoutError(caller.call.key, limitMs);
      if (!this.#degradeOne(caller, () => error, 'timeout')) this.fail(caller, error, 'timeout');
    };
    if (limitMs === 0) onTimeout();
    // Once is enough, or a crowd that takes turns would set its deadlines anew at each turn.
    else if (caller.deadlineIn !== this) this.#at(caller.startedAt + limitMs, onTimeout);
    caller.deadlineIn = this;
  }

  #onSoftTimeout(caller: Caller): void {
    if (!this.#callers.has(caller) || caller.need === 'new') return;
    const { key, settings } = caller.call;
    caller.isImpatient = true;
    const error = (): Error => new WaitTimeoutError(key, settings.softTimeoutMs ?? 0);
    if (this.#degradeOne(caller, error, 'timeout')) this.#leaveLoader(caller);
  }

  /** Gives a caller the old value if its `staleMs` allows that, or in trouble its `staleIfErrorMs`. */
  #takeOld(caller: Caller, isInTrouble = false, outcome: WaitOutcome = 'value'): boolean {
    const { old } = this;
    if (old === undefined || caller.need !== 'any') return false;
    const { clock, local } = this.#parts;
    const now = clock.now();
    const { staleMs, staleIfErrorMs } = staleTimesOf(caller.call.settings, old);
    const isPatient = caller.prefersNew && now < caller.startedAt + NESTED_WAIT_MS;
    if (!local.mayUse(old, now, isInTrouble ? Math.max(staleMs, staleIfErrorMs) : isPatient ? 0 : staleMs))
      return false;
    if (staleMs > 0 && !isInTrouble) this.#leaveLoader(caller);
    this.#remove(caller);
    caller.endWait(outcome, now, isInTrouble ? this.#flight.trace : undefined);
    caller.take(old, !local.mayUse(old, now, 0) ? 'stale' : local.memory ? 'memory' : 'redis', now);
    return true;
  }

  #leaveLoader(caller: Caller): void {
    if (this.#winner === undefined && !caller.call.settings.foreground) this.backgroundRefresher ??= caller;
  }

  #remove(caller: Caller): void {
    this.#callers.delete(caller);
    caller.stopListening?.();
    if (this.#callers.size === 0) this.#onEmpty();
  }

  #onEmpty(): void {
    this.#deadlines?.clear();
    if (this.backgroundRefresher === undefined) this.#flight.wake();
  }

  #at(time: number, task: () => void): void {
    this.#deadlines ??= new Deadlines(this.#parts.clock);
    this.#deadlines.add(time, task);
  }
}
