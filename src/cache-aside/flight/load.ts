import { AsyncResource } from 'node:async_hooks';
import { LazyAbort } from '../../base/abort.js';
import { ignore } from '../../base/errors.js';
import { POSTPONE_MS, type Postponed } from '../../base/postponer.js';
import type { Core } from '../core.js';
import { LoadTimeoutError } from '../errors.js';
import type { LoadOutcome } from '../events.js';
import type { Caller } from './caller.js';

/** How a loader ended, with its value or its error. */
export interface Loaded {
  outcome: LoadOutcome;
  result: unknown;
  link: string | undefined;
}

let loadsStarted = 0;

/** One run of a user's loader: in its caller's context, under a timeout, reported, and counted by the breaker. */
export class Load {
  readonly abort = new LazyAbort();
  /** Never rejects. */
  readonly ended: Promise<Loaded>;
  /** Someone asked for the key while it ran, who may be the loader itself. */
  hadJoiners = false;
  link: string | undefined;
  readonly #core: Core;
  readonly #caller: Caller;
  readonly #id = ++loadsStarted;
  readonly #startedAt = performance.now();
  readonly #postponed: Postponed | undefined;
  #timer: NodeJS.Timeout | undefined;
  #resolve: ((loaded: Loaded) => void) | undefined = ignore;

  constructor(core: Core, caller: Caller) {
    const { loadTimeoutMs } = caller.call.settings;
    this.#core = core;
    this.#caller = caller;
    this.ended = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    if (loadTimeoutMs > POSTPONE_MS) this.#postponed = core.postponer.add(() => this.#setTimer());
    else this.#setTimer();
  }

  /** `ids` are the keys that it loads, which it must not ask the cache for. */
  run<Argument>(ids: readonly string[], loader: (argument: Argument) => unknown, argument: Argument): void {
    const core = this.#core;
    const context = core.reporter.listeners.loadStart ? this.#announce() : this.#caller.context;
    const outer = core.loading;
    core.loading = ids;
    try {
      Promise.resolve(context.runInAsyncScope(loader, undefined, argument)).then(
        (value) => this.#end('success', value),
        (error) => this.#onError(error),
      );
    } catch (error) {
      this.#onError(error);
    } finally {
      core.loading = outer;
    }
  }

  /** Ends it now. A later result is dropped. */
  cancel(outcome: 'timeout' | 'closed', reason: Error): void {
    if (this.#resolve === undefined) return;
    this.#end(outcome, reason);
    this.abort.abort(reason);
  }

  #setTimer(): void {
    const { key, settings } = this.#caller.call;
    const timeOut = (): void =>
      this.cancel('timeout', new LoadTimeoutError(key, settings.loadTimeoutMs, this.hadJoiners));
    const leftMs = Math.max(0, Math.ceil(this.#startedAt + settings.loadTimeoutMs - performance.now()));
    this.#timer = setTimeout(timeOut, leftMs).unref();
  }

  #announce(): AsyncResource {
    const { call, context: callerContext } = this.#caller;
    let context = callerContext;
    const trace = (link: string): void => {
      this.link = String(link).slice(0, 256);
      context = new AsyncResource('herdgate');
    };
    const event = { key: call.key, name: call.settings.name, id: this.#id, trace };
    callerContext.runInAsyncScope(() => this.#core.reporter.emit('loadStart', event));
    return context;
  }

  #onError(error: unknown): void {
    let failed = true;
    try {
      failed = (this.#caller.call.settings.isFailure ?? hasNoClientStatus)(error);
    } catch {
      // The loader's error is the one that callers need to see.
    }
    this.#end(failed ? 'failure' : 'answer', error);
  }

  #end(outcome: LoadOutcome, result: unknown): void {
    const resolve = this.#resolve;
    if (resolve === undefined) return;
    this.#resolve = undefined;
    if (this.#timer) clearTimeout(this.#timer);
    else if (this.#postponed) this.#core.postponer.cancel(this.#postponed);
    resolve({ outcome, result, link: this.link });

    const { reporter, breakers } = this.#core;
    const { key, settings } = this.#caller.call;
    // Unless `isFailure` vouches for an error, it may be a "not found" that says nothing about other keys.
    const counts = outcome === 'timeout' || (outcome === 'failure' && settings.isFailure !== undefined);
    breakers.end(this.#caller.call, counts, result);
    reporter.loads[outcome]++;
    if (reporter.listeners.load === undefined) return;
    const event = { key, name: settings.name, id: this.#id, outcome, durationMs: performance.now() - this.#startedAt };
    this.#caller.context.runInAsyncScope(() =>
      reporter.emit('load', outcome === 'success' ? event : { ...event, error: result }),
    );
  }
}

/** Where http-errors, Nest, axios and got keep the status. */
function hasNoClientStatus(error: unknown): boolean {
  type WithStatus = { status?: unknown; statusCode?: unknown; response?: WithStatus } | null | undefined;
  const { status, statusCode, response } = (error as WithStatus) ?? {};
  const found = [status, statusCode, response?.status, response?.statusCode].find((code) => typeof code === 'number');
  return !(found !== undefined && found >= 400 && found < 500);
}
