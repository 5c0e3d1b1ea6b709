import { MAX_TIMER_MS } from '../../base/options.js';

/** The deadlines of one flight's callers. Those of the same millisecond share a timer, and all end together. */
export class Alarms {
  readonly #due = new Map<number, { timer: NodeJS.Timeout; tasks: (() => void)[] }>();

  /** `at` is on the `performance.now()` clock. */
  add(at: number, task: () => void): void {
    const millisecond = Math.ceil(at);
    const alarm = this.#due.get(millisecond);
    if (alarm) {
      alarm.tasks.push(task);
      return;
    }
    const tasks = [task];
    const ring = (): void => {
      this.#due.delete(millisecond);
      for (const due of tasks) due();
    };
    const timer = setTimeout(ring, Math.min(Math.max(0, Math.ceil(at - performance.now())), MAX_TIMER_MS)).unref();
    this.#due.set(millisecond, { timer, tasks });
  }

  clear(): void {
    for (const { timer } of this.#due.values()) clearTimeout(timer);
    this.#due.clear();
  }
}
