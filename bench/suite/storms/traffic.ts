// Open-loop traffic: a call starts when it is due, however many are still waiting, as a site's visitors do.
import { setTimeout as sleep } from 'node:timers/promises';
import { machineTime } from '../harness/loop.js';
import type { Sample } from '../harness/row.js';

export interface Pace {
  /** `Infinity` starts them all at once. */
  perSecond: number;
  count: number;
  /** Ends the traffic early. */
  until?: AbortSignal;
}

export const lasting = (durationMs: number, perSecond: number): Pace => ({
  perSecond,
  count: Math.round((perSecond * durationMs) / 1000),
});

/** A contender's wrong answer. It fails the row, where any other error is only counted. */
export class WrongResult extends Error {}

/** Makes calls, and records when each was due and how it ended. Waits count from the due time, not the real start. */
export class Traffic {
  readonly #due: number[] = [];
  readonly #ended: number[] = [];
  readonly #failed: number[] = [];
  readonly #reasons: Record<string, number> = {};
  #wrong: WrongResult | undefined;

  /** Resolves when all calls have ended. `call` returns nothing for a call that is another process's to make. */
  async send({ perSecond, count, until }: Pace, call: (n: number) => Promise<unknown> | undefined): Promise<void> {
    const start = machineTime();
    const calls: Promise<void>[] = [];
    for (let n = 0; n < count && !until?.aborted; n++) {
      const due = start + (1000 * n) / perSecond;
      for (let now = machineTime(); now < due; now = machineTime()) await sleep(due - now);
      const answer = call(n);
      if (answer) calls.push(this.#follow(due, answer));
    }
    await Promise.all(calls);
    if (this.#wrong) throw this.#wrong;
  }

  async #follow(due: number, answer: Promise<unknown>): Promise<void> {
    try {
      await answer;
    } catch (error) {
      if (error instanceof WrongResult) this.#wrong = error;
      const { code, message } = error as NodeJS.ErrnoException;
      const reason = `error ${code ?? message}`;
      this.#reasons[reason] = (this.#reasons[reason] ?? 0) + 1;
      this.#failed.push(due);
    }
    this.#due.push(due);
    this.#ended.push(machineTime());
  }

  /** `failed` holds the due times of the calls that failed. */
  sample(): Sample {
    return { due: this.#due, ended: this.#ended, failed: this.#failed, ...this.#reasons };
  }
}
