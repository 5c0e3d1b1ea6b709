import { AsyncResource } from 'node:async_hooks';
import { ignore } from '../../base/errors.js';
import { keepAlive, letExit } from '../../base/keep-alive.js';
import type { Reporter, Source, WaitOutcome } from '../events.js';
import type { Call } from '../load/call.js';
import type { InnerCall, LoadScope } from '../load/scope.js';
import type { LoadSource } from '../load/source.js';
import type { Entry } from '../local/entry.js';
import { detach } from '../values/text.js';

/**
 * What will do for a caller. `any` is the ordinary case. Under a lock it is `current`: a value that Redis has now, or
 * that of its own load. For a refresh it is `new`: the value of a load that began after the call.
 */
export type Need = 'any' | 'current' | 'new';

/** The load that a call was made in. */
export interface Nesting {
  readonly scope: LoadScope;
  /** Whether the call's value becomes a dependency of that load. */
  readonly isTracked: boolean;
}

/** A call that memory could not answer. It is settled once, and its user's code runs in its own async context. */
export class Caller implements InnerCall {
  readonly call: Call;
  readonly source: LoadSource;
  readonly startedAt: number;
  readonly need: Need;
  readonly nesting: Nesting | undefined;
  readonly context = new AsyncResource('herdgate', { requireManualDestroy: true });
  /** The flight that it has joined. */
  flight: { readonly runningLoad: LoadScope | undefined } | undefined;
  /** When it began to wait for another caller's rebuild, or for a slot. */
  waitingSince: number | undefined;
  /** The waitlist that has set the deadline of its `waitMs`. */
  deadlineIn: object | undefined;
  /** Its `softTimeoutMs` has passed. */
  isImpatient = false;
  stopListening: (() => void) | undefined;
  readonly #reporter: Reporter;
  #resolve: (value: unknown) => void = ignore;
  #reject: (error: unknown) => void = ignore;

  constructor(call: Call, source: LoadSource, reporter: Reporter, startedAt: number, need: Need, nesting?: Nesting) {
    this.call = call;
    this.source = source;
    this.startedAt = startedAt;
    this.need = need;
    this.nesting = nesting;
    this.#reporter = reporter;
  }

  /** Whether an outer load would build on its value, so that a new one is worth a short wait. */
  get prefersNew(): boolean {
    return this.nesting?.isTracked === true && !this.call.settings.foreground;
  }

  get awaitedLoad(): LoadScope | undefined {
    return this.flight?.runningLoad;
  }

  /** Its result. Not called for a caller who has the old value already, and only supplies a loader. */
  await(): Promise<unknown> {
    keepAlive();
    const result = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    const outer = this.nesting?.scope;
    outer?.await(this);
    return outer ? result.finally(() => outer.resume(this)) : result;
  }

  take(entry: Entry, from: Source, now: number): void {
    let value: unknown;
    try {
      value = entry.take(this.call.settings.shareValues);
    } catch (error) {
      this.fail(error);
      return;
    }
    this.#track(entry, from === 'stale');
    this.#succeed(value, from, Math.max(0, now - entry.storedAt));
  }

  /** For a caller with a fallback. */
  fallBack(error: unknown): void {
    const fallback = this.call.settings.fallback as (error: unknown) => unknown;
    const value = new Promise((resolve) => resolve(this.context.runInAsyncScope(fallback, undefined, error)));
    this.#track(undefined, true);
    this.#succeed(value, 'fallback', 0);
  }

  /** An outer loader may catch the error. Unless it is an answer, what it then builds is degraded. */
  fail(error: unknown, isAnswer = false): void {
    letExit();
    this.#track(undefined, !isAnswer);
    this.#reject(error);
  }

  endWait(outcome: WaitOutcome, now: number, link: string | undefined): void {
    if (this.waitingSince === undefined) return;
    const { key, settings } = this.call;
    const reporter = this.#reporter;
    const durationMs = now - this.waitingSince;
    this.waitingSince = undefined;
    reporter.contention.record(detach(key), durationMs);
    if (reporter.listeners.wait === undefined) return;
    this.context.runInAsyncScope(() => reporter.emit('wait', { key, name: settings.name, outcome, durationMs, link }));
  }

  /** Tells the load that it was made in what it got. */
  #track(entry: Entry | undefined, isDegraded: boolean): void {
    if (!this.nesting?.isTracked) return;
    this.nesting.scope.use(this.call.id, this.call.tags, entry, this.startedAt);
    if (isDegraded) this.nesting.scope.degrade(this.startedAt);
  }

  #succeed(value: unknown, from: Source, ageMs: number): void {
    const { key, settings } = this.call;
    const reporter = this.#reporter;
    letExit();
    this.#resolve(value);
    // They lead to the value, which a dead caller that has reached V8's old generation would drag along.
    this.#resolve = this.#reject = ignore;
    if (!reporter.isHeard(settings)) reporter.count(settings.name, from);
    else this.context.runInAsyncScope(reporter.result, reporter, key, settings, from, ageMs);
  }
}
