// How a decorated method finds its app, with no global state: each instance carries its app's host.
import { Inject, type OnApplicationShutdown, Optional } from '@nestjs/common';
import type { ModuleRef } from '@nestjs/core';
import { classOf, type Method, misuse } from '../../base/decorator.js';
import { UsageError } from '../../base/errors.js';
import type { Cache } from '../../cache-aside/api.js';
import type { Locks } from '../../rebuild-lock/locks.js';
import { SINGLE_FLIGHT_CACHE, SINGLE_FLIGHT_LOCKS } from './tokens.js';

/** The host's injection token, and the property that it is injected into. */
export const HOST: unique symbol = Symbol.for('herdgate.nestjs.host');

type Hosted = { [HOST]?: Host };

/**
 * One app's cache and locks. It looks them up late, so that a provider with decorated methods can be a dependency
 * of `forRootAsync` without a cycle.
 */
export class Host implements OnApplicationShutdown {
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
    const earlier = (instance as Hosted)[HOST];
    if (earlier === undefined || earlier.isClosed) bind.call(instance, this);
    else if (earlier !== this) {
      const message = `One instance of ${classOf(instance).name} is a provider of two running apps. Give each its own`;
      throw new UsageError('INVALID_ARGUMENT', message);
    }
  }

  onApplicationShutdown(): void {
    this.isClosed = true;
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
function bind(this: object, host: Host | undefined): void {
  if (host?.kind === 'herdgate') Object.defineProperty(this, HOST, { value: host, writable: true, configurable: true });
}

/** Has Nest give the host to each instance that it constructs: in any scope, and in lazily loaded modules. */
export function injectHost(holder: object): void {
  if (HOST in holder || typeof holder === 'function') return;
  Object.defineProperty(holder, HOST, { set: bind });
  Inject(HOST)(holder, HOST);
  Optional()(holder, HOST);
}

export function hostOf(self: object, method: Method): Host {
  const host = (self as Hosted)[HOST];
  if (host) return host;
  const causes = [
    'no SingleFlightModule has bound this instance. Import SingleFlightModule.forRoot() in the root or testing module,',
    'and get the instance from Nest, not from `new`. That of useValue or useFactory is bound by `init()`, if it is a singleton',
  ];
  throw misuse(self, method, causes.join(' '));
}
