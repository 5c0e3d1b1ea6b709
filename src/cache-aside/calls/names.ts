// Entries are keyed by name. These rules keep two functions, or two instances, from reading each other's under one.

import { describe, UsageError } from '../../base/errors.js';
import type { Engine } from '../engine.js';
import { callPrefix } from '../keys.js';
import { AT_ONCE } from '../writes.js';
import type { WrapSettings } from './options.js';
import { Owners } from './owners.js';
import { readsBeyondArguments, sourceOf } from './source.js';

const MAX_NAMES = 100_000;

export const INSTANCE_FIX =
  'Give a `key` that tells them apart, as in `key(id) { return [this.tenant, id]; }`, or `sameData: true` if they hold the same data';

/** Why a name cannot be shared. */
export type Conflict = 'other code' | 'second copy' | 'second instance';

/** A function or a method that asks for a name. */
export interface Definition {
  /** Differs between two closures of the same code. */
  identity: object;
  source: string;
  usesThis: boolean;
  refuse(conflict: Conflict, self?: object): UsageError;
}

/** The closures and the instances whose keys look alike. */
interface Rivals {
  copies: Owners;
  instances: Owners;
}

/** Whether the author has said what tells the copies and the instances apart. `key: (id) => id` alone says nothing. */
export function isKeyedApart(key: object | undefined, hasOwnScope: boolean): boolean {
  return key !== undefined && (hasOwnScope || readsBeyondArguments(key));
}

/** One version of the code behind a name. Only a hot reload makes a second. */
export class Version {
  readonly source: string;
  readonly hasKey: boolean;
  /** A hot reload has put other code behind the name. */
  isReplaced = false;
  /** The results of the version before this one are being removed. */
  emptying: Promise<void> | undefined;
  readonly #rivals = new Map<string, Rivals>();

  constructor({ source }: Definition, { key }: WrapSettings) {
    this.source = source;
    this.hasKey = key !== undefined;
  }

  /** Key functions with different text in them, as in `['eu', id]` and `['us', id]`, make different keys. */
  rivalsOf({ key }: WrapSettings): Rivals {
    const source = key ? sourceOf(key) : '';
    const text =
      source
        .match(/(['"`]).*?\1/g)
        ?.join()
        .replace(/`?\$\{.*?\}`?/g, '') ?? '';
    const rivals = this.#rivals.get(text) ?? { copies: new Owners(), instances: new Owners() };
    this.#rivals.set(text, rivals);
    return rivals;
  }
}

/** One definition's right to the entries of a name. */
export class Access {
  readonly version: Version;
  readonly #definition: Definition;
  /** Each is unset where the key tells the users apart. */
  readonly #copies: Owners | undefined;
  readonly #instances: Owners | undefined;
  readonly #sameData: boolean;

  constructor(version: Version, definition: Definition, settings: WrapSettings, hasOwnScope: boolean) {
    this.version = version;
    this.#definition = definition;
    this.#sameData = settings.sameData;
    if (isKeyedApart(settings.key, hasOwnScope)) return;
    const { copies, instances } = version.rivalsOf(settings);
    // A closure's own scope function sees what the closure does. None sees the instance.
    this.#copies = hasOwnScope ? undefined : copies;
    this.#instances = definition.usesThis ? instances : undefined;
  }

  /** Whether another closure had the name first, and nothing but the scope could tell the two apart. */
  isSecondCopy(): boolean {
    return !(this.#copies?.admit(this.#definition.identity, '') ?? true);
  }

  /** Whether a hit can be served with no further check. */
  isUndisputed(self: unknown): boolean {
    if (this.#sameData) return true;
    return (
      (this.#copies?.isAlone(this.#definition.identity) ?? true) && (this.#instances?.isAlone(self as object) ?? true)
    );
  }

  /** Whether this call may use the scope's entries. Without a scope, a second instance never can, and is refused. */
  admit(self: unknown, scope: string): boolean {
    const ownsCopy = this.#copies?.admit(this.#definition.identity, scope) ?? true;
    const ownsInstance = Object(self) !== self || (this.#instances?.admit(self as object, scope) ?? true);
    if (this.#sameData) return true;
    if (!ownsInstance && scope === '') throw this.#definition.refuse('second instance', self as object);
    return ownsCopy && ownsInstance;
  }
}

/** The names that are in use on one cache. */
export class Names {
  /** Whether wrapping a name again replaces what it had, as it must when a module is evaluated again. */
  readonly allowsReload = process.env.NODE_ENV === 'development';
  readonly #engine: Engine;
  readonly #versions = new Map<string, Version>();

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  /** Throws if the definition would get the results of an earlier one. */
  take(name: string, definition: Definition, settings: WrapSettings): Access {
    const hasOwnScope = settings.scope !== 'shared' && settings.scope !== this.#engine.config.defaults.scope;
    const version = this.#versions.get(name) ?? this.#add(name, new Version(definition, settings));
    const access = new Access(version, definition, settings, hasOwnScope);
    const isOtherCode = version.source !== definition.source && (this.allowsReload || !settings.sameData);
    // The arguments of a copy without `key` can equal what the `key` of another returns.
    const isKeyedOtherwise = version.hasKey !== (settings.key !== undefined);
    const isSecondCopy = !isOtherCode && (access.isSecondCopy() || isKeyedOtherwise) && !settings.sameData;
    if (this.allowsReload && (isOtherCode || isSecondCopy)) {
      this.#replace(name, version, new Version(definition, settings));
      return this.take(name, definition, settings);
    }
    if (isOtherCode) throw definition.refuse('other code');
    // The cache's scope may yet tell the copies apart, which each call has to find out.
    if (isSecondCopy && settings.scope === 'shared') throw definition.refuse('second copy');
    return access;
  }

  #add(name: string, version: Version): Version {
    if (this.#versions.size >= MAX_NAMES) {
      const message = `More than ${MAX_NAMES} names are wrapped. Put what varies in the arguments`;
      throw new UsageError('INVALID_ARGUMENT', message);
    }
    this.#versions.set(name, version);
    return version;
  }

  #replace(name: string, earlier: Version, version: Version): void {
    const engine = this.#engine;
    earlier.isReplaced = true;
    this.#versions.set(name, version);
    // The removal holds in this process even if Redis did not confirm it.
    const done = (): void => {
      version.emptying = undefined;
    };
    version.emptying = engine.invalidate('tag', [callPrefix(name)], AT_ONCE, name).then(done, done);
    const otherwise = 'If that was no hot reload, it is refused in production: give a `key`, or `sameData: true`';
    engine.log.once(
      'reload',
      `${describe(name)} was defined again, and replaces the earlier one and its results. ${otherwise}`,
    );
  }
}
