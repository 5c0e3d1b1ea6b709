import { onAbort } from '../../base/abort.js';
import type { Core } from '../core.js';
import { WaitTimeoutError } from '../errors.js';
import type { Source, WaitOutcome } from '../events.js';
import type { Wanted } from '../redis/reader.js';
import type { Entry } from '../tiers/entry.js';
import { Alarms } from './alarms.js';
import type { Caller } from './caller.js';

const EVER = Number.POSITIVE_INFINITY;

/** The callers of one flight, and what each of them gets when: a new value, the old one, its fallback or an error. */
export class Waitlist {
  /** The last value that is known, fresh or stale. */
  old: Entry | undefined;
  /** What the running load passes to its waiters. */
  link: string | undefined;
  /** A caller who has its answer, and left its loader for a rebuild in the background. */
  standIn: Caller | undefined;
  readonly #core: Core;
  readonly #flight: Wanted & { wake(): void };
  readonly #callers = new Set<Caller>();
  #winner: Caller | undefined;
  /** Someone is known to be rebuilding, so that a caller who joins has to wait. */
  #isRebuilding = false;
  #hadOld = false;
  #alarms: Alarms | undefined;

  constructor(core: Core, flight: Wanted & { wake(): void }, old: Entry | undefined) {
    this.#core = core;
    this.#flight = flight;
    this.old = old;
  }

  /** Whose loader would run. Without one the flight is over. */
  get candidate(): Caller | undefined {
    for (const caller of this.#callers) return caller;
    return this.standIn;
  }

  /** False in the moment between a flight's last answer and its end, in which its callers can be back already. */
  get isActive(): boolean {
    return this.#isRebuilding || this.candidate !== undefined;
  }

  add(caller: Caller): void {
    const { signal, softTimeoutMs } = caller.call.settings;
    this.#callers.add(caller);
    if (signal) caller.stopListening = onAbort(signal, () => this.#fail(caller, signal.reason, 'aborted'));
    if (softTimeoutMs !== undefined) this.#alarm(caller.startedAt + softTimeoutMs, () => this.#onSoftTimeout(caller));
    if (this.#isRebuilding) this.#park(caller, performance.now());
  }

  /** Takes out the callers who began before `cutoff`. */
  drain(cutoff = EVER): Caller[] {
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

  /** The old value, if it may still be used by a caller who accepts `staleMs` of staleness. */
  usableOld(now: number, staleMs: number): Entry | undefined {
    const { old } = this;
    return old?.serves(now, staleMs) && this.#core.journal.trusts(old, now) && old.serves(now, staleMs)
      ? old
      : undefined;
  }

  dropOld(): void {
    this.#hadOld ||= this.old !== undefined;
    this.old = undefined;
  }

  /**
   * Asks Redis again if the old value was lost during a load: its trust ran out, or the notice of a write came,
   * which may well be older than the value.
   */
  async confirmOld(): Promise<void> {
    const { old } = this;
    if (old === undefined ? !this.#hadOld : this.#core.journal.trusts(old, performance.now())) return;
    const entry = (await this.#core.store?.read(this.#flight))?.entry;
    if (entry === undefined || this.old !== old) return;
    if (old) entry.expire(old.expiresAt);
    this.old = entry;
  }

  /** Gives a value to the callers who began before `cutoff`. For the others it may be too old. */
  deliver(entry: Entry, source: 'memory' | 'redis' | 'joined', cutoff = EVER): void {
    const now = performance.now();
    const winner = this.#winner;
    const give = (caller: Caller): void => {
      const from: Source = caller === winner ? 'loaded' : caller.waitingSince === undefined ? source : 'joined';
      caller.endWait('value', now, entry.link);
      caller.take(entry, from, now);
    };
    const callers = this.drain(cutoff);
    if (callers.length === 1) give(callers[0] as Caller);
    else this.#core.pacer.each(callers, 0.5 + entry.value.length / 1000, give);
  }

  /** Before a claim: those who accept the old value take it, but for a candidate who has to await its own loader. */
  offerOld(): void {
    if (this.old === undefined) return;
    const now = performance.now();
    const { candidate } = this;
    for (const caller of this.#callers) {
      const { staleMs, foreground } = caller.call.settings;
      if (caller !== candidate || (staleMs > 0 && !foreground)) this.#takeOld(caller, now, staleMs, 'value');
      if (caller.isImpatient) this.#onSoftTimeout(caller);
    }
  }

  /** A rebuild is under way: by `winner`, or else somewhere else. Everyone else takes the old value, or waits. */
  startWaiting(winner?: Caller): void {
    const wasRebuilding = this.#isRebuilding;
    this.#isRebuilding = true;
    this.#winner = winner;
    if (winner) {
      this.standIn = undefined;
      if (winner.waitingSince !== undefined) winner.endWait('takeover', performance.now(), undefined);
    }
    if (wasRebuilding || (winner && this.#callers.size === 1 && this.#callers.has(winner))) return;
    const now = performance.now();
    for (const caller of this.#callers) if (caller !== winner) this.#park(caller, now);
  }

  /** It is no longer known that anyone is rebuilding. */
  stopWaiting(): void {
    this.#isRebuilding = false;
    this.#winner = undefined;
  }

  /** No new value can be had. Those with an old value or a fallback take it; the rest stay. */
  degrade(error: unknown, cutoff = EVER): void {
    this.standIn = undefined;
    for (const caller of this.#callers) if (caller.startedAt < cutoff) this.#degrade(caller, () => error, 'error');
  }

  reject(error: unknown, cutoff = EVER): void {
    this.standIn = undefined;
    for (const caller of this.#callers) if (caller.startedAt < cutoff) this.#fail(caller, error, 'error');
  }

  /** The old value, else the fallback, else the error. */
  giveUp(error: unknown, cutoff = EVER): void {
    this.degrade(error, cutoff);
    this.reject(error, cutoff);
  }

  #park(caller: Caller, now: number): void {
    const { staleMs, waitMs, loadTimeoutMs } = caller.call.settings;
    if (this.#takeOld(caller, now, staleMs, 'value')) return;
    caller.waitingSince ??= now;
    const limitMs = waitMs ?? loadTimeoutMs + this.#core.config.leaseMs;
    const onTimeout = (): void => {
      if (caller === this.#winner || !this.#callers.has(caller)) return;
      const error = new WaitTimeoutError(caller.call.key, limitMs);
      if (!this.#degrade(caller, () => error, 'timeout')) this.#fail(caller, error, 'timeout');
    };
    if (limitMs === 0) onTimeout();
    else this.#alarm(caller.startedAt + limitMs, onTimeout);
  }

  #onSoftTimeout(caller: Caller): void {
    if (!this.#callers.has(caller)) return;
    const { key, settings } = caller.call;
    caller.isImpatient = true;
    if (this.#degrade(caller, () => new WaitTimeoutError(key, settings.softTimeoutMs ?? 0), 'timeout'))
      this.#leaveLoader(caller);
  }

  #degrade(caller: Caller, error: () => unknown, outcome: WaitOutcome): boolean {
    const { staleMs, staleIfErrorMs, fallback } = caller.call.settings;
    const now = performance.now();
    const old = this.usableOld(now, Math.max(staleMs, staleIfErrorMs));
    if (old === undefined && fallback === undefined) return false;
    this.#remove(caller);
    caller.endWait(outcome, now, this.link);
    if (old) caller.take(old, this.#sourceOf(old, now), now);
    else caller.fallBack(error());
    return true;
  }

  #takeOld(caller: Caller, now: number, staleMs: number, outcome: WaitOutcome): boolean {
    const old = this.usableOld(now, staleMs);
    if (old === undefined) return false;
    if (staleMs > 0) this.#leaveLoader(caller);
    this.#remove(caller);
    caller.endWait(outcome, now, undefined);
    caller.take(old, this.#sourceOf(old, now), now);
    return true;
  }

  #sourceOf(old: Entry, now: number): Source {
    return now >= old.expiresAt ? 'stale' : this.#core.memory ? 'memory' : 'redis';
  }

  #leaveLoader(caller: Caller): void {
    if (this.#winner === undefined && !caller.call.settings.foreground) this.standIn ??= caller;
  }

  #fail(caller: Caller, error: unknown, outcome: WaitOutcome): void {
    this.#remove(caller);
    caller.endWait(outcome, performance.now(), this.link);
    caller.fail(error);
  }

  #remove(caller: Caller): void {
    this.#callers.delete(caller);
    caller.stopListening?.();
    if (this.#callers.size === 0) this.#onEmpty();
  }

  #onEmpty(): void {
    this.#alarms?.clear();
    if (this.standIn === undefined) this.#flight.wake();
  }

  #alarm(at: number, task: () => void): void {
    this.#alarms ??= new Alarms();
    this.#alarms.add(at, task);
  }
}
