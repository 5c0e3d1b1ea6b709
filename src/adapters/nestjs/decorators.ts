import type { Observable } from 'rxjs';
import {
  type Advice,
  type AnyArguments,
  type AnyMethod,
  type Decorator,
  type Method,
  mark,
  methodDecorator,
} from '../../base/decorator.js';
import type { Cache } from '../../cache-aside/api.js';
import { type InvalidatesOptions, InvalidatingMethod } from '../../cache-aside/calls/decorator/invalidates.js';
import {
  CachedMethod,
  type Dialect,
  type SingleFlightOptions,
} from '../../cache-aside/calls/decorator/single-flight.js';
import { LockedMethod, type LockedOptions } from '../../rebuild-lock/decorator.js';
import { type AppServices, injectServices, runsUnbound, servicesOf } from './app-services.js';
import { DtoTypes } from './dto-types.js';
import { finish, observe, pack, peek, promiseOrObservable, unpack } from './observables.js';
import { toHttpException } from './unavailable.js';

/** Options of Nest's `@SingleFlight`. `cache` defaults to the app's. */
export type NestSingleFlightOptions<Args extends unknown[] = AnyArguments> = Partial<SingleFlightOptions<Args>>;

/** Options of Nest's `@Locked`. `locks` defaults to the app's. */
export type NestLockedOptions<Args extends unknown[] = AnyArguments> = Partial<LockedOptions<Args>> &
  Pick<LockedOptions<Args>, 'key'>;

export type NestDecorator<Args extends unknown[] = AnyArguments> = Decorator<
  Args,
  PromiseLike<unknown> | Observable<unknown>
>;

/** A provider or controller as the module finds it at start-up. */
export interface Provider {
  /** The instance of a singleton. For any other scope, an object that only has the class's prototype. */
  self: object;
  isSingleton: boolean;
  services: AppServices;
  /** Has it checked, once all modules have started, that the cache knows a name which `method` invalidates. */
  expectName(cache: Cache, name: string, method: Method): void;
}

/** One decorator on one method, which throws at start-up what it would throw when called. */
export type StartUpCheck = (provider: Provider) => void;

/** The `mark` list of a class's `StartUpCheck`s. */
export const CHECKS: symbol = Symbol.for('herdgate.nestjs.checks');

/** The part that each decorator brings. */
interface Behaviour extends Advice {
  call(self: unknown, args: unknown[]): Promise<unknown>;
  check?: StartUpCheck;
  /** Turns what `call` resolves with into the method's result. */
  unpack?(result: unknown): unknown;
}

const DIALECT: Dialect = { pack, unpack, peek, argumentTypes: (types) => new DtoTypes(types) };

function rethrow(error: unknown): never {
  throw toHttpException(error);
}

/** Binds a behaviour to the app, keeps the kind of result that the method has, and turns timeouts into 503s. */
export function nestDecorator<Args extends unknown[]>(
  decorator: string,
  options: unknown,
  behave: (method: Method) => Behaviour,
): NestDecorator<Args> {
  return methodDecorator(decorator, options, (method) => {
    const behaviour = behave(method);
    const run = (self: unknown, args: unknown[]): Promise<unknown> =>
      behaviour.call(self, args).then(behaviour.unpack, rethrow);
    let returns: string | undefined = method.original.constructor.name === 'AsyncFunction' ? 'Promise' : undefined;
    return {
      attach(holder) {
        returns ??= Reflect.getMetadata('design:returntype', holder, method.property)?.name;
        injectServices(holder);
        mark(holder, CHECKS, (provider: Provider) => behaviour.check?.(provider));
        behaviour.attach?.(holder);
      },
      call(self, args) {
        if (runsUnbound(self)) return method.original.apply(self, args);
        if (returns === 'Promise') return run(self, args);
        return returns === 'Observable' ? observe(() => run(self, args)) : promiseOrObservable(run(self, args));
      },
    };
  });
}

/** The options, with the app's cache or locks unless they name others. What is no object is left for the checks. */
export function withDefault(options: unknown, name: 'cache' | 'locks', method: Method): unknown {
  if (typeof options !== 'object' || options === null) return options;
  return { ...options, [name]: Reflect.get(options, name) ?? ((self: object) => servicesOf(self, method)[name]) };
}

/** The method, with an Observable that it returns run to its end before it counts as done. */
export function toCompletion(method: Method): Method {
  const original: AnyMethod = function (...args) {
    return finish(method.original.apply(this, args));
  };
  return { ...method, original };
}

/**
 * Puts a method of a provider, controller or resolver behind the app's cache, keyed by `Class.method` and its
 * arguments. Guards, pipes and interceptors still run for every request. Where that key could mix two users' data, the
 * app does not start, or the call rejects, with an error that asks for `key`.
 */
export function SingleFlight<Args extends unknown[] = AnyArguments>(
  options: NoInfer<NestSingleFlightOptions<Args>> = {},
): NestDecorator<Args> {
  return nestDecorator('@SingleFlight', options, (method) => {
    const cached = new CachedMethod(method, withDefault(options, 'cache', method), DIALECT);
    let takesNothing = false;
    return {
      unpack,
      // A resolver or listener without parameters is still passed the whole context, which it cannot have meant to use.
      call: (self, args) => cached.call(self, takesNothing ? [] : args),
      attach(holder) {
        takesNothing =
          !cached.hasKey && Reflect.getMetadata('design:paramtypes', holder, method.property)?.length === 0;
        cached.attach(holder);
      },
      check({ self, isSingleton, services }) {
        if (typeof options.cache === 'function') return;
        if (isSingleton) cached.admit(self);
        else cached.register(self, options.cache ?? services.cache);
      },
    };
  });
}

/**
 * Removes cached results once a write method or its Observable has ended, and before its caller goes on. Only an
 * answer, such as a 404, removes nothing. A Redis outage does not fail the call: the cache replays the invalidation.
 */
export function Invalidates<Args extends unknown[] = AnyArguments>(
  options: NoInfer<InvalidatesOptions<Args>>,
): NestDecorator<Args> {
  return nestDecorator('@Invalidates', options, (method) => {
    const invalidating = new InvalidatingMethod(toCompletion(method), withDefault(options, 'cache', method));
    return {
      call: (self, args) => invalidating.call(self, args),
      check({ self, services, expectName }) {
        invalidating.check(self);
        if (typeof options.cache === 'function') return;
        for (const name of invalidating.calledNames) expectName(options.cache ?? services.cache, name, method);
      },
    };
  });
}

/** Runs a method under the app's `withLock`. An Observable holds the lock until it completes. */
export function Locked<Args extends unknown[] = AnyArguments>(
  options: NoInfer<NestLockedOptions<Args>>,
): NestDecorator<Args> {
  return nestDecorator(
    '@Locked',
    options,
    (method) => new LockedMethod(toCompletion(method), withDefault(options, 'locks', method)),
  );
}
