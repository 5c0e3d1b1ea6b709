import { describe, UsageError } from '../base/errors.js';
import { checkFunction, label } from '../base/options.js';
import type { Wrapped } from './api.js';
import { encodeArguments, keyedArguments, listText, scalarText, snapshot } from './arguments.js';
import { isBypassed, runAlone } from './bypass.js';
import type { Core } from './core.js';
import { callPrefix, scopePrefix, tagIds } from './keys.js';
import { resolveCall, type Settings, wrapChecks } from './settings.js';
import { Codec, type Encoded } from './values/codec.js';
import type { Kind } from './values/kinds.js';
import { Refusal } from './values/pack.js';

type AnyFunction = (...args: unknown[]) => unknown;

const MAX_NAMES = 100_000;

const REMOVE = { keepStale: false, holdMs: 0 };

/** What a decorator adds to `wrap`. */
export interface WrapHooks {
  /** The classes that arguments may have, in place of the cache's `types`. */
  argumentTypes?: Map<object, Kind> | undefined;
  /** Stands in for the outcome of a call that was no hit and failed. */
  recover?: (error: unknown, self: unknown, args: unknown[]) => unknown;
}

/** How the calls of one name are keyed. */
export interface Keying {
  settings: Settings;
  codec: Codec;
}

/** The functions that one cache has wrapped, by name. */
export class Wrappers {
  readonly #core: Core;
  readonly #named = new Map<string, Keying & { source: string }>();

  constructor(core: Core) {
    this.#core = core;
  }

  wrap(name: string, fn: AnyFunction, options: unknown, hooks: WrapHooks = {}): Wrapped<unknown[], unknown> {
    const core = this.#core;
    checkFunction(fn, 'second argument of wrap(name, fn)');
    const settings = resolveCall({ ...core.config.defaults, name: label(name, 'name') }, options, wrapChecks);
    const { argumentTypes, recover } = hooks;
    const codec = argumentTypes ? new Codec(argumentTypes) : core.codec;
    this.#register(name, fn, { settings, codec });
    const prefix = callPrefix(name);
    const hasOwnKeys = settings.key !== undefined || settings.scope !== core.config.defaults.scope;
    const guard = (result: Promise<unknown>, self: unknown, args: unknown[]): Promise<unknown> =>
      recover ? result.catch((error) => recover(error, self, args)) : result;

    function call(self: unknown, args: unknown[]): Promise<unknown> {
      if (isBypassed(settings)) {
        const alone = runAlone(core, name, () => fn.apply(self, args), settings);
        return guard(alone, self, args);
      }
      const keyed = keyedArguments(name, settings, self, args);
      const scalar = scalarText(keyed);
      const encoded = scalar === undefined ? encodeArguments(codec, name, keyed) : undefined;
      const text = scalar ?? listText(encoded as Encoded);
      const scope = scopePrefix(settings.scope);
      const id = scope + prefix + text;
      const key = name + text;
      const hit = core.hit(id, key, settings);
      if (hit) return hit.resolve();

      // The loader may run much later, and the caller is free to change the arguments meanwhile.
      const restore = settings.key ? snapshot(core.codec, args) : () => (encoded ? codec.decode(encoded) : args);
      const loader = (): unknown => fn.apply(self, restore() as unknown[]);
      const given = tagIds(settings.tags, scope, args, self);
      // A process without this wrapper cannot work out such an id, so its `invalidateCall` goes by this tag.
      const tags = hasOwnKeys || (argumentTypes && encoded?.tagged) ? [...given, prefix] : given;
      return guard(core.call({ id, key, loader, settings, tags }), self, args);
    }

    function wrapped(this: unknown, ...args: unknown[]): Promise<unknown> {
      try {
        return call(this, args);
      } catch (error) {
        return Promise.reject(error);
      }
    }
    wrapped.invalidate = (...args: unknown[]): Promise<void> => this.invalidate(name, args, { settings, codec });
    return wrapped;
  }

  /** How the latest wrapper of that name keys its calls. */
  keyingOf(name: string): Keying | undefined {
    return this.#named.get(label(name, 'name'));
  }

  async invalidate(
    name: string,
    args: unknown[],
    keying = this.keyingOf(name),
    self?: unknown,
    how = REMOVE,
  ): Promise<void> {
    if (keying === undefined) return this.#invalidateUnknown(name, args, how);
    const keyed = keyedArguments(name, keying.settings, self, args);
    const text = scalarText(keyed) ?? listText(encodeArguments(keying.codec, name, keyed));
    const id = scopePrefix(keying.settings.scope) + callPrefix(name) + text;
    await this.#core.writes.invalidate('key', [id], how, name + text);
  }

  /** Without a wrapper in this process, `args` are keyed as they are, and every result that is keyed otherwise goes. */
  async #invalidateUnknown(name: string, args: unknown[], how: typeof REMOVE): Promise<void> {
    const { writes, codec, config } = this.#core;
    const canKey = !(codec.tryEncode(args) instanceof Refusal);
    await Promise.all([
      writes.invalidate('tag', [callPrefix(name)], how, name),
      canKey && this.invalidate(name, args, { settings: config.defaults, codec }, undefined, how),
    ]);
  }

  /** The same code may be wrapped again, as it is in a constructor. Other code under its name would get its results. */
  #register(name: string, fn: AnyFunction, keying: Keying): void {
    const source = Function.prototype.toString.call(fn);
    const earlier = this.#named.get(name);
    if (earlier && earlier.source !== source) {
      throw new UsageError(
        'INVALID_ARGUMENT',
        `Another function is already wrapped as ${describe(name)}. Choose a name of its own`,
      );
    }
    if (!earlier && this.#named.size >= MAX_NAMES) {
      throw new UsageError(
        'INVALID_ARGUMENT',
        `More than ${MAX_NAMES} names are wrapped. Put what varies in the arguments`,
      );
    }
    this.#named.set(name, { source, ...keying });
  }
}
