import { onAbort } from '../../base/abort.js';
import type { Hold } from './hold.js';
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
  #resolve!: (hold: Hold | undefined) => void;
  #reject!: (error: unknown) => void;
  readonly #timer: NodeJS.Timeout | undefined;
  readonly #stopListening: (() => void) | undefined;

  /** With a `waitMs` of 0 it waits for the store's one answer. */
  constructor(terms: Terms, waitMs: number) {
    this.terms = terms;
    this.result = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    // This timer is what keeps the process alive while a caller waits.
    if (waitMs === Number.POSITIVE_INFINITY) this.#timer = setInterval(() => {}, 3_600_000);
    else if (waitMs > 0) this.#timer = setTimeout(() => this.#timeOut(), waitMs);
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

  #timeOut(): void {
    const failure = this.places.find(({ line }) => line.failure)?.line.failure;
    if (failure) this.fail(failure);
    else this.finish(undefined);
  }

  #leave(): void {
    if (this.settled) return;
    this.settled = true;
    clearTimeout(this.#timer);
    this.#stopListening?.();
    for (const place of this.places) {
      this.contended ||= place.line.isBlocked;
      place.line.leave(place);
      place.line.advance();
    }
  }
}
