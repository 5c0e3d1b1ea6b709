/** An AbortController that is built only when someone reads its signal: most never do, and it costs 2 µs. */
export class LazyAbort {
  #controller: AbortController | undefined;
  /** Why it was aborted, or `undefined`. */
  reason: Error | undefined;

  get signal(): AbortSignal {
    if (this.#controller === undefined) {
      this.#controller = new AbortController();
      if (this.reason) this.#controller.abort(this.reason);
    }
    return this.#controller.signal;
  }

  /** Whether anyone has looked at `signal`. */
  get wasRead(): boolean {
    return this.#controller !== undefined;
  }

  abort(reason: Error): void {
    this.reason ??= reason;
    this.#controller?.abort(reason);
  }
}

const watchers = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls `listener` when `signal` aborts, and returns a function that stops listening. All callers share one
 * listener on the signal, because Node warns past ten and adds each one in linear time.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const listeners = watchers.get(signal) ?? new Set();
  if (listeners.size === 0) {
    watchers.set(signal, listeners);
    signal.addEventListener('abort', notify);
  }
  listeners.add(listener);
  return () => {
    if (listeners.delete(listener) && listeners.size === 0) signal.removeEventListener('abort', notify);
  };
}

function notify(this: AbortSignal): void {
  for (const listener of watchers.get(this) ?? []) listener();
}
