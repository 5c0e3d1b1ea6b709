import { UsageError } from '../../base/errors.js';
import type { Logger } from '../../base/logger.js';
import {
  abortSignal,
  applyOptions,
  type Checks,
  invalidOption,
  label,
  milliseconds,
  wholeNumber,
} from '../../base/options.js';
import { withoutText } from '../secrets.js';
import type { LockStore } from '../store.js';
import { checkLeaseMs, checkOwner, type HeldLease, type Lease } from './held-lease.js';
import type { LockKind } from './monitor.js';

/** Options that can be set on a call, or as defaults on `createLocks`. */
export interface LockDefaults {
  /** How long to wait for the lock before `LockTimeoutError`. 0 asks once. Default 10 000. */
  waitMs?: number | undefined;
  /** How long the lock outlives a holder that died. It is renewed every third of this. Default 30 000. */
  leaseMs?: number | undefined;
  /** Ends the lease after this long, even if the work goes on. Default: no limit. */
  maxHoldMs?: number | undefined;
  /** Groups calls in events and metrics. Keep the set of names small: never use the key. Default `'default'`. */
  name?: string | undefined;
}

/** Options of every call that waits for a lock. */
export interface WaitOptions extends LockDefaults {
  /** Ends the wait, with the signal's reason. It has no effect once the lock is held. */
  signal?: AbortSignal | undefined;
}

/** Options of `withLock` and `acquire`. */
export interface LockOptions extends WaitOptions {
  /** Readers share the lock. A writer, the default, holds it alone. */
  mode?: 'read' | 'write' | undefined;
  /** Makes the lock a semaphore with this many holders at most. */
  permits?: number | undefined;
  /** A lease of the caller's. Keys that it holds are entered again at once. */
  owner?: Lease | undefined;
}

/** Options of `resume`. `leaseMs` defaults to that of the lease which was detached. */
export type ResumeOptions = Omit<LockDefaults, 'waitMs'>;

/** Options of `createLocks`. */
export interface LocksOptions extends LockDefaults {
  /** Where the locks live. Default: in this process's memory, which a cluster worker or a thread has to ask for. */
  store?: LockStore | undefined;
  /** Locks of the same name in different namespaces are different locks. Default `'default'`. */
  namespace?: string | undefined;
  /** Gets a line when a lease is lost, and when the store fails or is back. `false` is silent. Default: the console. */
  logger?: Logger | false | undefined;
}

/** The options of one call, checked and with their defaults. */
export interface Terms {
  waitMs: number;
  leaseMs: number;
  maxHoldMs: number;
  name: string;
  signal: AbortSignal | undefined;
  mode: 'read' | 'write' | undefined;
  permits: number;
  owner: HeldLease | undefined;
  kind: LockKind;
}

export const DEFAULT_TERMS: Terms = {
  waitMs: 10_000,
  leaseMs: 30_000,
  maxHoldMs: Number.POSITIVE_INFINITY,
  name: 'default',
  signal: undefined,
  mode: undefined,
  permits: 1,
  owner: undefined,
  kind: 'mutex',
};

function limit(min: number): (value: unknown, name: string) => number {
  const check = milliseconds(min);
  return (value, name) => (value === Number.POSITIVE_INFINITY ? value : check(value, name));
}

/** The options that concern a lock once it is held. */
export const HOLD_CHECKS: Checks<Pick<Terms, keyof ResumeOptions>> = {
  leaseMs: checkLeaseMs,
  maxHoldMs: limit(1),
  name: label,
};

export const DEFAULT_CHECKS: Checks<Pick<Terms, keyof LockDefaults>> = { waitMs: limit(0), ...HOLD_CHECKS };

export const WAIT_CHECKS: Checks<Pick<Terms, keyof WaitOptions>> = { ...DEFAULT_CHECKS, signal: abortSignal };

export const LOCK_CHECKS: Partial<Checks<Terms>> = {
  ...WAIT_CHECKS,
  mode(value, name) {
    if (value === 'read' || value === 'write') return value;
    throw invalidOption(name, "'read' or 'write'", value);
  },
  permits: wholeNumber(1, 1_000_000_000),
  owner: checkOwner,
};

export function isStore(value: unknown): value is LockStore {
  const store = value as Partial<LockStore> | null | undefined;
  return typeof store?.acquire === 'function' && typeof store.readJob === 'function';
}

export function checkStore(value: unknown, name: string): LockStore {
  if (isStore(value)) return value;
  throw invalidOption(name, 'a lock store, as in `redisStore(client)`', withoutText(value));
}

export function lockTerms(defaults: Terms, options: LockOptions | undefined, store: LockStore): Terms {
  if (options === undefined) return defaults;
  const terms = applyOptions({ ...defaults }, options, LOCK_CHECKS);
  if (terms.mode !== undefined && options.permits !== undefined) {
    throw new UsageError('INVALID_OPTION', 'Give mode for a read/write lock or permits for a semaphore, not both');
  }
  terms.kind = terms.mode ?? (options.permits === undefined ? 'mutex' : 'semaphore');
  if (terms.mode === 'read') terms.permits = Number.POSITIVE_INFINITY;
  if (terms.permits > 1 && store.exclusiveOnly) {
    throw new UsageError('UNSUPPORTED', `The ${store.name} store has exclusive locks only: no readers or semaphores`);
  }
  return terms;
}
