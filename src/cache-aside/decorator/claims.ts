// The rules that keep two instances, or two classes, from reading each other's results.
import { classOf, type Method, misuse } from '../../base/decorator.js';
import { describe } from '../../base/errors.js';
import type { Internals } from '../cache.js';

/** Who uses one name on one cache. */
interface Claim {
  method: Method;
  source: string;
  hasKey: boolean;
  /** The one instance that may call a method without `key`. */
  instance: symbol | object | undefined;
}

const CLAIMS = Symbol.for('herdgate.claims');
const IDENTITY = Symbol.for('herdgate.instance');

/** Kept on the cache, where both builds of the package find them. */
function claimsOf(internals: Internals & { [CLAIMS]?: Map<string, Claim> }): Map<string, Claim> {
  internals[CLAIMS] ??= new Map();
  return internals[CLAIMS];
}

/** Takes `name` for a method. One piece of code may define many classes, if each keys its calls apart. */
export function claimName(internals: Internals, name: string, self: object, method: Method, hasKey: boolean): void {
  const claims = claimsOf(internals);
  const source = [classOf(self), method.original].map((code) => Function.prototype.toString.call(code)).join();
  const earlier = claims.get(name);
  if (earlier === undefined) claims.set(name, { method, source, hasKey, instance: undefined });
  else if (earlier.method !== method && !(hasKey && earlier.hasKey && earlier.source === source)) {
    const fix =
      earlier.source === source
        ? 'Give both a `key` that tells the classes apart, or each its own `name`'
        : 'Their code differs, so a `key` is not enough: give each its own `name`';
    throw misuse(
      self,
      method,
      `another method on this cache is named ${describe(name)} too, and they would get each other's results. ${fix}`,
    );
  }
}

/** Without `key`, the first instance to use a claimed name is the only one that may. */
export function claimInstance(internals: Internals, name: string, self: object, method: Method): void {
  const claim = claimsOf(internals).get(name) as Claim;
  if (claim.hasKey) return;
  const instance = identityOf(self);
  claim.instance ??= instance;
  if (claim.instance === instance) return;
  const fix = 'Give a `key` that tells them apart, as in `key(id) { return [this.tenant, id]; }`';
  throw misuse(self, method, `a second instance uses this cache, and would get the first one's results. ${fix}`);
}

/** The same for an instance and its proxies, and different for an object that inherits from it. */
function identityOf(self: object): symbol | object {
  if (!Object.hasOwn(self, IDENTITY)) Reflect.defineProperty(self, IDENTITY, { value: Symbol() });
  return Object.getOwnPropertyDescriptor(self, IDENTITY)?.value ?? self;
}
