import type { Clock } from '../../base/clock.js';
import { type ContendedKey, Contention } from '../../base/contention.js';
import { StoreUnavailableError } from '../../base/errors.js';
import { Emitter } from '../../base/events.js';
import type { RenewalOutcome } from '../../base/lease/watchdog.js';
import type { Log } from '../../base/logger.js';
import type { LockLostError } from '../errors.js';

/** How a lock was asked for. */
export type LockKind = 'mutex' | 'read' | 'write' | 'semaphore' | 'segment' | 'job';

/** `busy`: a call that does not wait found the lock taken. `error`: the store failed, or the locks were closed. */
export type WaitOutcome = 'acquired' | 'busy' | 'timeout' | 'aborted' | 'error';

/** What every event says. `name` and `kind` are few, and fit for metric labels; `key` is not. */
export interface LockEvent {
  key: string;
  name: string;
  kind: LockKind;
}

/** The events of `Locks`. A multi-lock raises them for each key; entering a held lock again raises none. */
export interface LockEvents {
  /** An attempt to acquire has ended. Raised in the caller's async context. `contended`: others were ahead. */
  wait: LockEvent & { outcome: WaitOutcome; waitMs: number; contended: boolean; error?: unknown };
  /** A hold has ended, by release or by loss. Raised once for each acquisition. */
  release: LockEvent & { holdMs: number; lost: boolean };
  renewal: LockEvent & { outcome: RenewalOutcome; error?: unknown };
  /** A lease ended before its holder released it. */
  lost: LockEvent & { error: LockLostError };
  /** The store did not confirm a release. It is tried again in the background until the lease has run out. */
  releaseFailed: LockEvent & { error: unknown };
}

/** Figures of this process. All but `held`, `waiting`, `running` and `contended` count up from the start. */
export interface LockStats {
  held: number;
  waiting: number;
  /** Callbacks of `withLock`, `withSegment` and `runOnce`, from their start until their lock is released. */
  running: number;
  acquired: number;
  busy: number;
  timeouts: number;
  aborted: number;
  errors: number;
  renewals: number;
  failedRenewals: number;
  lost: number;
  failedReleases: number;
  /** The keys with the most recent waiting, worst first. */
  contended: ContendedKey[];
}

const COUNTER_OF = {
  acquired: 'acquired',
  busy: 'busy',
  timeout: 'timeouts',
  aborted: 'aborted',
  error: 'errors',
} as const;

/** How a call appears in events. */
export type Labels = Omit<LockEvent, 'key'>;

/** Counts what happens, and tells the listeners and the log. An event that has no listener is never built. */
export class Monitor {
  readonly events = new Emitter<LockEvents>(['wait', 'release', 'renewal', 'lost', 'releaseFailed']);
  readonly log: Log;
  readonly #storeName: string;
  readonly #clock: Clock;
  readonly #contention: Contention;
  readonly #counts = {
    acquired: 0,
    busy: 0,
    timeouts: 0,
    aborted: 0,
    errors: 0,
    renewals: 0,
    failedRenewals: 0,
    lost: 0,
    failedReleases: 0,
  };

  #isStoreDown = false;

  constructor(storeName: string, clock: Clock, log: Log) {
    this.#storeName = storeName;
    this.log = log;
    this.#clock = clock;
    this.#contention = new Contention(clock);
  }

  stats(held: number, waiting: number, running: number): LockStats {
    return { held, waiting, running, ...this.#counts, contended: this.#contention.top() };
  }

  waited(key: string, labels: Labels, outcome: WaitOutcome, since: number, contended: boolean, error?: unknown): void {
    this.#counts[COUNTER_OF[outcome]]++;
    if (!contended && !this.events.listeners.wait) return;
    const waitMs = this.#clock.now() - since;
    if (contended) this.#contention.record(key, waitMs);
    if (!this.events.listeners.wait) return;
    this.events.emit('wait', { key, name: labels.name, kind: labels.kind, outcome, waitMs, contended, error });
  }

  released(key: string, { name, kind }: Labels, since: number, error: LockLostError | undefined): void {
    if (error) {
      this.#counts.lost++;
      this.events.emit('lost', { key, name, kind, error });
    }
    if (!this.events.listeners.release) return;
    this.events.emit('release', { key, name, kind, holdMs: this.#clock.now() - since, lost: error !== undefined });
  }

  renewed(key: string, { name, kind }: Labels, outcome: RenewalOutcome, error: unknown): void {
    this.#counts[outcome === 'renewed' ? 'renewals' : 'failedRenewals']++;
    if (outcome === 'failed') this.storeFailed(error);
    else this.storeAnswered();
    if (this.events.listeners.renewal) this.events.emit('renewal', { key, name, kind, outcome, error });
  }

  releaseFailed(key: string, { name, kind }: Labels, error: unknown): void {
    this.#counts.failedReleases++;
    this.storeFailed(error);
    this.events.emit('releaseFailed', { key, name, kind, error });
  }

  warnOfLoss({ name }: Labels, reason: string): void {
    this.log.warn(`lost ${name}`, `A lease of the calls named ${name} was lost: ${reason}`);
  }

  storeFailed(error: unknown): void {
    if (this.#isStoreDown || !(error instanceof StoreUnavailableError)) return;
    this.#isStoreDown = true;
    const code = codeOf(error.cause) ?? error.code;
    this.log.warn('down', `The ${this.#storeName} store is unavailable (${code}). Nobody gets a lock until it is back`);
  }

  storeAnswered(): void {
    if (!this.#isStoreDown) return;
    this.#isStoreDown = false;
    this.log.warn('back', `The ${this.#storeName} store is back`);
  }
}

/** The innermost code, such as ECONNREFUSED or Redis's NOPERM. The rest of a server's message can name a lock. */
function codeOf(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined;
  const { cause, code, message } = error as NodeJS.ErrnoException;
  return codeOf(cause) ?? code ?? /^[A-Z]{3,}\b/.exec(message)?.[0];
}
