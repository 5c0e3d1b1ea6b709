import type { Clock } from './clock.js';
import { Alarm } from './lease/alarm.js';
import { MAX_TIMER_MS } from './options.js';

/** The deadlines of a crowd. Those of the same millisecond share an alarm, and all can be cancelled at once. */
export class Deadlines {
  readonly #clock: Clock;
  readonly #due = new Map<number, { alarm: Alarm; tasks: (() => void)[] }>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(at: number, task: () => void): void {
    const millisecond = Math.ceil(at);
    const due = this.#due.get(millisecond);
    if (due) {
      due.tasks.push(task);
      return;
    }
    const tasks = [task];
    const alarm = new Alarm(this.#clock, Math.min(at, this.#clock.now() + MAX_TIMER_MS - 1), () => {
      this.#due.delete(millisecond);
      for (const each of tasks) each();
    });
    this.#due.set(millisecond, { alarm, tasks });
  }

  clear(): void {
    for (const { alarm } of this.#due.values()) alarm.cancel();
    this.#due.clear();
  }
}
