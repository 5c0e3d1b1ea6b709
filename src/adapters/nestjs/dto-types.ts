import { hasHiddenState, type Kind } from '../../cache-aside/values/kinds.js';

/**
 * The cache's `types`, and with them any class whose whole state is its fields. `ValidationPipe` turns queries and
 * bodies into such classes, and they need no listing: an argument is part of a key, and is never read back from Redis.
 */
export class DtoTypes extends Map<object, Kind> {
  readonly #refused = new WeakSet<object>();

  override get(prototype: object): Kind | undefined {
    const known = super.get(prototype);
    if (known || this.#refused.has(prototype)) return known;
    const type = prototype.constructor;
    const tag = `.${type?.name}`;
    const isDto = type?.prototype === prototype && type !== Object && type.name && !hasHiddenState(type);
    if (isDto && ![...this.values()].some((kind) => kind.tag === tag)) {
      this.set(prototype, dtoKind(tag, prototype));
    } else this.#refused.add(prototype);
    return super.get(prototype);
  }
}

/** Getters and fields that are not enumerable count too: they may be all that tells two users apart. */
function dtoKind(tag: string, prototype: object): Kind {
  const getters = gettersOf(prototype);
  return {
    tag,
    encode: (dto) => [
      Object.fromEntries(Reflect.ownKeys(dto).map((key) => [key, dto[key]])),
      ...getters.map((getter) => tryGetter(getter, dto)),
    ],
    decode: ([fields]) => Object.setPrototypeOf(fields, prototype),
  };
}

function gettersOf(prototype: object | null): (() => unknown)[] {
  if (prototype === null || prototype === Object.prototype) return [];
  const own = Object.values(Object.getOwnPropertyDescriptors(prototype)).flatMap(({ get }) => get ?? []);
  return [...own, ...gettersOf(Object.getPrototypeOf(prototype))];
}

function tryGetter(getter: () => unknown, dto: object): unknown {
  try {
    return getter.call(dto);
  } catch {
    // It needs an optional field that this request left out.
    return undefined;
  }
}
