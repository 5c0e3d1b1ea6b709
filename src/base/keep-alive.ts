import { setInterval } from 'node:timers';
import { ignore } from './errors.js';
import { MAX_TIMER_MS } from './options.js';

let waiting = 0;
let timer: NodeJS.Timeout | undefined;

/** Keeps the process alive for a waiting caller, so that no other timer has to. Pair it with `letExit`. */
export function keepAlive(): void {
  if (waiting++ > 0) return;
  timer ??= setInterval(ignore, MAX_TIMER_MS);
  timer.ref();
}

export function letExit(): void {
  if (--waiting === 0) timer?.unref();
}
