import { onAbort } from '../../base/abort.js';
import { keepAlive, letExit } from '../../base/keep-alive.js';
import { POSTPONE_MS, type Postponed } from '../../base/postponer.js';
import type { Hold } from './hold.js';
import type { Ledger } from './ledger.js';
import type { Terms } from './options.js';

/** A waiter's place in the local queue of one key. */
export interface Place {
  readonly waiter: Waiter;
  readonly line: {
    leave(place: Place): void;
    advance(): void;
    /** Whether others are ahead of this process, and why the store cannot say if it cannot. */
    readonly isBlocked: boolean;
    readonly failure: Error | undefined;
  };
  previous: Place | undefined;
  next: Place | undefined;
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
  /** Where it is in `ledger.waiters`. */
  index = 0;
  #resolve!: (hold: Hold | undefined) => void;
  #reject!: (error: unknown) => void;
  #timer: NodeJS.Timeout | undefined;
  readonly #ledger: Ledger;
  readonly #postponed: Postponed | undefined;
  readonly #stopListening: (() => void) | undefined;

  /** `deadline` is on the `performance.now()` clock. */
  constructor(ledger: Ledger, terms: Terms, deadline: number) {
    this.#ledger = ledger;
    this.terms = terms;
    this.result = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    ledger.waiters.add(this);
    keepAlive();
    if (Number.isFinite(deadline)) {
      if (terms.waitMs > POSTPONE_MS) this.#postponed = ledger.postponer.add(() => this.#expireAt(deadline));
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
    this.#timer = setTimeout(() => this.#timeOut(), Math.max(0, Math.ceil(deadline - performance.now())));
  }

  #timeOut(): void {
    const failure = this.places.find(({ line }) => line.failure)?.line.failure;
    if (failure) this.fail(failure);
    else this.finish(undefined);
  }

  #leave(): void {
    if (this.settled) return;
    this.settled = true;
    this.#ledger.waiters.remove(this);
    letExit();
    if (this.#postponed) this.#ledger.postponer.cancel(this.#postponed);
    clearTimeout(this.#timer);
    this.#stopListening?.();
    for (const place of this.places) {
      this.contended ||= place.line.isBlocked;
      place.line.leave(place);
      place.line.advance();
    }
  }
}
