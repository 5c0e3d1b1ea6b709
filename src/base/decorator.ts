import { describe, UsageError } from './errors.js';
import { invalidOption } from './options.js';

// biome-ignore lint/suspicious/noExplicitAny: a decorator's options are typed before its method is known
type Any = any;

/** The arguments of a method that the compiler cannot see, as where options are declared apart from it. */
export type AnyArguments = Any[];

/** A function of the decorated method's arguments. Unless it is an arrow function, its `this` is the instance. */
export type OfArguments<T, Args extends unknown[] = AnyArguments> = (this: Any, ...args: Args) => T;

/** A value, or a function that gets it from the instance at each call. */
export type OfInstance<T> = T | ((instance: Any) => T);

/**
 * Decorates a method that takes `Args` and returns `Result`, as a standard decorator or under `experimentalDecorators`.
 * The compiler infers `Args` from the method, for the callbacks among the options.
 */
export interface Decorator<Args extends unknown[] = AnyArguments, Result = PromiseLike<unknown>> {
  (method: OfArguments<Result, Args>, context: ClassMethodDecoratorContext): void;
  (target: object, property: string | symbol, descriptor: { value?: OfArguments<Result, Args> }): void;
}

export type AnyMethod = (this: unknown, ...args: unknown[]) => unknown;

/** The method that a decorator was put on. */
export interface Method {
  /** Such as `@Locked`. */
  readonly decorator: string;
  readonly property: string | symbol;
  readonly original: AnyMethod;
}

/** What a decorator does to one method. */
export interface Advice {
  /** Runs in place of the method. */
  call(self: unknown, args: unknown[]): unknown;
  /**
   * Told each prototype that has the method, or the class of a static one, as soon as it is known: a legacy decorator
   * knows it at once, a standard one with the first instance.
   */
  attach?(holder: object): void;
}

/** The part of `reflect-metadata` that is used here, if the app has loaded it. */
interface Metadata {
  getOwnMetadataKeys?(target: object): unknown[];
  getOwnMetadata(key: unknown, target: object): unknown;
  defineMetadata(key: unknown, value: unknown, target: object): void;
}

/** Builds a decorator that works under both protocols. */
export function methodDecorator<Args extends unknown[], Result>(
  decorator: string,
  options: unknown,
  advise: (method: Method) => Advice,
): Decorator<Args, Result> {
  // Without parentheses it gets a method, a class or a prototype, and would leave the method undecorated.
  if (typeof options === 'function' || Object.hasOwn(options ?? {}, 'constructor')) {
    throw new UsageError(
      'INVALID_OPTION',
      `${decorator} needs parentheses and an object of options: ${decorator}({ … })`,
    );
  }

  function adviceFor(property: string | symbol, original: unknown): Advice {
    if (typeof original === 'function') return advise({ decorator, property, original: original as AnyMethod });
    throw new UsageError('INVALID_ARGUMENT', `${decorator} goes on a method, not on a class, field or accessor`);
  }

  function standard(original: AnyMethod, context: DecoratorContext): AnyMethod {
    const { name, static: isStatic, addInitializer } = context as ClassMethodDecoratorContext<object>;
    const advice = adviceFor(name, context.kind === 'method' && original);
    const seen = new WeakSet<object>();
    addInitializer(function () {
      const holder = isStatic ? this : Object.getPrototypeOf(this);
      if (!seen.has(holder)) advice.attach?.(holder);
      seen.add(holder);
    });
    return advised(original, advice);
  }

  function legacy(target: object, property: string | symbol, descriptor?: PropertyDescriptor): PropertyDescriptor {
    const advice = adviceFor(property, descriptor?.value);
    advice.attach?.(target);
    // Changed in place, because helpers that combine decorators drop what each one returns.
    return Object.assign(descriptor as PropertyDescriptor, { value: advised(descriptor?.value, advice) });
  }

  return ((target: Any, second: string | DecoratorContext, descriptor?: PropertyDescriptor) =>
    typeof second === 'object' ? standard(target, second) : legacy(target, second, descriptor)) as Decorator<
    Args,
    Result
  >;
}

/** A function with the original's name, length, properties and metadata, which runs the advice. */
function advised(original: AnyMethod, advice: Advice): AnyMethod {
  const { method } = {
    method(this: unknown, ...args: unknown[]): unknown {
      return advice.call(this, args);
    },
  };
  const { name, length } = original;
  Object.defineProperties(Object.assign(method, original), { name: { value: name }, length: { value: length } });
  const metadata = Reflect as unknown as Metadata;
  for (const key of metadata.getOwnMetadataKeys?.(original) ?? []) {
    metadata.defineMetadata(key, metadata.getOwnMetadata(key, original), method);
  }
  return method;
}

/** The class of an instance or a prototype. For a static method, `self` is the class itself. */
export function classOf(self: object): { name: string } {
  return typeof self === 'function' ? self : self.constructor;
}

/** Such as `Products.find`. */
export function nameOf(self: object, method: Method): string {
  return `${classOf(self).name}.${String(method.property)}`;
}

/** The error for a decorator that cannot do its job where it stands. */
export function misuse(self: object, method: Method, problem: string): UsageError {
  return new UsageError('INVALID_OPTION', `${method.decorator} on ${nameOf(self, method)}: ${problem}`);
}

/** The `this` of a call. A method that was passed on as a callback has none. */
export function instanceOf(self: unknown, { decorator, property }: Method): object {
  if (typeof self === 'function' || (typeof self === 'object' && self !== null)) return self;
  const fix = `Pass (...args) => instance.${String(property)}(...args), or bind it`;
  throw new UsageError(
    'INVALID_ARGUMENT',
    `The ${decorator} method was called on ${describe(self)}, not on its instance. ${fix}`,
  );
}

/** Checks an option that is a value or a function of the instance, and returns it as a function. */
export function ofInstance<T>(given: unknown, name: string, check: (value: unknown) => T): (self: object) => T {
  if (typeof given === 'function') return (self) => check(given.call(self, self));
  if (given === undefined) {
    const expected =
      "given, or a function of the instance (in a Nest app, import the decorator from 'herdgate/nestjs')";
    throw invalidOption(name, expected, given);
  }
  const value = check(given);
  return () => value;
}

/** Records `item` on a prototype or class, under a registered symbol, so that both builds of the package see it. */
export function mark(holder: object, list: symbol, item: object): void {
  if (!Object.hasOwn(holder, list)) Object.defineProperty(holder, list, { value: [] });
  Reflect.get(holder, list).push(item);
}

/** What `mark` recorded for an instance: that of its base classes first. */
export function marksOf<T>(self: object | null, list: symbol): T[] {
  if (self === null) return [];
  const own: T[] = Object.hasOwn(self, list) ? Reflect.get(self, list) : [];
  return [...new Set([...marksOf<T>(Object.getPrototypeOf(self), list), ...own])];
}
