import { onAbort } from '../../base/abort.js';
import type { Clock } from '../../base/clock.js';
import type { IndexedSet } from '../../base/indexed-set.js';
import { keepAlive, letExit } from '../../base/keep-alive.js';
import { Alarm } from '../../base/lease/alarm.js';
import { POSTPONE_MS, type Postponed, type Postponer } from '../../base/postponer.js';
import type { Hold } from './hold.js';
import type { Terms } from './options.js';

/** A waiter's place in the local queue of one key. */
export interface Place {
  readonly waiter: Waiter;
  readonly queue: {
    leave(place: Place): void;
    advance(): void;
    /** Whether the store has said that others are ahead of this process. */
    readonly isBlocked: boolean;
    /** Why the latest request to the store failed, if it did. */
    readonly failure: Error | undefined;
  };
  previous: Place | undefined;
  next: Place | undefined;
}

/** What the waiters of one manager share. */
export interface WaiterParts {
  readonly clock: Clock;
  readonly postponer: Postponer;
  readonly waiters: IndexedSet<Waiter>;
}

/** One caller who waits for one lock, or for the first of several. */
export class Waiter {
  readonly terms: Terms;
  readonly places: Place[] = [];
  /** The hold, or nothing if the lock stayed taken. */
  readonly result: Promise<Hold | undefined>;
  /** Whether others were ahead. */
  contended = false;
  settled = false;
  /** Where it is in `parts.waiters`. */
  index = 0;
  #resolve!: (hold: Hold | undefined) => void;
  #reject!: (error: unknown) => void;
  #alarm: Alarm | undefined;
  readonly #parts: WaiterParts;
  readonly #postponed: Postponed | undefined;
  readonly #stopListening: (() => void) | undefined;

  /** `deadline` is on the clock. */
  constructor(parts: WaiterParts, terms: Terms, deadline: number) {
    this.#parts = parts;
    this.terms = terms;
    this.result = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    parts.waiters.add(this);
    keepAlive();
    if (Number.isFinite(deadline)) {
      if (terms.waitMs > POSTPONE_MS) this.#postponed = parts.postponer.add(() => this.#expireAt(deadline));
      else this.#expireAt(deadline);
    }
    const { signal } = terms;
    if (signal) this.#stopListening = onAbort(signal, () => this.fail(signal.reason));
  }

  finish(hold: Hold | undefined): void {
    this.#resolve(hold);
    this.#leave();
  }

  fail(error: unknown): void {
    this.#reject(error);
    this.#leave();
  }

  #expireAt(deadline: number): void {
    this.#alarm = new Alarm(this.#parts.clock, deadline, () => this.#timeOut());
  }

  #timeOut(): void {
    const failure = this.places.find(({ queue }) => queue.failure)?.queue.failure;
    if (failure) this.fail(failure);
    else this.finish(undefined);
  }

  #leave(): void {
    if (this.settled) return;
    this.settled = true;
    this.#parts.waiters.remove(this);
    letExit();
    if (this.#postponed) this.#parts.postponer.cancel(this.#postponed);
    this.#alarm?.cancel();
    this.#stopListening?.();
    for (const place of this.places) {
      this.contended ||= place.queue.isBlocked;
      place.queue.leave(place);
      place.queue.advance();
    }
  }
}
