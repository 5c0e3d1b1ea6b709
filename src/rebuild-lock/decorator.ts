import {
  type Advice,
  type AnyArguments,
  classOf,
  type Decorator,
  instanceOf,
  type Method,
  methodDecorator,
  misuse,
  nameOf,
  type OfArguments,
  type OfInstance,
  ofInstance,
} from '../base/decorator.js';
import { applyOptions, invalidOption, wholeNumber } from '../base/options.js';
import { isLease, type Lease } from './core/held-lease.js';
import { HOLD_CHECKS, LOCK_CHECKS, type LockOptions } from './core/options.js';
import { checkEveryMs, type Schedule } from './kinds/job.js';
import type { LockKeys, Locks } from './locks.js';

/** Options of `@Locked`: those of `withLock`, and what to lock. `name` defaults to `Class.method`. */
export interface LockedOptions<Args extends unknown[] = AnyArguments> extends Omit<LockOptions, 'owner'> {
  /** The locks, or a function that gets them from the instance. */
  locks: OfInstance<Locks>;
  /** The lock's name, or several. Methods that use the same name exclude each other, whatever their class. */
  key: LockKeys | OfArguments<LockKeys, Args>;
  /**
   * The position, from 0, of a parameter that gets the lease. A caller that holds the lock already passes its own
   * lease there, and enters at once.
   */
  leaseAt?: number | undefined;
}

/** Options of `@RunOnce`: those of `runOnce` with `everyMs`. `name` defaults to `Class.method`. */
export interface RunOnceOptions<Args extends unknown[] = AnyArguments> extends Omit<Schedule, 'signal'> {
  /** The locks, or a function that gets them from the instance. */
  locks: OfInstance<Locks>;
  /** The job's name, which all nodes must share. Default `Class.method`. */
  job?: string | OfArguments<string, Args> | undefined;
}

const { owner: _, ...TERMS } = LOCK_CHECKS;
const asGiven = (value: unknown): unknown => value;
const CHECKS = { locks: asGiven, key: asGiven, leaseAt: wholeNumber(0, 255), ...TERMS };
const RUN_ONCE_CHECKS = { locks: asGiven, job: asGiven, everyMs: asGiven, ...HOLD_CHECKS };

function checkLocks(value: unknown): Locks {
  if (typeof (value as Locks | null | undefined)?.withLock === 'function') return value as Locks;
  throw invalidOption('locks', 'the result of createLocks()', value);
}

/** Gives the options, with `Class.method` as their `name` unless they have one. A subclass has a name of its own. */
function namedAfter<Options extends object>(
  method: Method,
  options: Options,
): (self: object) => Options & { name: string } {
  const byClass = new WeakMap<object, Options & { name: string }>();
  return (self) => {
    const type = classOf(self);
    const named = byClass.get(type) ?? { name: nameOf(self, method), ...options };
    if (!byClass.has(type)) byClass.set(type, named);
    return named;
  };
}

/** One method under a lock. */
export class LockedMethod implements Advice {
  readonly #method: Method;
  readonly #locksOf: (self: object) => Locks;
  readonly #key: LockedOptions['key'];
  readonly #leaseAt: number | undefined;
  readonly #optionsOf: (self: object) => LockOptions;

  constructor(method: Method, options: unknown) {
    const { locks, key, leaseAt, ...rest } = applyOptions<Record<string, unknown>>({}, options, CHECKS);
    if (typeof key !== 'function' && typeof key !== 'string' && !Array.isArray(key)) {
      throw invalidOption('key', "the lock's name, or a function that makes it from the arguments", key);
    }
    this.#method = method;
    this.#locksOf = ofInstance(locks, 'locks', checkLocks);
    this.#key = key as LockedOptions['key'];
    this.#leaseAt = leaseAt as number | undefined;
    this.#optionsOf = namedAfter(method, rest);
  }

  call(self: unknown, args: unknown[]): Promise<unknown> {
    try {
      const instance = instanceOf(self, this.#method);
      const locks = this.#locksOf(instance);
      const options = this.#optionsOf(instance);
      const keys = typeof this.#key === 'function' ? this.#key.apply(self, args) : this.#key;
      const at = this.#leaseAt;
      const owner = at === undefined ? undefined : args[at];
      const work = (lease: Lease): unknown =>
        this.#method.original.apply(self, at === undefined ? args : Object.assign([...args], { [at]: lease }));
      return locks.withLock(keys, work, isLease(owner) ? { ...options, owner } : options);
    } catch (error) {
      return Promise.reject(error);
    }
  }
}

/** Runs a method under `withLock`, and rejects as that does. */
export function Locked<Args extends unknown[] = AnyArguments>(options: NoInfer<LockedOptions<Args>>): Decorator<Args> {
  return methodDecorator('@Locked', options, (method) => new LockedMethod(method, options));
}

/** By locks: the class that has each default job name. */
const jobClasses = new WeakMap<Locks, Map<string, object>>();

/** One scheduled method, of which one node runs each tick. */
export class RunOnceMethod implements Advice {
  readonly #method: Method;
  readonly #locksOf: (self: object) => Locks;
  readonly #job: RunOnceOptions['job'];
  readonly #scheduleOf: (self: object) => Schedule;

  constructor(method: Method, options: unknown) {
    const { locks, job, everyMs, ...rest } = applyOptions<Record<string, unknown>>({}, options, RUN_ONCE_CHECKS);
    if (job !== undefined && typeof job !== 'function' && typeof job !== 'string') {
      throw invalidOption('job', "the job's name, or a function that makes it from the arguments", job);
    }
    this.#method = method;
    this.#scheduleOf = namedAfter(method, { ...rest, everyMs: checkEveryMs(everyMs, 'everyMs') });
    this.#locksOf = ofInstance(locks, 'locks', checkLocks);
    this.#job = job as RunOnceOptions['job'];
  }

  async call(self: unknown, args: unknown[]): Promise<unknown> {
    const instance = instanceOf(self, this.#method);
    const locks = this.#locksOf(instance);
    const job =
      typeof this.#job === 'function' ? this.#job.apply(self, args) : (this.#job ?? this.#defaultJob(instance, locks));
    const work = (): unknown => this.#method.original.apply(self, args);
    const result = await locks.runOnce(job, this.#scheduleOf(instance), work);
    return result.ran ? result.value : undefined;
  }

  /** Two classes of one name would take each other's ticks, and neither would show it. */
  #defaultJob(instance: object, locks: Locks): string {
    const job = nameOf(instance, this.#method);
    const classes = jobClasses.get(locks) ?? new Map<string, object>();
    if ((classes.get(job) ?? classOf(instance)) !== classOf(instance)) {
      throw misuse(
        instance,
        this.#method,
        "another class of this name has this job. Give one of them { job: 'a name' }",
      );
    }
    jobClasses.set(locks, classes.set(job, classOf(instance)));
    return job;
  }
}

/** For a method that a scheduler calls on every node. One node runs it, and on the others it resolves to `undefined`. */
export function RunOnce<Args extends unknown[] = AnyArguments>(
  options: NoInfer<RunOnceOptions<Args>>,
): Decorator<Args> {
  return methodDecorator('@RunOnce', options, (method) => new RunOnceMethod(method, options));
}
