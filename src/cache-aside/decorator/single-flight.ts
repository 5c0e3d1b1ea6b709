import {
  type Advice,
  classOf,
  type Decorator,
  instanceOf,
  type Method,
  mark,
  marksOf,
  methodDecorator,
  misuse,
  nameOf,
  type OfArguments,
  type OfInstance,
  ofInstance,
} from '../../base/decorator.js';
import { applyOptions } from '../../base/options.js';
import type { Cache, CallOptions, Tags } from '../api.js';
import { type Internals, internalsOf } from '../cache.js';
import { type InvalidateSettings, type Settings, wrapChecks } from '../settings.js';
import type { Kind } from '../values/kinds.js';
import type { Keying } from '../wrap.js';
import { claimInstance, claimName } from './claims.js';
import { isStream, Unshared } from './unshared.js';

/** Options of `@SingleFlight`: those of `wrap`, and the cache. */
// biome-ignore lint/suspicious/noExplicitAny: the options are typed before the method is known
export interface SingleFlightOptions extends Omit<CallOptions<any, unknown>, 'tags'> {
  /** The cache, or a function that gets it from the instance. */
  cache: OfInstance<Cache>;
  /** What the method is known by in keys, metrics and `invalidateCall`. Default `Class.method`, by the instance's class. */
  name?: string;
  /** Stands in for the arguments in the key. It must tell apart all calls, on all instances, whose results can differ. */
  key?: OfArguments<unknown>;
  /** For `invalidateTags`. */
  tags?: Tags | OfArguments<Tags>;
}

/** What a framework adds to the decorator. */
export interface Dialect {
  /** Turns the method's result into what is stored. It may throw `Unshared`. */
  pack?(result: unknown, settings: Settings): unknown;
  /** What a `ttlMs` function sees of a stored value. */
  peek?(stored: unknown): unknown;
  /** The classes that arguments may have, given the cache's `types`. */
  argumentTypes?(types: Map<object, Kind>): Map<object, Kind>;
}

/** A method under one name on one cache. */
interface Binding {
  internals: Internals;
  name: string;
  keying: Keying;
  wrapped: (this: unknown, ...args: unknown[]) => Promise<unknown>;
}

const CACHED = Symbol.for('herdgate.cachedMethods');

/** An instance's `@SingleFlight` methods, or those that one property runs. An override comes after its base. */
export function cachedMethods(self: object, property?: string | symbol): CachedMethod[] {
  return marksOf<CachedMethod>(self, CACHED).filter(({ method }) => method.property === (property ?? method.property));
}

/** One method behind `wrap`. */
export class CachedMethod implements Advice {
  readonly method: Method;
  readonly hasKey: boolean;
  readonly #options: Partial<Settings>;
  readonly #dialect: Dialect;
  readonly #internalsOf: (self: object) => Internals;
  readonly #isCacheFixed: boolean;
  readonly #byInstance = new WeakMap<object, Binding>();
  readonly #byName = new WeakMap<Internals, Map<string, Binding>>();

  constructor(method: Method, options: unknown, dialect: Dialect = {}) {
    const checks = { cache: (value: unknown) => value, ...wrapChecks };
    const { cache, ...rest } = applyOptions<Partial<Settings & { cache: unknown }>>({}, options, checks);
    this.method = method;
    this.hasKey = rest.key !== undefined;
    this.#options = rest;
    this.#dialect = dialect;
    this.#internalsOf = ofInstance(cache, 'cache', internalsOf);
    this.#isCacheFixed = typeof cache !== 'function';
  }

  attach(holder: object): void {
    mark(holder, CACHED, this);
    // From here on `invalidateCall` knows the name, and a second class of that name fails as it is defined.
    // An override's name waits for a call: a standard decorator attaches the base's method before it is known.
    const isPlain = classOf(holder).name && definitions(holder, this.method.property) === 1;
    if (this.#isCacheFixed && isPlain) this.register(holder);
  }

  call(self: unknown, args: unknown[]): Promise<unknown> {
    try {
      return this.bind(self).wrapped.apply(self, args);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Throws unless this instance may use the cache. */
  bind(given: unknown): Binding {
    const known = this.#byInstance.get(given as object);
    if (known !== undefined && known.internals === this.#internalsOf(given as object)) return known;
    const self = instanceOf(given, this.method);
    const binding = this.register(self);
    claimInstance(binding.internals, binding.name, self, this.method);
    this.#byInstance.set(self, binding);
    return binding;
  }

  /** Makes the method known to the cache, for an instance or for all that have this prototype. */
  register(self: object, cache?: Cache): Binding {
    const internals = cache ? internalsOf(cache) : this.#internalsOf(self);
    const name = this.#options.name ?? this.#defaultName(self);
    const bindings = this.#byName.get(internals) ?? new Map<string, Binding>();
    const binding = bindings.get(name) ?? this.#wrap(internals, name, self);
    this.#byName.set(internals, bindings.set(name, binding));
    return binding;
  }

  /** Returns a function that removes this instance's result for `args`. */
  invalidator(self: object, args: unknown[]): (how: Omit<InvalidateSettings, 'scope'>) => Promise<void> {
    const { internals, name, keying } = this.register(self);
    return (how) => internals.wrappers.invalidate(name, args, keying, self, how);
  }

  /** Subclasses may hold different data, so each has a name of its own, and so has what an override calls on `super`. */
  #defaultName(self: object): string {
    if (!classOf(self).name) throw misuse(self, this.method, 'its class has no name to key by. Give a `name`');
    const stack = cachedMethods(self, this.method.property);
    const overrides = stack.includes(this) ? stack.length - 1 - stack.indexOf(this) : 0;
    return nameOf(self, this.method) + '.super'.repeat(overrides);
  }

  #wrap(internals: Internals, name: string, self: object): Binding {
    const { method } = this;
    const { core, wrappers } = internals;
    const { pack = refuseStream, peek, argumentTypes } = this.#dialect;
    claimName(internals, name, self, method, this.hasKey);

    const options = { ...this.#options };
    const { ttlMs, isFailure } = { ...core.config.defaults, ...options };
    if (isFailure) options.isFailure = (error) => !(error instanceof Unshared) && isFailure(error);
    if (peek && typeof ttlMs === 'function') options.ttlMs = (stored) => ttlMs(peek(stored));

    async function load(this: object, ...args: unknown[]): Promise<unknown> {
      const result = await method.original.apply(this, args);
      if (args.some((arg) => (result === undefined || result === arg) && isResponse(arg))) {
        const fix = 'Return the data, or null for none';
        throw misuse(this, method, `it seems to send the response itself, so a hit would never be answered. ${fix}`);
      }
      return pack(result, keying.settings);
    }

    const wrapped = wrappers.wrap(name, load, options, {
      argumentTypes: argumentTypes?.(core.config.types),
      recover(error, instance, args) {
        if (error instanceof Unshared) return error.take() ?? method.original.apply(instance, args);
        throw error;
      },
    });
    const keying = wrappers.keyingOf(name) as Keying;
    return { internals, name, wrapped, keying };
  }
}

function definitions(holder: object | null, property: string | symbol): number {
  if (holder === null) return 0;
  return Number(Object.hasOwn(holder, property)) + definitions(Object.getPrototypeOf(holder), property);
}

function refuseStream(result: unknown): unknown {
  if (isStream(result)) throw new Unshared(result, [result]);
  return result;
}

/** Node's and Express's response, and Fastify's reply. */
function isResponse(arg: unknown): boolean {
  type Response = { setHeader?: unknown; raw?: Response } | null | undefined;
  return typeof ((arg as Response)?.raw ?? (arg as Response))?.setHeader === 'function';
}

/**
 * Puts a method behind the cache, keyed by `Class.method` and its arguments: one caller in the fleet runs it, and the
 * others get the result. Where that key could mix two users' data, the call rejects with a `UsageError` that asks for `key`.
 */
export function SingleFlight(options: SingleFlightOptions): Decorator {
  return methodDecorator('@SingleFlight', options, (method) => new CachedMethod(method, options));
}
