import { AdaptiveLimit, type Sample } from '../../src/cache-aside/load/adaptive-limit.js';

/** Each gives a load's time as a multiple of the mean. */
export const spreads = {
  even: () => 1,
  wide: (random: () => number) => 0.1 + 1.8 * random(),
  exponential: (random: () => number) => -Math.log(1 - random()),
  'mostly quick': (random: () => number) => (random() < 0.8 ? 0.05 : 4.8),
  'mostly slow': (random: () => number) => (random() < 0.35 ? 0.02 : 1.53),
};

export interface Shape {
  workers: number;
  loadMs: number;
  processes: number;
  spread: keyof typeof spreads;
  seed: number;
  /** The processes start within the time of so many loads. Default 1. */
  startSpan?: number;
}

interface Process {
  limit: AdaptiveLimit;
  running: number;
}

/** Processes with a bounded or endless demand for loads, and one pool that serves them in order. Time is virtual. */
export class Simulation {
  now = 0;
  /** How many times slower than at first the source is. */
  slowness = 1;
  /** The most loads that one process wants at once. */
  demand = Number.POSITIVE_INFINITY;
  timeoutMs = Number.POSITIVE_INFINITY;
  isHung = false;
  readonly processes: Process[];
  readonly #shape: Shape;
  /** In order of time, the soonest last. */
  readonly #events: { at: number; run: () => void }[] = [];
  readonly #waiting: (() => void)[] = [];
  #busy = 0;
  #state: number;

  constructor(shape: Shape) {
    this.#shape = shape;
    this.#state = shape.seed;
    const clock = { now: () => this.now };
    this.processes = Array.from({ length: shape.processes }, () => ({ limit: new AdaptiveLimit(clock), running: 0 }));
    const spanMs = (shape.startSpan ?? 1) * shape.loadMs;
    for (const process of this.processes) this.#after(this.#random() * spanMs, () => this.#tick(process));
  }

  /** Runs for the time of so many loads, and reports on that time. */
  run(loads: number) {
    const ms = loads * this.#shape.loadMs * this.slowness;
    const until = this.now + ms;
    const seen = { peak: 0, mean: 0, used: 0, wasOverloaded: false };
    while (this.now < until) {
      const event = this.#events.pop();
      const share = (event.at - this.now) / ms;
      const atOnce = this.#busy + this.#waiting.length;
      seen.peak = Math.max(seen.peak, atOnce);
      seen.mean += atOnce * share;
      seen.used += (this.#busy / this.#shape.workers) * share;
      seen.wasOverloaded ||= this.processes[0].limit.isOverloaded;
      this.now = event.at;
      event.run();
    }
    return seen;
  }

  readonly #random = () => {
    this.#state = (Math.imul(this.#state, 1664525) + 1013904223) >>> 0;
    return this.#state / 2 ** 32;
  };

  #after(ms: number, run: () => void) {
    const at = this.now + ms;
    this.#events.splice(this.#events.findLastIndex((event) => event.at > at) + 1, 0, { at, run });
  }

  #tick(process: Process) {
    process.limit.tick(process.running, process.running < this.demand);
    this.#fill(process);
    this.#after(Math.min(250, this.#shape.loadMs * 2), () => this.#tick(process));
  }

  #fill(process: Process) {
    while (process.running < Math.min(process.limit.value, this.demand)) {
      this.#load(process, process.limit.start(++process.running));
    }
  }

  #load(process: Process, sample: Sample) {
    let isOver = false;
    const end = (hasAnswer: boolean) => {
      if (isOver) return;
      isOver = true;
      if (hasAnswer) process.limit.end(sample, this.now, process.running < this.demand);
      else process.limit.timeOut(sample);
      process.running--;
      this.#fill(process);
    };
    if (this.isHung) return this.#after(this.timeoutMs, () => end(false));
    const { workers, loadMs, spread } = this.#shape;
    const work = () => {
      this.#busy++;
      this.#after(loadMs * this.slowness * spreads[spread](this.#random), () => {
        this.#busy--;
        this.#waiting.shift()?.();
        end(true);
      });
    };
    if (this.#busy < workers) work();
    else this.#waiting.push(work);
  }
}
