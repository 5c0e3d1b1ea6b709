const IDENTITY = Symbol.for('herdgate.instance');
/** Scopes past this many all belong to the first user. */
const MAX_SCOPES = 1000;

/**
 * Says who may use entries whose keys do not show who made them. The users are the closures, or the instances, behind
 * one name. In each scope, the first user to come owns the entries.
 */
export class Owners {
  #first: object | undefined;
  #isContested = false;
  readonly #byScope = new Map<string, unknown>();

  /** Whether no other user has come. That is all that a hit needs to know. */
  isAlone(user: object): boolean {
    return user === this.#first && !this.#isContested;
  }

  /** Whether `user` owns the scope, which it takes if nobody has. */
  admit(user: object, scope: string): boolean {
    this.#first ??= user;
    const [identity, first] = [identityOf(user), identityOf(this.#first)];
    if (scope === '') return identity === first;
    if (identity !== first) this.#isContested = true;
    if (!this.#byScope.has(scope) && this.#byScope.size < MAX_SCOPES) this.#byScope.set(scope, identity);
    return identity === (this.#byScope.get(scope) ?? first);
  }
}

/** The same for an instance and its proxies, and different for an object that inherits from it. */
function identityOf(user: object): unknown {
  if (!Object.hasOwn(user, IDENTITY)) Reflect.defineProperty(user, IDENTITY, { value: Symbol() });
  return Object.getOwnPropertyDescriptor(user, IDENTITY)?.value ?? user;
}
