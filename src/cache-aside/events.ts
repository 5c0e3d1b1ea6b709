import type { Clock } from '../base/clock.js';
import { type ContendedKey, Contention } from '../base/contention.js';
import { describe, StoreUnavailableError } from '../base/errors.js';
import { Emitter } from '../base/events.js';
import type { Log } from '../base/logger.js';

/** Where a call's value came from. `joined` is another caller's load, in this process or another. */
export type Source = 'memory' | 'redis' | 'loaded' | 'joined' | 'stale' | 'fallback' | 'bypass';

/** How a load ended. An `answer` is an error that is no failure; `closed` means that the cache was closed. */
export type LoadOutcome = 'success' | 'answer' | 'failure' | 'timeout' | 'closed';

/** How a wait for another caller's rebuild ended. After a `takeover` the caller runs its own loader. */
export type WaitOutcome = 'value' | 'takeover' | 'error' | 'timeout' | 'aborted';

/** The state of a circuit breaker. */
export type BreakerState = 'closed' | 'open' | 'half-open';

/** What `onResult` is told. */
export interface ResultInfo {
  source: Source;
  /** The time since the value was stored. */
  ageMs: number;
}

interface AboutCall {
  key: string;
  /** The call's `name` option, or `'default'`. */
  name: string;
}

/** The cache's events. Those about a call are emitted in that call's async context. */
export interface CacheEvents {
  /** A call got a value. */
  result: AboutCall & ResultInfo;
  /** A loader is about to run. A batch is one load, under its first key. */
  loadStart: AboutCall & {
    /** The same in this load's `load` event. */
    id: number;
    /** Runs the loader in the async context of this call to `trace`, and passes `link` to the load's waiters. */
    trace(link: string): void;
  };
  /** A loader ended. */
  load: AboutCall & { id: number; outcome: LoadOutcome; durationMs: number; error?: unknown };
  /** A caller stopped waiting. `link` is what the load gave to `trace`, in whichever process it ran. */
  wait: AboutCall & { outcome: WaitOutcome; durationMs: number; link: string | undefined };
  /** A load got its slot after waiting for one. */
  queued: AboutCall & { durationMs: number };
  /** A load was turned away, or left the queue because its callers had given up. */
  shed: AboutCall;
  /** A loaded value was not stored, because of a write, a hold or a takeover. */
  commitRefused: AboutCall;
  /** An entry in Redis could not be read, and counts as a miss. */
  decodeError: { key: string; error: unknown };
  /** A call went on without Redis. */
  storeError: { error: unknown };
  /** The command connection or the subscriber went down or came up. */
  link: { part: 'commands' | 'subscriber'; state: 'up' | 'down'; error?: unknown };
  /** A name's circuit breaker changed state. */
  breaker: { name: string; state: BreakerState };
}

/** Counters since `createCache`, and the present state, for this process. */
export interface CacheStats {
  calls: Record<Source, number>;
  loads: Record<LoadOutcome, number>;
  refusedCommits: number;
  storeErrors: number;
  /** Keys being read, loaded or waited for. */
  flights: number;
  /** The present limit on loads, those that run and wait under it, all the time spent queued, and the loads shed. */
  gate: { limit: number; running: number; queued: number; queuedMs: number; shed: number };
  memory: { entries: number; bytes: number };
  /** `undefined` without Redis. The subscriber is `idle` until the first read or `set`. */
  redis: { commands: 'up' | 'down'; subscriber: 'idle' | 'up' | 'down'; unconfirmedWrites: number } | undefined;
  /** By name, for the names with a recent failure. */
  breakers: Record<string, BreakerState>;
  /** The keys with the most waiting lately, worst first. */
  contended: ContendedKey[];
}

/** Counts one call. It must not throw. */
type Tally = (name: string, source: Source) => void;

const EVENTS = [
  'result',
  'loadStart',
  'load',
  'wait',
  'queued',
  'shed',
  'commitRefused',
  'decodeError',
  'storeError',
  'link',
  'breaker',
] as const;

/** Keeps the counters, and tells the listeners and the logger. */
export class Reporter extends Emitter<CacheEvents> {
  readonly calls: CacheStats['calls'] = { memory: 0, redis: 0, loaded: 0, joined: 0, stale: 0, fallback: 0, bypass: 0 };
  readonly loads: CacheStats['loads'] = { success: 0, answer: 0, failure: 0, timeout: 0, closed: 0 };
  readonly contention: Contention;
  readonly #log: Log;
  refusedCommits = 0;
  storeErrors = 0;
  #tallies: readonly Tally[] | undefined;

  constructor(clock: Clock, log: Log) {
    super(EVENTS);
    this.contention = new Contention(clock);
    this.#log = log;
  }

  counts(): Pick<CacheStats, 'calls' | 'loads' | 'refusedCommits' | 'storeErrors' | 'contended'> {
    const { calls, loads, refusedCommits, storeErrors, contention } = this;
    return { calls: { ...calls }, loads: { ...loads }, refusedCommits, storeErrors, contended: contention.top() };
  }

  /** Whether anyone would hear of a call's result. If not, counting it is enough. */
  isHeard(call: { onResult?: unknown }): boolean {
    return call.onResult !== undefined || this.listeners.result !== undefined;
  }

  /** For the metrics adapters, which hear of every hit: building a `result` event would slow one by a sixth. */
  onCount(tally: Tally): () => void {
    this.#tallies = [...(this.#tallies ?? []), tally];
    return () => {
      this.#tallies = this.#tallies?.filter((other) => other !== tally);
    };
  }

  count(name: string, source: Source): void {
    if (source === 'memory') this.calls.memory++;
    else this.calls[source]++;
    if (this.#tallies !== undefined) for (const tally of this.#tallies) tally(name, source);
  }

  result(
    key: string,
    call: { name: string; onResult?(result: ResultInfo): void },
    source: Source,
    ageMs: number,
  ): void {
    this.count(call.name, source);
    if (call.onResult !== undefined) this.tell(call.onResult, { source, ageMs });
    const listeners = this.listeners.result;
    if (listeners === undefined) return;
    const event = { key, name: call.name, source, ageMs };
    for (const listener of listeners) this.tell(listener, event);
  }

  commitRefused(key: string, name: string): void {
    this.refusedCommits++;
    this.emit('commitRefused', { key, name });
  }

  storeError(error: unknown): void {
    this.storeErrors++;
    this.emit('storeError', { error });
    // An outage has its own line. These are the errors of a Redis that answers, but will not do the work.
    const code = /\b(OOM|READONLY|NOPERM|MISCONF|NOREPLICAS)\b/.exec((error as Error).message)?.[1];
    if (code) this.#log.warn(code, `Redis refuses commands with ${code}, so each process loads for itself`);
  }

  link(part: 'commands' | 'subscriber', state: 'up' | 'down', error?: Error): void {
    this.emit('link', error ? { part, state, error } : { part, state });
    if (part === 'subscriber') return;
    const down = `Redis is unavailable, so each process loads for itself: ${error?.message}`;
    this.#log.warn(`redis ${state}`, state === 'down' ? down : 'Redis is available again');
  }

  breaker(name: string, state: BreakerState): void {
    this.emit('breaker', { name, state });
    if (state === 'open')
      this.#log.warn(`breaker ${name}`, `Too many loads of ${describe(name)} failed, and its circuit breaker is open`);
  }

  leaseLost(name: string): void {
    const cause = 'Redis lost it, or the event loop was blocked for longer than leaseMs';
    this.#log.warn('lease', `A load of ${describe(name)} lost its lease, and another may run beside it. ${cause}`);
  }

  writesLost(count: number): void {
    const error = new StoreUnavailableError(`The cache closed with ${count} writes that Redis never confirmed`);
    this.storeError(error);
    this.#log.warn('writes lost', `${error.message}. Other processes may serve the old values until their TTL ends`);
  }
}
