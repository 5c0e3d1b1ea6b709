import {
  type Advice,
  type AnyArguments,
  type Decorator,
  instanceOf,
  type Method,
  methodDecorator,
  misuse,
  nameOf,
  type OfArguments,
  type OfInstance,
  ofInstance,
} from '../../../base/decorator.js';
import { describe, ignore, StoreUnavailableError, UsageError } from '../../../base/errors.js';
import { applyOptions, type Checks, callback, invalidOption } from '../../../base/options.js';
import type { Cache } from '../../api.js';
import { type Internals, internalsOf } from '../../cache.js';
import type { InvalidateOptions, Scope, Tags } from '../../call-api.js';
import { checkList, plainId, scopePrefix } from '../../keys.js';
import { isAnswer } from '../../load/outcome.js';
import { invalidateChecks } from '../../settings.js';
import { AT_ONCE, type Manner } from '../../writes.js';
import { lostMeaningOf } from '../lost-meaning.js';
import { remove } from '../removal.js';
import { type CachedMethod, cachedMethods } from './single-flight.js';

/** Options of `@Invalidates`. Its functions get the write method's arguments, before that method runs. */
export interface InvalidatesOptions<Args extends unknown[] = AnyArguments> extends InvalidateOptions {
  /** The cache, or a function that gets it from the instance. `methods` alone needs none. */
  cache?: OfInstance<Cache>;
  /** `@SingleFlight` methods of this instance, each with the arguments of the call to remove: `{ find: (id) => [id] }`. */
  methods?: Record<string, OfArguments<unknown[], Args>>;
  /** The same for any other name that `invalidateCall` takes: `{ 'Catalog.list': () => [] }`. */
  calls?: Record<string, OfArguments<unknown[], Args>>;
  /** As for `invalidateTags`. */
  tags?: Tags | OfArguments<Tags, Args>;
  /** As for `invalidate`. */
  keys?: Tags | OfArguments<Tags, Args>;
}

type CallList = [name: string, args: OfArguments<unknown>][];

interface Targets {
  cache: unknown;
  methods: CallList;
  calls: CallList;
  tags: OfArguments<unknown> | undefined;
  keys: OfArguments<unknown> | undefined;
  keepStale: boolean;
  holdMs: number;
  scope: Scope | undefined;
}

type Remover = (manner: Manner) => Promise<void>;

function callList(value: unknown, name: string): CallList {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) {
    throw invalidOption(name, 'an object such as { find: (id) => [id] }', value);
  }
  return Object.entries(value).map(([key, args]) => [key, callback(args, `${name}.${key}`)]);
}

function texts(value: unknown, name: string): OfArguments<unknown> {
  if (typeof value === 'function') return value as OfArguments<unknown>;
  const list = checkList(value, name.slice(0, -1));
  return () => list;
}

const CHECKS: Checks<Targets> = {
  cache: (value) => value,
  methods: callList,
  calls: callList,
  tags: texts,
  keys: texts,
  ...invalidateChecks,
};

/** One write method, and what it makes out of date. */
export class InvalidatingMethod implements Advice {
  readonly #method: Method;
  readonly #targets: Targets;
  readonly #internalsOf: ((self: object) => Internals) | undefined;

  constructor(method: Method, options: unknown) {
    const none = { methods: [], calls: [], ...AT_ONCE } as unknown as Targets;
    const targets = applyOptions(none, options, CHECKS);
    const needsCache = targets.calls.length > 0 || targets.tags || targets.keys;
    if (!needsCache && targets.methods.length === 0) {
      throw new UsageError('INVALID_OPTION', '@Invalidates needs one of methods, calls, tags and keys');
    }
    this.#method = method;
    this.#targets = targets;
    this.#internalsOf = needsCache ? ofInstance(targets.cache, 'cache', internalsOf) : undefined;
  }

  async call(self: unknown, args: unknown[]): Promise<unknown> {
    const invalidate = this.prepare(self, args);
    let result: unknown;
    try {
      result = await this.#method.original.apply(self, args);
    } catch (error) {
      // A write may have been made before the error, or have succeeded although its reply was lost.
      if (!isAnswer(error)) await invalidate().catch(ignore);
      throw error;
    }
    await invalidate();
    return result;
  }

  /** The names in `calls`. */
  get calledNames(): string[] {
    return this.#targets.calls.map(([name]) => name);
  }

  /** Throws if `methods` names one that this instance does not cache. */
  check(self: object): void {
    for (const [property] of this.#targets.methods) this.#cached(self, property);
  }

  /** Works out what to remove. That comes before the write, which a mistake here then stops. */
  prepare(given: unknown, args: unknown[]): () => Promise<void> {
    const self = instanceOf(given, this.#method);
    const removers = this.#targets.methods.flatMap(([property, argsOf]): Remover[] => {
      const callArgs = this.#argumentsOf(self, property, argsOf.apply(self, args));
      return this.#cached(self, property).map((cached) => cached.invalidator(self, callArgs));
    });
    if (this.#internalsOf) removers.push(...this.#removersOn(this.#internalsOf(self), self, args));
    return async () => {
      for (const outcome of await Promise.allSettled(removers.map((remover) => remover(this.#targets)))) {
        // The write is done, and the cache replays an invalidation that Redis missed. An error would invite a retry.
        if (outcome.status === 'rejected' && !(outcome.reason instanceof StoreUnavailableError)) throw outcome.reason;
      }
    };
  }

  #removersOn({ engine, wrappers }: Internals, self: object, args: unknown[]): Remover[] {
    const { calls, tags, keys, scope = engine.config.defaults.scope } = this.#targets;
    engine.assertOpen();
    const removers = calls.map(([name, argsOf]): Remover => {
      const removal = wrappers.removalOf(name, this.#argumentsOf(self, name, argsOf.apply(self, args)));
      return (manner) => remove(engine, removal, manner);
    });
    for (const [target, namesOf] of [['tag', tags] as const, ['key', keys] as const]) {
      if (namesOf === undefined) continue;
      const names = checkList(namesOf.apply(self, args), target);
      const problem = lostMeaningOf(names, namesOf, self, args);
      if (problem) {
        const message = `@Invalidates on ${nameOf(self, this.#method)} may remove nothing: one of its ${target}s ${problem}`;
        engine.log.once(message, message);
      }
      const prefix = scopePrefix(scope);
      const ids = names.map((name) => prefix + plainId(name));
      removers.push((manner) => engine.invalidate(target, ids, manner, names[0]));
    }
    return removers;
  }

  #cached(self: object, property: string): CachedMethod[] {
    const cached = cachedMethods(self, property);
    if (cached.length > 0) return cached;
    const fix = "For another class's method, use `calls`";
    throw misuse(self, this.#method, `${describe(property)} is not a @SingleFlight method of this class. ${fix}`);
  }

  #argumentsOf(self: object, name: string, list: unknown): unknown[] {
    if (Array.isArray(list)) return list;
    const problem = `the function for ${describe(name)} must return an array of arguments, as in (id) => [id], but returned ${describe(list)}`;
    throw misuse(self, this.#method, problem);
  }
}

/**
 * Removes cached results once a write method has ended, and before its caller goes on. Only an answer, such as a 404,
 * removes nothing. A Redis outage does not fail the call: the cache replays the invalidation.
 */
export function Invalidates<Args extends unknown[] = AnyArguments>(
  options: NoInfer<InvalidatesOptions<Args>>,
): Decorator<Args> {
  return methodDecorator('@Invalidates', options, (method) => new InvalidatingMethod(method, options));
}
