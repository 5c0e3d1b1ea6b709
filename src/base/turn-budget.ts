import { setImmediate } from 'node:timers';

/** A unit is about the work of one small miss, or of copying a kilobyte. */
const UNITS_PER_TURN = 2000;

/** Spreads a burst of work over turns of the event loop, so that 100 000 callers do not block it. */
export class TurnBudget {
  #spent = 0;
  #refillDue = false;
  #backlog: { units: number; task: () => void }[] = [];
  #next = 0;

  /** A promise to await before one unit of work, if that has to wait. */
  turn(): Promise<void> | undefined {
    return this.#admits(1) ? undefined : new Promise((task) => this.#backlog.push({ units: 1, task }));
  }

  /** Runs `task`, which is `units` of work, on each item in order: as many as fit now, and the rest in later turns. */
  each<Item>(items: Item[], units: number, task: (item: Item) => void, first = 0): void {
    let next = first;
    while (next < items.length && this.#admits(units)) task(items[next++] as Item);
    if (next < items.length) this.#backlog.push({ units: 0, task: () => this.each(items, units, task, next) });
  }

  /** Whether work of this size may run now. */
  #admits(units: number): boolean {
    if (this.#spent >= UNITS_PER_TURN) return false;
    this.#spent += units;
    if (this.#spent >= UNITS_PER_TURN / 2 && !this.#refillDue) {
      this.#refillDue = true;
      setImmediate(() => this.#refill());
    }
    return true;
  }

  #refill(): void {
    this.#spent = 0;
    this.#refillDue = false;
    for (let job = this.#backlog[this.#next]; job && this.#admits(job.units); job = this.#backlog[this.#next]) {
      this.#next++;
      job.task();
    }
    if (this.#next * 2 < this.#backlog.length) return;
    this.#backlog = this.#backlog.slice(this.#next);
    this.#next = 0;
  }
}
