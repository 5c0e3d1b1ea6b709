import { backoffMs } from '../../base/lease/sleeper.js';
import type { Streak } from '../store/store.js';

/** After this many foreign loads have thrown, a process loads for itself, to get an error object of its own. */
const PATIENCE = 2;

/** What a flight learns while it waits for other processes. */
export class RemoteWait {
  #streak: Streak | undefined;
  #errorsSatThrough = 0;
  #polls = 0;

  get isOutOfPatience(): boolean {
    return this.#errorsSatThrough >= PATIENCE;
  }

  /** Takes in a claim's reply. Returns whether a load has failed since the last one. */
  observe(streak: Streak): boolean {
    const last = this.#streak ?? streak;
    this.#streak = streak;
    this.#errorsSatThrough += Math.max(0, streak.errors - last.errors);
    return streak.failures > last.failures;
  }

  /** Until the next look. With a live subscriber that is only a safety net, and the way to notice a dead holder. */
  pauseMs(leaseLeftMs: number, isSubscribed: boolean): number {
    const pollMs = isSubscribed ? backoffMs(this.#polls++, 600, 1200) : backoffMs(this.#polls++, 10, 200);
    return Math.min(pollMs, leaseLeftMs + 2);
  }
}
