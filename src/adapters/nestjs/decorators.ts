import type { Observable } from 'rxjs';
import {
  type Advice,
  type AnyMethod,
  type Decorator,
  type Method,
  mark,
  methodDecorator,
} from '../../base/decorator.js';
import { type InvalidatesOptions, InvalidatingMethod } from '../../cache-aside/decorator/invalidates.js';
import { CachedMethod, type Dialect, type SingleFlightOptions } from '../../cache-aside/decorator/single-flight.js';
import { LockedMethod, type LockedOptions } from '../../rebuild-lock/decorator.js';
import { DtoTypes } from './dto-types.js';
import { type Host, hostOf, injectHost } from './host.js';
import { finish, observe, pack, peek, promiseOrObservable, unpack } from './observables.js';
import { toHttpException } from './unavailable.js';

/** Options of Nest's `@SingleFlight`. `cache` defaults to the app's. */
export type NestSingleFlightOptions = Partial<SingleFlightOptions>;

/** Options of Nest's `@Locked`. `locks` defaults to the app's. */
export type NestLockedOptions = Partial<LockedOptions> & Pick<LockedOptions, 'key'>;

type NestDecorator = Decorator<PromiseLike<unknown> | Observable<unknown>>;

/** A provider or controller as the module finds it at start-up. */
export interface Provider {
  /** The instance of a singleton. For any other scope, an object that only has the class's prototype. */
  self: object;
  isSingleton: boolean;
  host: Host;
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

const DIALECT: Dialect = { pack, peek, argumentTypes: (types) => new DtoTypes(types) };

function rethrow(error: unknown): never {
  throw toHttpException(error);
}

/** Binds a behaviour to the app, keeps the kind of result that the method has, and turns timeouts into 503s. */
function nestDecorator(decorator: string, options: unknown, behave: (method: Method) => Behaviour): NestDecorator {
  return methodDecorator(decorator, options, (method) => {
    const behaviour = behave(method);
    const run = (self: unknown, args: unknown[]): Promise<unknown> =>
      behaviour.call(self, args).then(behaviour.unpack, rethrow);
    let returns: string | undefined = method.original.constructor.name === 'AsyncFunction' ? 'Promise' : undefined;
    return {
      attach(holder) {
        returns ??= Reflect.getMetadata('design:returntype', holder, method.property)?.name;
        injectHost(holder);
        mark(holder, CHECKS, (provider: Provider) => behaviour.check?.(provider));
        behaviour.attach?.(holder);
      },
      call(self, args) {
        if (returns === 'Promise') return run(self, args);
        return returns === 'Observable' ? observe(() => run(self, args)) : promiseOrObservable(run(self, args));
      },
    };
  });
}

/** The options, with the app's cache or locks unless they name others. What is no object is left for the checks. */
function withDefault(options: unknown, name: 'cache' | 'locks', method: Method): unknown {
  if (typeof options !== 'object' || options === null) return options;
  return { ...options, [name]: Reflect.get(options, name) ?? ((self: object) => hostOf(self, method)[name]) };
}

/** The method, with an Observable that it returns run to its end before it counts as done. */
function toCompletion(method: Method): Method {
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
export function SingleFlight(options: NestSingleFlightOptions = {}): NestDecorator {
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
      check({ self, isSingleton, host }) {
        if (typeof options.cache === 'function') return;
        if (isSingleton) cached.bind(self);
        else cached.register(self, options.cache ?? host.cache);
      },
    };
  });
}

/**
 * Removes cached results once a write method has succeeded, or its Observable has completed, and before its caller goes
 * on. A method that fails removes nothing. A Redis outage does not fail the call: the cache replays the invalidation.
 */
export function Invalidates(options: InvalidatesOptions): NestDecorator {
  return nestDecorator('@Invalidates', options, (method) => {
    const invalidating = new InvalidatingMethod(toCompletion(method), withDefault(options, 'cache', method));
    return { call: (self, args) => invalidating.call(self, args), check: ({ self }) => invalidating.check(self) };
  });
}

/** Runs a method under the app's `withLock`. An Observable holds the lock until it completes. */
export function Locked(options: NestLockedOptions): NestDecorator {
  return nestDecorator(
    '@Locked',
    options,
    (method) => new LockedMethod(toCompletion(method), withDefault(options, 'locks', method)),
  );
}
