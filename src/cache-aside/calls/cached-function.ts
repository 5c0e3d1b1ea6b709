import { describe } from '../../base/errors.js';
import { hasLostMeaning } from '../../base/options.js';
import type { Inspection } from '../call-api.js';
import type { Engine } from '../engine.js';
import { callPrefix, scopePrefix, tagIds } from '../keys.js';
import type { Encoded } from '../values/codec.js';
import { AT_ONCE } from '../writes.js';
import {
  argumentsText,
  encodeArguments,
  essentialArguments,
  type Keying,
  keyedArguments,
  listText,
  scalarText,
  snapshot,
} from './arguments.js';
import type { Batcher } from './batcher.js';
import { isBypassed, runAlone } from './bypass.js';
import { inspect } from './inspect.js';
import { lostMeaningOf, OBJECT_AS_TEXT } from './lost-meaning.js';
import type { Access } from './names.js';
import { removalOfCall, remove } from './removal.js';
import { isOneScalar, spellingTag, usualSpellings } from './spellings.js';

export type AnyFunction = (this: unknown, ...args: unknown[]) => unknown;

/** What a `CachedFunction` is made of. */
export interface Parts extends Keying {
  readonly fn: AnyFunction;
  readonly access: Access;
  /** Whether the entries carry the tag that removes all results of the name. */
  readonly tagsByName: boolean;
  /** Loads the misses in batches. `fn` is then only for calls that go round the cache. */
  readonly batcher?: Batcher | undefined;
  /** Replaces the error of a call that was no hit. */
  readonly recover?: ((error: unknown, self: unknown, args: unknown[]) => unknown) | undefined;
}

/** Which of the engine's members a miss goes to. */
type Mode = 'call' | 'refresh';

/** One call, with its key worked out. */
interface KeyedCall {
  self: unknown;
  args: unknown[];
  /** The arguments, or the result of the `key` function. */
  keyed: unknown[];
  /** Unset for strings and numbers, which need no JSON. */
  encoded: Encoded | undefined;
  text: string;
  scope: string;
}

const REPLACED = 'a later definition has replaced it. If that was no hot reload, give a `key`, or `sameData: true`';
const SECOND_IN_SCOPE =
  "a second copy or instance was called in one scope, and would get the first one's results. Give a `key` that tells them apart, or `sameData: true`";

/** A function behind the cache. `wrap` and the decorators both make one. */
export class CachedFunction {
  readonly parts: Parts;
  readonly #engine: Engine;
  readonly #prefix: string;

  constructor(engine: Engine, parts: Parts) {
    this.parts = parts;
    this.#engine = engine;
    this.#prefix = callPrefix(parts.name);
  }

  /** The result for these arguments. It rejects, and never throws. */
  call(self: unknown, args: unknown[], mode: Mode = 'call'): Promise<unknown> {
    const { name, settings, codec, access } = this.parts;
    try {
      if (isBypassed(settings)) return this.#runAlone(self, args);
      const { isReplaced, emptying } = access.version;
      if (emptying) return emptying.then(() => this.call(self, args, mode));
      if (isReplaced) return this.#runUncached(self, args, REPLACED);
      const scope = scopePrefix(settings.scope);
      if (!access.isUndisputed(self) && !access.admit(self, scope))
        return this.#runUncached(self, args, SECOND_IN_SCOPE);

      const keyed = keyedArguments(name, settings, self, args);
      const scalar = scalarText(keyed);
      const encoded = scalar === undefined ? encodeArguments(codec, name, keyed) : undefined;
      const text = scalar ?? listText(encoded as Encoded);
      const id = scope + this.#prefix + text;
      const hit = mode === 'call' ? this.#engine.hit(id, name + text, settings) : undefined;
      return hit ? hit.resolve() : this.#miss(id, { self, args, keyed, encoded, text, scope }, mode);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Rebuilds the result now. One that goes round the cache is not stored, and the old one goes too. */
  async refresh(self: unknown, args: unknown[]): Promise<unknown> {
    if (!isBypassed(this.parts.settings)) return this.call(self, args, 'refresh');
    const removal = removalOfCall(this.parts, self, args);
    const result = await this.#runAlone(self, args);
    await remove(this.#engine, removal, AT_ONCE);
    return result;
  }

  async inspect(self: unknown, args: unknown[]): Promise<Inspection> {
    const { name, settings, codec } = this.parts;
    const text = argumentsText(codec, name, keyedArguments(name, settings, self, args));
    return inspect(this.#engine, scopePrefix(settings.scope) + this.#prefix + text, name + text, settings);
  }

  /** The checks here cost a hit nothing, since a call that fails them leaves no entry to hit. */
  #miss(id: string, call: KeyedCall, mode: Mode): Promise<unknown> {
    const engine = this.#engine;
    const { name, fn, settings, codec, access, batcher } = this.parts;
    const { self, args, encoded, text, scope } = call;
    const given = typeof settings.tags === 'function' ? settings.tags.apply(self, args) : settings.tags;
    const problem = this.#lostMeaning(call, given);
    if (problem) return this.#runUncached(self, args, problem);
    if (scope !== '') access.admit(self, scope);

    // The loader may run much later, and the caller is free to change the arguments meanwhile.
    const restore = settings.key
      ? snapshot(engine.codec, args)
      : () => (encoded ? (codec.decode(encoded) as unknown[]) : args);
    const key = name + text;
    const tags = [...tagIds(() => given, scope), ...this.#ownTags(call)];
    const loader = batcher?.add(key, scope, restore) ?? ((): unknown => fn.apply(self, restore()));
    const sharedId = scope === '' ? undefined : this.#prefix + text;
    return this.#recovering(engine[mode]({ id, sharedId, key, loader, settings, tags }), self, args);
  }

  #lostMeaning({ self, args, keyed, encoded, text, scope }: KeyedCall, givenTags: unknown): string | undefined {
    const { key, tags } = this.parts.settings;
    const inKey = key && lostMeaningOf(keyed[0], key, self, args);
    if (inKey) return `the result of its \`key\` function ${inKey}`;
    if (hasLostMeaning(encoded?.json ?? text)) return `an argument ${OBJECT_AS_TEXT}`;
    if (hasLostMeaning(scope)) return `its scope ${OBJECT_AS_TEXT}`;
    if (typeof tags !== 'function') return tags.some(hasLostMeaning) ? `a tag ${OBJECT_AS_TEXT}` : undefined;
    const inTags = lostMeaningOf(givenTags, tags, self, args);
    return inTags ? `the result of its \`tags\` function ${inTags}` : undefined;
  }

  /** The tags by which an invalidation finds this entry when it cannot work out its id. */
  #ownTags({ keyed, encoded, text, scope }: KeyedCall): string[] {
    const { name, codec, tagsByName } = this.parts;
    const tags = tagsByName || (encoded?.tagged && codec !== this.#engine.codec) ? [this.#prefix] : [];
    if (isOneScalar(keyed)) return tags;
    const essential = essentialArguments(this.parts, keyed);
    if (usualSpellings(codec, name, essential).includes(text)) return tags;
    const tag = this.#prefix + spellingTag(essential);
    return [...tags, ...new Set([scope + tag, tag])];
  }

  #runUncached(self: unknown, args: unknown[], reason: string): Promise<unknown> {
    const message = `A call of ${describe(this.parts.name)} is not cached: ${reason}`;
    this.#engine.log.once(message, message);
    return this.#runAlone(self, args);
  }

  #runAlone(self: unknown, args: unknown[]): Promise<unknown> {
    const { name, fn, settings } = this.parts;
    return this.#recovering(
      runAlone(this.#engine, name, () => fn.apply(self, args), settings),
      self,
      args,
    );
  }

  #recovering(result: Promise<unknown>, self: unknown, args: unknown[]): Promise<unknown> {
    const { recover } = this.parts;
    return recover ? result.catch((error) => recover(error, self, args)) : result;
  }
}
