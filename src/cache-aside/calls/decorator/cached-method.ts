import { classOf } from '../../../base/decorator.js';
import { describe, UsageError } from '../../../base/errors.js';
import { AT_ONCE } from '../../writes.js';
import type { CachedCalls } from '../wrap-api.js';
import { cachedMethods } from './single-flight.js';

type CallsOf<Method> = Method extends (...args: infer Args) => infer Result
  ? CachedCalls<Args, Awaited<Result>>
  : never;

/**
 * The `refresh`, `inspect` and `invalidate` of an instance's `@SingleFlight` method, as a wrapped function has them.
 * They run no other decorator of the method that stands above `@SingleFlight`.
 */
export function cachedMethod<Self extends object, Name extends keyof Self & string>(
  self: Self,
  name: Name,
): CallsOf<Self[Name]> {
  // An override comes after the base method that it may call.
  const stack = cachedMethods(self, name);
  const outermost = stack.at(-1);
  if (outermost === undefined) {
    const message = `${describe(name)} is not a @SingleFlight method of ${classOf(self).name}. Pass the instance and the method's name`;
    throw new UsageError('INVALID_ARGUMENT', message);
  }
  const calls: CachedCalls<unknown[], unknown> = {
    refresh: (...args) => outermost.refresh(self, args),
    inspect: async (...args) => outermost.inspect(self, args),
    async invalidate(...args) {
      await Promise.all(stack.map((cached) => cached.invalidator(self, args)(AT_ONCE)));
    },
  };
  return calls as CallsOf<Self[Name]>;
}
