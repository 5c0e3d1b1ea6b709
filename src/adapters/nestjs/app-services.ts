// How a decorated method finds its app, without a global app: each instance carries its app's services.
import { Inject, Optional } from '@nestjs/common';
import type { ModuleRef } from '@nestjs/core';
import { classOf, type Method, misuse } from '../../base/decorator.js';
import { UsageError } from '../../base/errors.js';
import type { Cache } from '../../cache-aside/api.js';
import type { Locks } from '../../rebuild-lock/locks.js';
import { SINGLE_FLIGHT_CACHE, SINGLE_FLIGHT_LOCKS } from './tokens.js';

/** The injection token of the services, and the property that they are injected into. */
export const APP_SERVICES: unique symbol = Symbol.for('herdgate.nestjs.host');

/** Registered, so that a test's set-up reaches both builds of the package. */
const RUNS_UNBOUND = Symbol.for('herdgate.nestjs.runsUnbound');

type Bound = { [APP_SERVICES]?: AppServices };

/**
 * One app's cache and locks. It looks them up late, so that a provider with decorated methods can be a dependency
 * of `forRootAsync` without a cycle.
 */
export class AppServices {
  /** Tells it from the mock that a testing module may inject. */
  readonly kind = 'herdgate';
  isClosed = false;
  readonly #moduleRef: ModuleRef;
  #cache: Cache | undefined;
  #locks: Locks | undefined;

  constructor(moduleRef: ModuleRef) {
    this.#moduleRef = moduleRef;
  }

  get cache(): Cache {
    this.#cache ??= this.#find<Cache>(SINGLE_FLIGHT_CACHE);
    return this.#cache;
  }

  get locks(): Locks {
    this.#locks ??= this.#find<Locks>(SINGLE_FLIGHT_LOCKS);
    return this.#locks;
  }

  /** Binds an instance that Nest did not construct: that of `useValue` or `useFactory`. */
  adopt(instance: object): void {
    const earlier = (instance as Bound)[APP_SERVICES];
    if (earlier === undefined || earlier.isClosed) bind.call(instance, this);
    else if (earlier !== this) {
      const message = `One instance of ${classOf(instance).name} is a provider of two running apps. Give each its own`;
      throw new UsageError('INVALID_ARGUMENT', message);
    }
  }

  #find<T>(token: symbol): T {
    const found = this.#moduleRef.get<T>(token);
    if (found) return found;
    const fix =
      "Call it from onModuleInit or later, or inject herdgate's cache and locks into the provider that calls it";
    throw new UsageError(
      'UNSUPPORTED',
      `A decorated method was called before SingleFlightModule had its options. ${fix}`,
    );
  }
}

/** Not enumerable, so that it stays out of copies, logs and snapshots. */
function bind(this: object, services: AppServices | undefined): void {
  if (services?.kind === 'herdgate')
    Object.defineProperty(this, APP_SERVICES, { value: services, writable: true, configurable: true });
}

/** Has Nest give the services to each instance that it constructs: in any scope, and in lazily loaded modules. */
export function injectServices(holder: object): void {
  if (APP_SERVICES in holder || typeof holder === 'function') return;
  Object.defineProperty(holder, APP_SERVICES, { set: bind });
  Inject(APP_SERVICES)(holder, APP_SERVICES);
  Optional()(holder, APP_SERVICES);
}

/** Lets the decorated methods of instances that no module has bound just run. Returns a function that undoes it. */
export function runUnbound(): () => void {
  Reflect.set(globalThis, RUNS_UNBOUND, true);
  return () => void Reflect.deleteProperty(globalThis, RUNS_UNBOUND);
}

/** Whether a call goes straight to the method, as if it had no decorator. */
export function runsUnbound(self: unknown): boolean {
  return (self as Bound | undefined)?.[APP_SERVICES] === undefined && RUNS_UNBOUND in globalThis;
}

export function servicesOf(self: object, method: Method): AppServices {
  const services = (self as Bound)[APP_SERVICES];
  if (services) return services;
  const causes = [
    'no SingleFlightModule has bound this instance. Import SingleFlightModule.forRoot() in the root or testing module,',
    'and get the instance from Nest, not from `new`. That of useValue or useFactory is bound by `init()`, if it is a singleton.',
    'In a unit test, call SingleFlightModule.runUnbound() first',
  ];
  throw misuse(self, method, causes.join(' '));
}
