import { IndexedSet } from './indexed-set.js';

/** The longest that a task is put off. */
export const POSTPONE_MS = 20;

export interface Postponed {
  index: number;
  run(): void;
}

/** Puts off the making of timers. Most waits and holds are over before they would need theirs. */
export class Postponer {
  readonly #tasks = new IndexedSet<Postponed>();
  #timer: NodeJS.Timeout | undefined;

  add(run: () => void): Postponed {
    const task = { index: 0, run };
    this.#tasks.add(task);
    // A test can remove or clear its fake timers at any time, and a shared one would then never fire. Those of Vitest
    // and Jest carry their clock.
    if ('clock' in setTimeout) setTimeout(() => this.#runAll(), POSTPONE_MS);
    else this.#timer ??= setTimeout(() => this.#runAll(), POSTPONE_MS).unref();
    return task;
  }

  cancel(task: Postponed): void {
    this.#tasks.remove(task);
  }

  #runAll(): void {
    this.#timer = undefined;
    for (const task of this.#tasks.toArray()) {
      this.cancel(task);
      task.run();
    }
  }
}
