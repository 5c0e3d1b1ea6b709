import {
  type Advice,
  type AnyArguments,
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
} from '../../../base/decorator.js';
import { describe } from '../../../base/errors.js';
import { applyOptions } from '../../../base/options.js';
import type { Cache } from '../../api.js';
import { type Internals, internalsOf } from '../../cache.js';
import type { CallOptions, Inspection, Tags } from '../../call-api.js';
import type { Settings } from '../../settings.js';
import type { Kind } from '../../values/kinds.js';
import type { Manner } from '../../writes.js';
import type { CachedFunction } from '../cached-function.js';
import { type Conflict, type Definition, INSTANCE_FIX, isKeyedApart } from '../names.js';
import { type WrapSettings, wrapChecks } from '../options.js';
import { removalOfCall, remove } from '../removal.js';
import { sourceOf } from '../source.js';
import { isStream, Unshared } from './unshared.js';

// biome-ignore lint/suspicious/noExplicitAny: under Nest, callbacks get what the method's Observable emits, not its result
type AnyResult = any;

/** Options of `@SingleFlight`: those of `wrap`, and the cache. */
export interface SingleFlightOptions<Args extends unknown[] = AnyArguments>
  extends Omit<CallOptions<AnyResult, unknown>, 'tags'> {
  /** The cache, or a function that gets it from the instance. */
  cache: OfInstance<Cache>;
  /** What the method is known by in keys, metrics and `invalidateCall`. Default `Class.method`, by the instance's class. */
  name?: string;
  /** Stands in for the arguments in the key. It must tell apart all calls, on all instances, whose results can differ. */
  key?: OfArguments<unknown, Args>;
  /** For `invalidateTags`. */
  tags?: Tags | OfArguments<Tags, Args>;
  /** Says that all instances give the same result for the same key. Default false: a second instance is refused. */
  sameData?: boolean;
}

/** What a framework adds to the decorator. */
export interface Dialect {
  /** Turns the method's result into what is stored. It may throw `Unshared`. */
  pack?(result: unknown, settings: Settings): unknown;
  /** Turns what is stored back into the method's result. */
  unpack?(stored: unknown): unknown;
  /** What `ttlMs`, `resultTags` and `storeIf` see of a stored value. */
  peek?(stored: unknown): unknown;
  /** The classes that arguments may have, given the cache's `types`. */
  argumentTypes?(types: Map<object, Kind>): Map<object, Kind>;
}

/** A method under one name on one cache. */
interface Binding {
  internals: Internals;
  cached: CachedFunction;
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
  readonly #options: Partial<WrapSettings>;
  readonly #dialect: Dialect;
  readonly #internalsOf: (self: object) => Internals;
  readonly #isCacheFixed: boolean;
  readonly #byInstance = new WeakMap<object, Binding>();
  readonly #byName = new WeakMap<Internals, Map<string, Binding>>();

  constructor(method: Method, options: unknown, dialect: Dialect = {}) {
    const checks = { cache: (value: unknown) => value, ...wrapChecks };
    const { cache, ...rest } = applyOptions<Partial<WrapSettings & { cache: unknown }>>({}, options, checks);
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
      return this.#bindingOf(self).cached.call(self, args);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async refresh(self: object, args: unknown[]): Promise<unknown> {
    const stored = await this.#bindingOf(self).cached.refresh(self, args);
    return this.#dialect.unpack ? this.#dialect.unpack(stored) : stored;
  }

  inspect(self: object, args: unknown[]): Promise<Inspection> {
    return this.#bindingOf(self).cached.inspect(self, args);
  }

  /** Whether the key of a call shows which instance it was made on, or need not. */
  get allowsInstances(): boolean {
    const { sameData, key, scope } = this.#options;
    return sameData === true || isKeyedApart(key, typeof scope === 'function');
  }

  /** Throws now what a call on this instance would, if it is the second one. */
  admit(self: object): void {
    const { access, settings } = this.#bindingOf(self).cached.parts;
    if (settings.scope === 'shared') access.admit(self, '');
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
  invalidator(self: object, args: unknown[]): (manner: Manner) => Promise<void> {
    const { internals, cached } = this.register(self);
    const removal = removalOfCall(cached.parts, self, args);
    return (manner) => remove(internals.engine, removal, manner);
  }

  #bindingOf(given: unknown): Binding {
    const known = this.#byInstance.get(given as object);
    if (known !== undefined && known.internals === this.#internalsOf(given as object)) return known;
    const self = instanceOf(given, this.method);
    const binding = this.register(self);
    this.#byInstance.set(self, binding);
    return binding;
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
    const { engine, wrappers } = internals;
    const { pack = refuseStream, peek, argumentTypes } = this.#dialect;

    const options = { ...this.#options };
    const { ttlMs, isFailure, resultTags, storeIf } = { ...engine.config.defaults, ...options };
    if (isFailure) options.isFailure = (error) => !(error instanceof Unshared) && isFailure(error);
    if (peek && typeof ttlMs === 'function') options.ttlMs = (stored) => ttlMs(peek(stored));
    if (peek && resultTags) options.resultTags = (stored) => resultTags(peek(stored));
    if (peek && storeIf) options.storeIf = (stored) => storeIf(peek(stored));

    async function load(this: unknown, ...args: unknown[]): Promise<unknown> {
      const result = await method.original.apply(this, args);
      if (args.some((arg) => (result === undefined || result === arg) && isResponse(arg))) {
        const fix = 'Return the data, or null for none';
        throw misuse(
          this as object,
          method,
          `it seems to send the response itself, so a hit would never be answered. ${fix}`,
        );
      }
      return pack(result, cached.parts.settings);
    }

    const cached: CachedFunction = wrappers.define(name, load, options, {
      definition: definitionOf(name, self, method),
      required: method.original.length,
      argumentTypes: argumentTypes?.(engine.config.types),
      recover(error, instance, args) {
        if (error instanceof Unshared) return error.take() ?? method.original.apply(instance, args);
        throw error;
      },
    });
    return { internals, cached };
  }
}

function definitionOf(name: string, holder: object, method: Method): Definition {
  const shared = `another method on this cache is named ${describe(name)} too, and they would get each other's results`;
  const problems: Record<Conflict, string> = {
    'other code': `${shared}. Their code differs, so a \`key\` is not enough: give each its own \`name\``,
    'second copy': `${shared}. Give both a \`key\` that tells the classes apart, or each its own \`name\``,
    'second instance': `a second instance uses this cache, and would get the first one's results. ${INSTANCE_FIX}`,
  };
  return {
    identity: method,
    source: [classOf(holder), method.original].map(sourceOf).join(),
    usesThis: true,
    refuse: (conflict, self = holder) => misuse(self, method, problems[conflict]),
  };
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
export function SingleFlight<Args extends unknown[] = AnyArguments>(
  options: NoInfer<SingleFlightOptions<Args>>,
): Decorator<Args> {
  return methodDecorator('@SingleFlight', options, (method) => new CachedMethod(method, options));
}
