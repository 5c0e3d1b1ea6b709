import { setImmediate } from 'node:timers';

/** A unit is about the work of one small miss, or of copying a kilobyte. */
const UNITS_PER_TURN = 2000;

/** Spreads a burst of work over turns of the event loop, so that 100 000 callers do not block it. */
export class Pacer {
  #spent = 0;
  #refillDue = false;
  #backlog: { units: number; task: () => void }[] = [];
  #next = 0;

  /** Whether work of this size may run now. If not, it goes to `later`. */
  admits(units: number): boolean {
    if (this.#spent >= UNITS_PER_TURN) return false;
    this.#spent += units;
    if (this.#spent >= UNITS_PER_TURN / 2 && !this.#refillDue) {
      this.#refillDue = true;
      setImmediate(() => this.#refill());
    }
    return true;
  }

  later(units: number, task: () => void): void {
    this.#backlog.push({ units, task });
  }

  /** A promise to await before one unit of work, if that has to wait. */
  turn(): Promise<void> | undefined {
    return this.admits(1) ? undefined : new Promise((resolve) => this.later(1, resolve));
  }

  #refill(): void {
    this.#spent = 0;
    this.#refillDue = false;
    for (let job = this.#backlog[this.#next]; job && this.admits(job.units); job = this.#backlog[this.#next]) {
      this.#next++;
      job.task();
    }
    if (this.#next * 2 < this.#backlog.length) return;
    this.#backlog = this.#backlog.slice(this.#next);
    this.#next = 0;
  }
}
