import { describe, UsageError } from '../../base/errors.js';
import { applyOptions, checkFunction, label } from '../../base/options.js';
import type { Inspection } from '../call-api.js';
import type { Engine } from '../engine.js';
import { Codec } from '../values/codec.js';
import type { Kind } from '../values/kinds.js';
import { AT_ONCE } from '../writes.js';
import type { Keying } from './arguments.js';
import { Batcher, type LoadByIds } from './batcher.js';
import { type AnyFunction, CachedFunction, type Parts } from './cached-function.js';
import { type Conflict, type Definition, INSTANCE_FIX, Names } from './names.js';
import { nearMiss } from './near-miss.js';
import { BATCH_DEFAULTS, type BatchSettings, type WrapSettings, wrapChecks, wrapManyChecks } from './options.js';
import { type Removal, removalOfCall, removalOfName, removalOfUnknown, remove } from './removal.js';
import { readsBeyondArguments, sourceOf, usesThis } from './source.js';
import type { Wrapped } from './wrap-api.js';

/** How many unknown names are compared with the known ones. */
const MAX_UNKNOWN_NAMES = 100;

const FOR_A_VALUE = "For a key's value, as from cache-manager's wrap, call cache.getOrRebuild(key, fn, { ttlMs })";

/** What `define` needs to know beyond the options. */
export interface Hooks {
  definition: Definition;
  required: number;
  /** The classes that arguments may have, in place of the cache's `types`. */
  argumentTypes?: Map<object, Kind> | undefined;
  recover?: Parts['recover'];
  batcher?: Batcher;
}

/** How `invalidateCall` keys the calls of a name. */
interface Known {
  keying: Keying;
  /** The key or the scope depends on the instance or the closure, and `invalidateCall` does not say which is meant. */
  isAmbiguous: boolean;
}

/** The functions and methods that one cache has wrapped. */
export class Wrappers {
  readonly #engine: Engine;
  readonly #names: Names;
  readonly #known = new Map<string, Known>();
  readonly #unknown = new Set<string>();

  constructor(engine: Engine) {
    this.#engine = engine;
    this.#names = new Names(engine);
  }

  get names(): string[] {
    return [...this.#known.keys()];
  }

  wrap(name: string, fn: AnyFunction, options: unknown): Wrapped<unknown[], unknown> {
    checkFunction(fn, 'second argument of wrap(name, fn)');
    if (typeof options === 'number') {
      throw new UsageError('INVALID_OPTION', `The options of wrap must be an object, but are a number. ${FOR_A_VALUE}`);
    }
    const cached = this.define(name, fn, options, { definition: definitionOf(name, fn), required: fn.length });
    const wrapped = this.#expose(cached, (args) => args);
    if (fn.length === 0) this.#noticeAwait(wrapped);
    return wrapped;
  }

  wrapMany(name: string, fn: LoadByIds, options: unknown): Wrapped<unknown[], unknown> {
    checkFunction(fn, 'second argument of wrapMany(name, fn)');
    const given = applyOptions<Partial<WrapSettings> & BatchSettings>({ ...BATCH_DEFAULTS }, options, wrapManyChecks);
    const { maxBatch, windowMs, ...rest } = given;
    const batcher = new Batcher(fn, { maxBatch, windowMs });
    const definition = { ...definitionOf(name, fn as AnyFunction), usesThis: false };
    const cached = this.define(name, (id) => batcher.loadOne(id, rest.signal), rest, {
      definition,
      required: 1,
      batcher,
    });
    // `ids.map(find)` passes an index and the array too.
    return this.#expose(cached, (args) => (args.length > 1 ? [args[0]] : args));
  }

  /** Puts `fn` behind the cache. Throws if it would get the results of another function of that name. */
  define(name: string, fn: AnyFunction, options: unknown, hooks: Hooks): CachedFunction {
    const engine = this.#engine;
    const { defaults } = engine.config;
    const base: WrapSettings = { ...defaults, name: label(name, 'name'), key: undefined, sameData: false };
    const settings = applyOptions(base, options, wrapChecks);
    const access = this.#names.take(name, hooks.definition, settings);
    const codec = hooks.argumentTypes ? new Codec(hooks.argumentTypes) : engine.codec;
    const keying = { name, settings, codec, required: hooks.required };
    this.#remember(keying);
    // A process without this wrapper cannot work out the ids of such calls, and a hot reload has to remove them all.
    const tagsByName = settings.key !== undefined || settings.scope !== defaults.scope || this.#names.allowsReload;
    return new CachedFunction(engine, {
      ...keying,
      fn,
      access,
      tagsByName,
      recover: hooks.recover,
      batcher: hooks.batcher,
    });
  }

  async invalidate(name: string, args: unknown[]): Promise<void> {
    await remove(this.#engine, this.removalOf(name, args), AT_ONCE);
  }

  /** What `invalidateCall` removes. */
  removalOf(name: string, args: unknown[]): Removal {
    const known = this.#known.get(label(name, 'name'));
    if (known && !known.isAmbiguous) return removalOfCall(known.keying, undefined, args);
    if (!known) this.#suspectSpelling(name);
    return removalOfUnknown(this.#engine, name, args);
  }

  /** The function that the user gets. `taken` gives the arguments that count. */
  #expose(cached: CachedFunction, taken: (args: unknown[]) => unknown[]): Wrapped<unknown[], unknown> {
    const { parts } = cached;
    function wrapped(this: unknown, ...args: unknown[]): Promise<unknown> {
      return cached.call(this, taken(args));
    }
    wrapped.invalidate = async (...args: unknown[]): Promise<void> => {
      const removal = needsInstance(parts) ? removalOfName(parts.name) : removalOfCall(parts, undefined, taken(args));
      await remove(this.#engine, removal, AT_ONCE);
    };
    // `find.refresh(7)` has no object to run on, and `find.refresh.call(repository, 7)` names one.
    const selfOf = (given: unknown): unknown => (given === wrapped ? undefined : given);
    wrapped.refresh = function (this: unknown, ...args: unknown[]): Promise<unknown> {
      return cached.refresh(selfOf(this), taken(args));
    };
    wrapped.inspect = function (this: unknown, ...args: unknown[]): Promise<Inspection> {
      return cached.inspect(selfOf(this), taken(args));
    };
    return wrapped;
  }

  /** In cache-manager, `await cache.wrap(key, fn)` gives the value. `await` looks for a `then`, which gives it away. */
  #noticeAwait(wrapped: object): void {
    const get = (): undefined => {
      this.#engine.log.once(
        'awaited wrap',
        `The result of cache.wrap() was awaited, but is a function. ${FOR_A_VALUE}`,
      );
    };
    // biome-ignore lint/suspicious/noThenProperty: it is undefined, so the function is no thenable
    Object.defineProperties(wrapped, { then: { get } });
  }

  #remember(keying: Keying): void {
    const earlier = this.#known.get(keying.name);
    const isAmbiguous =
      needsInstance(keying) || (earlier !== undefined && (earlier.isAmbiguous || !keyAlike(earlier.keying, keying)));
    this.#known.set(keying.name, { keying, isAmbiguous });
  }

  /** An unknown name is no error, since another process may have wrapped it. */
  #suspectSpelling(name: string): void {
    if (this.#unknown.has(name) || this.#unknown.size >= MAX_UNKNOWN_NAMES) return;
    this.#unknown.add(name);
    const meant = nearMiss(name, this.#known.keys());
    if (meant === undefined) return;
    const message = `A call of ${describe(name)} was invalidated, but nothing here has that name. Did you mean ${describe(meant)}?`;
    this.#engine.log.once(message, message);
  }
}

function needsInstance({ settings }: Keying): boolean {
  return settings.key !== undefined && usesThis(settings.key);
}

/** Whether two wrappers of one name give the same arguments the same id. */
function keyAlike({ settings: a }: Keying, { settings: b }: Keying): boolean {
  if (a.scope !== b.scope) return false;
  return a.key === b.key || (!!a.key && !!b.key && sourceOf(a.key) === sourceOf(b.key) && !readsBeyondArguments(a.key));
}

function definitionOf(name: string, fn: AnyFunction): Definition {
  const hint = fn.length === 0 ? `. ${FOR_A_VALUE}` : '';
  const refuse = (conflict: Conflict): UsageError =>
    new UsageError('INVALID_ARGUMENT', explain(describe(name), conflict) + hint);
  return { identity: fn, source: sourceOf(fn), usesThis: usesThis(fn), refuse };
}

function explain(name: string, conflict: Conflict): string {
  if (conflict === 'other code') return `Another function is already wrapped as ${name}. Choose a name of its own`;
  if (conflict === 'second instance')
    return `${name} was called on a second object, which would get the first one's results. ${INSTANCE_FIX}`;
  const fix =
    'Give a `key` that tells them apart, as in `key: (id) => [tenant, id]`, or `sameData: true` if they hold the same data';
  return `A second copy of the function is wrapped as ${name}, and would get the first one's results. ${fix}`;
}
