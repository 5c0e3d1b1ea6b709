import { describe, UsageError } from './errors.js';
import { checkFunction } from './options.js';

type Listener<Event> = (event: Event) => unknown;

/** Typed events. A listener that throws or rejects breaks no call; the first such error is a process warning. */
export class Emitter<Events> {
  /** `undefined` while an event has no listener, so that a hot path can test it and skip building the event. */
  readonly listeners: { [Name in keyof Events]: readonly Listener<Events[Name]>[] | undefined };
  #warned = false;

  constructor(names: readonly (keyof Events & string)[]) {
    this.listeners = Object.fromEntries(names.map((name) => [name, undefined])) as typeof this.listeners;
  }

  /** Returns a function that removes the listener. */
  on<Name extends keyof Events>(name: Name, listener: Listener<Events[Name]>): () => void {
    if (!Object.hasOwn(this.listeners, name)) {
      const known = Object.keys(this.listeners).join(', ');
      throw new UsageError('INVALID_ARGUMENT', `Unknown event ${describe(name)}. The events are ${known}.`);
    }
    checkFunction(listener, 'listener');
    this.listeners[name] = [...(this.listeners[name] ?? []), listener];
    return () => {
      const left = this.listeners[name]?.filter((other) => other !== listener);
      this.listeners[name] = left?.length ? left : undefined;
    };
  }

  emit<Name extends keyof Events>(name: Name, event: Events[Name]): void {
    const listeners = this.listeners[name];
    if (listeners !== undefined) for (const listener of listeners) this.tell(listener, event);
  }

  /** Calls one listener, shielding the caller from its errors. */
  tell<Event>(listener: Listener<Event>, event: Event): void {
    try {
      const result = listener(event);
      if (result instanceof Promise) result.catch(this.#warn);
    } catch (error) {
      this.#warn(error);
    }
  }

  readonly #warn = (error: unknown): void => {
    if (this.#warned) return;
    this.#warned = true;
    process.emitWarning(`A herdgate listener failed: ${error instanceof Error ? error.stack : describe(error)}`);
  };
}
