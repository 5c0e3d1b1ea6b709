// How reads are seen. Only the request whose handler runs is touched, so a hit pays nothing.
import { ADDRESS_FIELDS, IDENTITY_FIELDS, LOCALS } from './fields.js';
import type { Reads } from './reads.js';

const REQUEST_KEYS = [...IDENTITY_FIELDS, ...ADDRESS_FIELDS]
  .filter((name) => !name.startsWith(LOCALS))
  .map((name) => name.slice(1));

/** Makes each read of `owner[key]` go through `view`, until the watch stops. The property can still be assigned. */
export function intercept<T>(
  reads: Reads,
  owner: object,
  key: string,
  view: (value: T) => unknown,
  onSet?: (value: T) => void,
): void {
  const own = Object.getOwnPropertyDescriptor(owner, key);
  if (own?.configurable === false) return;
  let value: T = own?.get ? own.value : reads.pause(() => Reflect.get(owner, key));
  let isAssigned = false;
  const set = (assigned: T): void => {
    // An accessor of the owner's own, such as cookie-session's, has to hear of it now.
    if (own?.get) own.set?.call(owner, assigned);
    else [value, isAssigned] = [assigned, true];
    onSet?.(assigned);
  };
  const get = (): unknown => view(own?.get ? own.get.call(owner) : value);
  Object.defineProperty(owner, key, { get, set, enumerable: own?.enumerable ?? false, configurable: true });
  reads.onStop(() => {
    if (Object.getOwnPropertyDescriptor(owner, key)?.get !== get) return;
    if (own) Object.defineProperty(owner, key, own);
    else Reflect.deleteProperty(owner, key);
    if (isAssigned) Reflect.set(owner, key, value);
  });
}

/** Calls `listener` after each assignment to `owner[key]`, until the watch stops. */
export function onAssign<T>(reads: Reads, owner: object, key: string, listener: (value: T) => void): void {
  intercept(reads, owner, key, (value) => value, listener);
}

/** Watches the headers in `owner[key]`, a plain object. */
export function watchHeaders(reads: Reads, owner: object, key = 'headers'): void {
  let current: { of: object; view: object } | undefined;
  const viewOf = (headers: object): object => {
    let isExempt = false;
    const onRead = (name: string): void => {
      if (!isExempt && !(name in Object.prototype)) reads.noteHeader(name);
    };
    return observed(headers, onRead, () => {
      // Whoever listed the headers keeps this view, and the next reader gets a new one.
      isExempt = reads.noteListing();
      if (isExempt) current = undefined;
    });
  };
  intercept(reads, owner, key, (headers: object) => {
    if (current?.of !== headers) current = { of: headers, view: viewOf(headers) };
    return current.view;
  });
}

/** Watches the fields of a request that say who sent it. */
export function watchFields(reads: Reads, request: object): void {
  for (const key of REQUEST_KEYS.filter((each) => Object.hasOwn(request, each))) {
    intercept(reads, request, key, (value) => {
      reads.noteField(`@${key}`);
      return value;
    });
  }
  watchMissingFields(reads, request);
}

/** An accessor for a missing field would make `'user' in request` true, so the look-up is caught in the prototype. */
export function watchMissingFields(reads: Reads, request: object): void {
  const prototype = Object.getPrototypeOf(request);
  const trap = observed(Object.create(prototype), (key) => reads.noteField(`@${key}`));
  Object.setPrototypeOf(request, trap);
  reads.onStop(() => {
    if (Object.getPrototypeOf(request) === trap) Object.setPrototypeOf(request, prototype);
  });
}

/** A view of a bag of per-request values. Listing it, as a template engine does, reads them all. */
export function observedLocals<T extends object>(reads: Reads, locals: T): T {
  const onList = (): void => {
    for (const name of IDENTITY_FIELDS) if (name.startsWith(LOCALS)) reads.noteField(name);
  };
  return observed(locals, (key) => reads.noteField(LOCALS + key), onList);
}

function observed<T extends object>(target: T, onRead: (key: string) => void, onList?: () => void): T {
  const noted = (key: string | symbol): string | symbol => {
    if (typeof key === 'string') onRead(key);
    return key;
  };
  return new Proxy(target, {
    get: (_, key, receiver) => Reflect.get(target, noted(key), receiver),
    has: (_, key) => Reflect.has(target, noted(key)),
    getOwnPropertyDescriptor: (_, key) => Reflect.getOwnPropertyDescriptor(target, noted(key)),
    ownKeys() {
      onList?.();
      return Reflect.ownKeys(target);
    },
  });
}
