import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Contender, Round } from './row.js';

export interface Loop<T> {
  concurrency?: number;
  /** `n` counts up from 0 and never repeats, across rounds too. */
  call(n: number): Promise<T>;
  isRight?(result: T, n: number): boolean;
  /** Checks a finished round, given the calls made in all rounds so far. */
  after?(calls: number): unknown;
}

/** Rounds in which `concurrency` callers each make one call after another. */
export function loop<T>({ concurrency = 1, call, isRight, after }: Loop<T>): Round {
  let next = 0;
  return async ({ durationMs }) => {
    const first = next;
    const start = performance.now();
    let lastLook = start;
    let nextLook = next;
    let stride = 1;
    let over = false;

    async function caller(): Promise<void> {
      while (!over) {
        const n = next++;
        const result = await call(n);
        if (isRight !== undefined && !isRight(result, n)) throw new Error(`Call ${n} gave a wrong result`);
        if (n < nextLook) continue;
        // About once a millisecond: reading the clock costs as much as the fastest calls, and timers must get to run.
        const now = performance.now();
        if (now - lastLook < 1) stride *= 2;
        lastLook = now;
        nextLook = next + stride;
        over = now - start >= durationMs;
        await nextTurn();
      }
    }

    await Promise.all(Array.from({ length: concurrency }, caller));
    const perSecond = ((next - first) * 1000) / (performance.now() - start);
    await after?.(next);
    return { perSecond };
  };
}

/** Counts each call of a contender as `units`: the keys of a batch, or the rows of a value. */
export function weighted(units: number, contender: Contender): Contender {
  return async (place) => {
    const round = await contender(place);
    return async (turn) => ({ perSecond: units * Number((await round(turn)).perSecond) });
  };
}

/** Milliseconds on a clock that all processes of a machine share. */
export function machineTime(): number {
  return Number(process.hrtime.bigint()) / 1e6;
}

/** Starts `count` calls at once. */
export function together<T>(count: number, call: (n: number) => Promise<T>): Promise<T[]> {
  return Promise.all(Array.from({ length: count }, (_, n) => call(n)));
}

/** Numbers in [0, 1) that look random, and are the same for every contender. */
export function scatter(n: number): number {
  let bits = Math.imul(n ^ (n >>> 16), 0x7feb352d);
  bits = Math.imul(bits ^ (bits >>> 15), 0x846ca68b);
  return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
}
