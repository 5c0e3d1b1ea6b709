import { AsyncResource } from 'node:async_hooks';
import { ignore } from '../../base/errors.js';
import { keepAlive, letExit } from '../../base/keep-alive.js';
import type { Loader } from '../api.js';
import type { Reporter, Source, WaitOutcome } from '../events.js';
import type { Settings } from '../settings.js';
import type { Entry } from '../tiers/entry.js';
import type { Batch } from './batch.js';

/** One call for one key, with its options resolved. */
export interface Call {
  readonly id: string;
  /** The key as the user knows it. */
  readonly key: string;
  readonly loader: Loader<unknown> | Batch;
  readonly settings: Settings;
  readonly tags: readonly string[];
}

/** A call that memory could not answer. It is settled once, and its user's code runs in its own async context. */
export class Caller {
  readonly call: Call;
  readonly startedAt: number;
  readonly context = new AsyncResource('herdgate', { requireManualDestroy: true });
  /** When it began to wait for another caller's rebuild. */
  waitingSince: number | undefined;
  /** Its `softTimeoutMs` has passed. */
  isImpatient = false;
  stopListening: (() => void) | undefined;
  readonly #reporter: Reporter;
  #resolve: (value: unknown) => void = ignore;
  #reject: (error: unknown) => void = ignore;

  constructor(call: Call, reporter: Reporter, startedAt: number) {
    this.call = call;
    this.startedAt = startedAt;
    this.#reporter = reporter;
  }

  /** Its result. Not called for a caller who has the old value already, and only supplies a loader. */
  await(): Promise<unknown> {
    keepAlive();
    return new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  take(entry: Entry, source: Source, now: number): void {
    let value: unknown;
    try {
      value = entry.take(this.call.settings.shareValues);
    } catch (error) {
      this.fail(error);
      return;
    }
    this.#succeed(value, source, Math.max(0, now - entry.storedAt));
  }

  /** For a caller with a fallback. */
  fallBack(error: unknown): void {
    const fallback = this.call.settings.fallback as (error: unknown) => unknown;
    const value = new Promise((resolve) => resolve(this.context.runInAsyncScope(fallback, undefined, error)));
    this.#succeed(value, 'fallback', 0);
  }

  fail(error: unknown): void {
    letExit();
    this.#reject(error);
  }

  endWait(outcome: WaitOutcome, now: number, link: string | undefined): void {
    if (this.waitingSince === undefined) return;
    const { key, settings } = this.call;
    const reporter = this.#reporter;
    const durationMs = now - this.waitingSince;
    this.waitingSince = undefined;
    reporter.contention.record(key, durationMs);
    if (reporter.listeners.wait === undefined) return;
    this.context.runInAsyncScope(() => reporter.emit('wait', { key, name: settings.name, outcome, durationMs, link }));
  }

  #succeed(value: unknown, source: Source, ageMs: number): void {
    const { key, settings } = this.call;
    const reporter = this.#reporter;
    letExit();
    this.#resolve(value);
    // They lead to the value, which a dead caller that has reached V8's old generation would drag along.
    this.#resolve = this.#reject = ignore;
    if (!reporter.isHeard(settings)) reporter.count(settings.name, source);
    else this.context.runInAsyncScope(reporter.result, reporter, key, settings, source, ageMs);
  }
}
