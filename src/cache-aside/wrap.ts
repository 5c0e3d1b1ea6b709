import { createHash } from 'node:crypto';
import { describe, UsageError } from '../base/errors.js';
import { checkFunction, label } from '../base/options.js';
import type { Wrapped } from './api.js';
import { isBypassed, runAlone } from './bypass.js';
import type { Core } from './core.js';
import { callPrefix, scopePrefix, tagIds } from './keys.js';
import { resolveCall, type Settings, wrapChecks } from './settings.js';
import type { Codec, Encoded } from './values/codec.js';
import { Refusal } from './values/pack.js';

type AnyFunction = (...args: unknown[]) => unknown;

/** Longer arguments are keyed by their hash. */
const MAX_ARGUMENTS_LENGTH = 512;
const MAX_NAMES = 100_000;

/** The functions that one cache has wrapped, by name. */
export class Wrappers {
  readonly #core: Core;
  readonly #named = new Map<string, { source: string; settings: Settings }>();

  constructor(core: Core) {
    this.#core = core;
  }

  wrap(name: string, fn: AnyFunction, options: unknown): Wrapped<unknown[], unknown> {
    const core = this.#core;
    checkFunction(fn, 'second argument of wrap(name, fn)');
    const settings = resolveCall({ ...core.config.defaults, name: label(name, 'name') }, options, wrapChecks);
    this.#register(name, fn, settings);
    const prefix = callPrefix(name);

    function call(self: unknown, args: unknown[]): Promise<unknown> {
      if (isBypassed(settings)) return runAlone(core, name, () => fn.apply(self, args), settings);
      const keyed = keyedArguments(name, settings, self, args);
      const scalar = scalarText(keyed);
      const encoded = scalar === undefined ? encodeArguments(core.codec, name, keyed) : undefined;
      const text = scalar ?? listText(encoded as Encoded);
      const scope = scopePrefix(settings.scope);
      const id = scope + prefix + text;
      const key = name + text;
      const hit = core.hit(id, key, settings);
      if (hit) return hit.value.promise(settings.shareValues);

      // The loader may run much later, and the caller is free to change the arguments meanwhile.
      const restore = settings.key ? snapshot(core.codec, args) : () => (encoded ? core.codec.decode(encoded) : args);
      const loader = (): unknown => fn.apply(self, restore() as unknown[]);
      return core.call({ id, key, loader, settings, tags: tagIds(settings.tags, scope, args, self) });
    }

    function wrapped(this: unknown, ...args: unknown[]): Promise<unknown> {
      try {
        return call(this, args);
      } catch (error) {
        return Promise.reject(error);
      }
    }
    wrapped.invalidate = (...args: unknown[]): Promise<void> => this.invalidate(name, args, settings);
    return wrapped;
  }

  /** Without a wrapper of that name in this process, `args` are keyed as they are, in the cache's default scope. */
  async invalidate(name: string, args: unknown[], given?: Settings, self?: unknown): Promise<void> {
    const core = this.#core;
    const settings = given ?? this.#named.get(label(name, 'name'))?.settings ?? core.config.defaults;
    const keyed = keyedArguments(name, settings, self, args);
    const text = scalarText(keyed) ?? listText(encodeArguments(core.codec, name, keyed));
    const id = scopePrefix(settings.scope) + callPrefix(name) + text;
    await core.writes.invalidate('key', [id], { keepStale: false, holdMs: 0 }, name + text);
  }

  /** The same code may be wrapped again, as it is in a constructor. Other code under its name would get its results. */
  #register(name: string, fn: AnyFunction, settings: Settings): void {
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
    this.#named.set(name, { source, settings });
  }
}

/** What a call is keyed by. `f(1)` and `f(1, undefined)` are the same call. */
function keyedArguments(name: string, { key }: Settings, self: unknown, args: unknown[]): unknown[] {
  if (key === undefined) {
    return args.length === 0 || args.at(-1) !== undefined
      ? args
      : args.slice(0, args.findLastIndex((arg) => arg !== undefined) + 1);
  }
  const result = key.apply(self, args);
  if (result !== undefined) return [result];
  throw new UsageError('INVALID_KEY', `The key function of ${describe(name)} returned undefined`);
}

/** The commonest calls need no JSON. No JSON text begins with a single quote. */
function scalarText(args: unknown[]): string | undefined {
  if (args.length !== 1) return args.length === 0 ? '()' : undefined;
  const arg = args[0];
  if (typeof arg === 'number') return arg > 0 && arg < Number.POSITIVE_INFINITY ? `(${arg})` : undefined;
  return typeof arg === 'string' && arg.length <= MAX_ARGUMENTS_LENGTH ? `('${arg}')` : undefined;
}

function encodeArguments(codec: Codec, name: string, args: unknown[]): Encoded {
  const encoded = codec.tryEncode(args);
  if (!(encoded instanceof Refusal)) return encoded;
  const message = `Cannot key a call of ${describe(name)}: ${encoded.explain('arguments')}, or give a \`key\` function`;
  throw new UsageError('INVALID_KEY', message, { key: name });
}

function listText({ json }: Encoded): string {
  if (json.length <= MAX_ARGUMENTS_LENGTH) return json;
  return `(#${createHash('sha256').update(json).digest('base64url')})`;
}

/** Copies the arguments that are data. The others, such as a request or a transaction, are passed as they are. */
function snapshot(codec: Codec, args: unknown[]): () => unknown[] {
  const texts = args.map((arg) => (typeof arg === 'object' && arg !== null ? codec.tryEncode(arg) : undefined));
  return () =>
    texts.map((text, index) => (text === undefined || text instanceof Refusal ? args[index] : codec.decode(text)));
}
