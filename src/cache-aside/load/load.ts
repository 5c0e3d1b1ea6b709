import { AsyncResource } from 'node:async_hooks';
import { LazyAbort } from '../../base/abort.js';
import { ambient } from '../../base/ambient.js';
import type { Clock } from '../../base/clock.js';
import { ignore } from '../../base/errors.js';
import { Alarm } from '../../base/lease/alarm.js';
import { POSTPONE_MS, type Postponed, type Postponer } from '../../base/postponer.js';
import { LoadTimeoutError } from '../errors.js';
import type { LoadOutcome, Reporter } from '../events.js';
import type { Breakers } from './breakers.js';
import type { Call } from './call.js';
import { type ErrorKind, kindOf } from './outcome.js';
import { LoadScope, type Setting } from './scope.js';

/** How a loader ended. */
export interface Loaded {
  outcome: 'success' | ErrorKind | 'timeout' | 'closed';
  /** Its value or its error. */
  result: unknown;
  scope: LoadScope | undefined;
  /** After a timeout: the value if it still comes, from a loader that never looked at its signal. */
  late?: Promise<{ value: unknown } | undefined> | undefined;
}

/** What all loads of a cache report to. */
export interface LoadServices {
  readonly clock: Clock;
  readonly reporter: Reporter;
  readonly breakers: Breakers;
  readonly postponer: Postponer;
}

/** For this long after its timeout, a loader that runs on keeps its slot, and its value may be stored. */
const LATE_MS = 10_000;

let loadsStarted = 0;

/** One run of a user's loader: in its caller's context, under a timeout, reported, and counted by the breaker. */
export class Load {
  readonly abort = new LazyAbort();
  /** What a tracer wants the load's waiters to be told. */
  trace: string | undefined;
  scope: LoadScope | undefined;
  readonly #services: LoadServices;
  readonly #call: Call;
  readonly #context: AsyncResource;
  readonly #source: object;
  readonly #id = ++loadsStarted;
  readonly #startedAt: number;
  #postponed: Postponed | undefined;
  #alarm: Alarm | undefined;
  /** Set until it ends or times out. */
  #resolve: ((loaded: Loaded) => void) | undefined;
  /** Set from its timeout until the loader ends. */
  #resolveLate: ((late: { value: unknown } | undefined) => void) | undefined;

  /** `call` names it and gives its options, and `source` is what the breaker knows it by. */
  constructor(services: LoadServices, call: Call, context: AsyncResource, source: object) {
    this.#services = services;
    this.#call = call;
    this.#context = context;
    this.#source = source;
    this.#startedAt = services.clock.now();
  }

  /** Never rejects. */
  run<Argument>(setting: Setting, loader: (argument: Argument) => unknown, argument: Argument): Promise<Loaded> {
    const { postponer, reporter } = this.#services;
    const ended = new Promise<Loaded>((resolve) => {
      this.#resolve = resolve;
    });
    if (this.#call.settings.loadTimeoutMs > POSTPONE_MS) this.#postponed = postponer.add(() => this.#setAlarm());
    else this.#setAlarm();
    setting.slot?.begin();
    try {
      const running = (reporter.listeners.loadStart ? this.#announce() : this.#context).runInAsyncScope(() => {
        this.scope = new LoadScope(setting, ambient.current?.load as LoadScope | undefined);
        // A query builder starts in its `then`, which `Promise.resolve` calls inside the scope too.
        return ambient.enter({ load: this.scope }, (given) => Promise.resolve(loader(given)), argument);
      });
      running.then(
        (value) => this.#onSettled('success', value),
        (error) => this.#onError(error),
      );
    } catch (error) {
      this.#onError(error);
    }
    return ended;
  }

  /** The cache is closing. A later result is dropped. */
  close(reason: Error): void {
    this.#onSettled('closed', reason);
    this.abort.abort(reason);
  }

  #setAlarm(): void {
    const at = this.#startedAt + this.#call.settings.loadTimeoutMs;
    this.#alarm = new Alarm(this.#services.clock, at, () => this.#timeOut());
  }

  #timeOut(): void {
    const { clock } = this.#services;
    const error = new LoadTimeoutError(this.#call.key, this.#call.settings.loadTimeoutMs);
    const late = new Promise<{ value: unknown } | undefined>((resolve) => {
      this.#resolveLate = resolve;
    });
    this.scope?.setting.slot?.timeOut();
    this.#alarm = new Alarm(clock, clock.now() + LATE_MS, () => this.#onSettled('timeout', error));
    this.#report({ outcome: 'timeout', result: error, scope: this.scope, late });
    this.abort.abort(error);
  }

  #announce(): AsyncResource {
    const { key, settings } = this.#call;
    let context = this.#context;
    const trace = (link: string): void => {
      this.trace = String(link).slice(0, 256);
      context = new AsyncResource('herdgate');
    };
    const event = { key, name: settings.name, id: this.#id, trace };
    this.#context.runInAsyncScope(() => this.#services.reporter.emit('loadStart', event));
    return context;
  }

  #onError(error: unknown): void {
    const { signal, isFailure } = this.#call.settings;
    this.#onSettled(signal?.aborted && error === signal.reason ? 'aborted' : kindOf(error, isFailure), error);
  }

  /** The loader is over, or is no longer waited for. */
  #onSettled(outcome: Loaded['outcome'], result: unknown): void {
    const { scope } = this;
    if (!scope?.isOpen) return;
    scope.isOpen = false;
    ambient.leave();
    if (this.#alarm) this.#alarm.cancel();
    else if (this.#postponed) this.#services.postponer.cancel(this.#postponed);
    scope.setting.slot?.end(this.#resolveLate ? 'timeout' : reported(outcome));
    // A loader that saw its signal abort may have returned only a part of its value.
    if (this.#resolveLate)
      this.#resolveLate(outcome === 'success' && !this.abort.wasRead ? { value: result } : undefined);
    else this.#report({ outcome, result, scope, late: undefined });
  }

  #report(loaded: Loaded): void {
    const { reporter, breakers, clock } = this.#services;
    const { key, settings } = this.#call;
    const outcome = reported(loaded.outcome);
    const now = clock.now();
    this.#resolve?.(loaded);
    this.#resolve = ignore;
    // Unless `isFailure` vouches for an error, it may be a "not found" that says nothing about other keys.
    const hasFailed = outcome === 'timeout' || (outcome === 'failure' && settings.isFailure !== undefined);
    breakers.end(settings.name, this.#source, hasFailed, loaded.result, now);
    reporter.loads[outcome]++;
    if (reporter.listeners.load === undefined) return;
    const event = { key, name: settings.name, id: this.#id, outcome, durationMs: now - this.#startedAt };
    this.#context.runInAsyncScope(() =>
      reporter.emit('load', outcome === 'success' ? event : { ...event, error: loaded.result }),
    );
  }
}

function reported(outcome: Loaded['outcome']): LoadOutcome {
  return outcome === 'denied' || outcome === 'aborted' ? 'answer' : outcome;
}
