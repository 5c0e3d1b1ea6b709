import {
  type Advice,
  type Decorator,
  instanceOf,
  type Method,
  methodDecorator,
  type OfArguments,
  type OfInstance,
  ofInstance,
} from '../base/decorator.js';
import { applyOptions, invalidOption, wholeNumber } from '../base/options.js';
import { isLease, type Lease } from './core/held-lease.js';
import { LOCK_CHECKS, type LockOptions } from './core/options.js';
import type { LockKeys, Locks } from './locks.js';

/** Options of `@Locked`: those of `withLock`, and what to lock. */
export interface LockedOptions extends Omit<LockOptions, 'owner'> {
  /** The locks, or a function that gets them from the instance. */
  locks: OfInstance<Locks>;
  /** The lock's name, or several. Methods that use the same name exclude each other, whatever their class. */
  key: LockKeys | OfArguments<LockKeys>;
  /**
   * The position, from 0, of a parameter that gets the lease. A caller that holds the lock already passes its own
   * lease there, and enters at once.
   */
  leaseAt?: number | undefined;
}

const { owner: _, ...TERMS } = LOCK_CHECKS;
const asGiven = (value: unknown): unknown => value;
const CHECKS = { locks: asGiven, key: asGiven, leaseAt: wholeNumber(0, 255), ...TERMS };

function checkLocks(value: unknown): Locks {
  if (typeof (value as Locks | null | undefined)?.withLock === 'function') return value as Locks;
  throw invalidOption('locks', 'the result of createLocks()', value);
}

/** One method under a lock. */
export class LockedMethod implements Advice {
  readonly #method: Method;
  readonly #locksOf: (self: object) => Locks;
  readonly #key: LockedOptions['key'];
  readonly #leaseAt: number | undefined;
  readonly #options: LockOptions;

  constructor(method: Method, options: unknown) {
    const { locks, key, leaseAt, ...rest } = applyOptions<Record<string, unknown>>({}, options, CHECKS);
    if (typeof key !== 'function' && typeof key !== 'string' && !Array.isArray(key)) {
      throw invalidOption('key', "the lock's name, or a function that makes it from the arguments", key);
    }
    this.#method = method;
    this.#locksOf = ofInstance(locks, 'locks', checkLocks);
    this.#key = key as LockedOptions['key'];
    this.#leaseAt = leaseAt as number | undefined;
    this.#options = rest;
  }

  call(self: unknown, args: unknown[]): Promise<unknown> {
    try {
      const locks = this.#locksOf(instanceOf(self, this.#method));
      const keys = typeof this.#key === 'function' ? this.#key.apply(self, args) : this.#key;
      const at = this.#leaseAt;
      const owner = at === undefined ? undefined : args[at];
      const work = (lease: Lease): unknown =>
        this.#method.original.apply(self, at === undefined ? args : Object.assign([...args], { [at]: lease }));
      return locks.withLock(keys, work, isLease(owner) ? { ...this.#options, owner } : this.#options);
    } catch (error) {
      return Promise.reject(error);
    }
  }
}

/** Runs a method under `withLock`, and rejects as that does. */
export function Locked(options: LockedOptions): Decorator {
  return methodDecorator('@Locked', options, (method) => new LockedMethod(method, options));
}
