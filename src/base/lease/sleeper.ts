/** A delay that doubles from `firstMs` with each attempt, up to `maxMs`, and is jittered down by up to half. */
export function backoffMs(attempt: number, firstMs: number, maxMs: number): number {
  return Math.min(firstMs * 2 ** attempt, maxMs) * (1 - Math.random() / 2);
}

/**
 * How every waiter waits: it asks the store, sleeps, and asks again. A wake-up only shortens the sleep, so a lost
 * one costs time and never hangs. Its timer does not keep the process alive; the caller's own deadline does.
 */
export class Sleeper {
  #woken = false;
  #interrupt: (() => void) | undefined;

  /** Call before asking the store: earlier wake-ups are covered by the answer. */
  reset(): void {
    this.#woken = false;
  }

  /** A wake-up can overtake the store's answer, since they travel apart. It then cancels the next sleep. */
  wake(): void {
    this.#woken = true;
    this.#interrupt?.();
  }

  sleep(ms: number): Promise<void> {
    if (this.#woken) return Promise.resolve();
    return new Promise((resolve) => {
      const finish = (): void => {
        clearTimeout(timer);
        this.#interrupt = undefined;
        resolve();
      };
      const timer = setTimeout(finish, Math.ceil(ms)).unref();
      this.#interrupt = finish;
    });
  }
}
