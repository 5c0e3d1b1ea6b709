// needs: redis
import { inspect, isDeepStrictEqual } from 'node:util';
import { ModernFakeTimers } from '@jest/fake-timers';
import { transform } from 'esbuild';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { useCaches } from '../support/caches.js';
import { importRelease } from '../support/release.js';

const suite = useCaches();

async function openRelease(options = {}) {
  const { createCache } = await importRelease();
  const cache = createCache({
    redis: suite.server.url,
    namespace: suite.namespace,
    storeTimeoutMs: 10_000,
    ...options,
  });
  onTestFinished(() => cache.close());
  await cache.ready();
  return cache;
}

/** What the loader's caller gets, then later callers, then those of a second cache. */
async function copiesOf(value, options = {}) {
  const [cache, other] = [await suite.open(options), await suite.open(options)];
  const copies = [];
  for (let read = 0; read < 4; read++) copies.push(await cache.getOrRebuild('key', () => value));
  return [...copies, await other.get('key')];
}

const hide = (object, fields) =>
  Object.defineProperties(
    object,
    Object.fromEntries(Object.entries(fields).map(([name, value]) => [name, { value, writable: true }])),
  );

class Account {
  check(password) {
    return this.hash === password;
  }
}

const NEW_KINDS = {
  URL: new URL('https://user@example.com/a b?q=字#top'),
  URLSearchParams: new URLSearchParams('a=1&a=2&b=%26'),
  RegExp: Object.assign(/a\/[\n"]/giu, { lastIndex: 2 }),
  ArrayBuffer: Uint8Array.of(1, 2, 3).buffer,
  DataView: new DataView(Uint8Array.of(1, 2, 3).buffer, 1),
  Int8Array: Int8Array.of(-1),
  Uint8ClampedArray: Uint8ClampedArray.of(255),
  Int16Array: Int16Array.of(1, -2, 3).subarray(1),
  Uint16Array: new Uint16Array(0),
  Int32Array: Int32Array.of(-5),
  Uint32Array: Uint32Array.of(2 ** 32 - 1),
  Float32Array: Float32Array.of(0.1, Number.NaN),
  Float64Array: Float64Array.of(-0, 1e300),
  BigInt64Array: BigInt64Array.of(-1n),
  BigUint64Array: BigUint64Array.of(2n ** 64n - 1n),
  'a plain object with a hidden field': hide({ id: 1 }, { total: new Date(5) }),
  'an object with a $ key and a hidden field': hide({ $: 1 }, { total: 2 }),
  'an object without a prototype, with a hidden field': hide(Object.create(null), { total: 2 }),
  'a listed class with a hidden field': hide(new Account(), { hash: 'secret' }),
};

test.each(Object.entries(NEW_KINDS))('%s comes back the same, and is a miss for the release', async (_, value) => {
  const seen = (found) => [
    inspect(found, { showHidden: !ArrayBuffer.isView(found) }),
    JSON.stringify(found, (_, part) => (typeof part === 'bigint' ? `${part}` : part)),
  ];
  const copies = await copiesOf({ value }, { types: [Account] });
  for (const copy of copies) {
    expect(isDeepStrictEqual(copy.value, value)).toBe(true);
    if (!(value instanceof DataView)) expect(seen(copy.value)).toEqual(seen(value));
  }
  expect(new Set([value, ...copies.map((copy) => copy.value)]).size).toBe(copies.length + 1);
  expect(await (await openRelease({ types: [Account] })).getOrRebuild('key', () => 'a miss')).toBe('a miss');
});

test("the release and this version read each other's values", async () => {
  class Tx {
    id = 1;
  }
  const types = [Account, Tx, { name: 'Link', type: URL, encode: String, decode: (href) => new URL(href) }];
  const value = {
    scalars: [undefined, -0, Number.NaN, 1n, '\ud800', null],
    objects: [new Date(5), new Map([[{ $: 1 }, new Set([1])]]), Buffer.of(1), Uint8Array.of(2), Object.create(null)],
    listed: [Object.assign(new Account(), { id: 1 }), new URL('https://example.com')],
  };
  const [release, cache] = [await openRelease({ types }), await suite.open({ types })];
  await release.set('old', [value, new Tx()]);
  await cache.set('new', value);
  for (let read = 0; read < 4; read++) expect(await cache.get('old')).toStrictEqual([value, new Tx()]);
  expect(await release.get('new')).toStrictEqual(value);
});

test('a row that carries an inspect hook comes back without it', async () => {
  const row = { id: 1, [inspect.custom]: () => 'a row' };
  for (const copy of await copiesOf([row])) expect(copy).toStrictEqual([{ id: 1 }]);
});

describe('a Date made under fake timers is a Date', () => {
  const jest = new ModernFakeTimers({ global: globalThis, config: { fakeTimers: {} } });
  test.each([
    ['Vitest', () => vi.useFakeTimers({ toFake: ['Date'] }), vi.useRealTimers],
    ["Vitest's setSystemTime alone", () => vi.setSystemTime(Date.now()), vi.useRealTimers],
    ['Jest', () => jest.useFakeTimers(), () => jest.useRealTimers()],
  ])('%s', async (_, install, remove) => {
    const RealDate = Date;
    install();
    const [isFake, date] = [Date !== RealDate, new Date(5)];
    remove();
    expect(isFake).toBe(true);
    for (const copy of await copiesOf(date)) expect(copy).toStrictEqual(new Date(5));
  });
});

describe('classes that a minifier has renamed', () => {
  /** One build of an app: the order of its classes decides their short names. */
  async function build(...sources: string[]) {
    const { code } = await transform(`(() => { ${sources.join('\n')}; globalThis.built = { Customer, Order } })()`, {
      minify: true,
    });
    return new Function('globalThis', `${code}; return globalThis.built`)({});
  }
  const customer = 'class Customer { greet(visitor) { return [visitor, this.name] } }';
  const order = 'class Order { total() { return this.lines.length } }';

  test('are not taken for each other in the next build', async () => {
    const [first, second] = [await build(customer, order), await build(order, customer)];
    expect(second.Order.name).toBe(first.Customer.name);
    await (await suite.open({ types: Object.values(first) })).set('key', new first.Customer());
    expect(await (await suite.open({ types: Object.values(second) })).get('key')).toBeInstanceOf(second.Customer);
  });

  test('can be listed without a name, or with the same one', async () => {
    const types = [class {}, class {}, class t {}, class t {}];
    for (const copy of await copiesOf(
      types.map((Type) => new Type()),
      { types },
    )) {
      expect(copy.map((instance) => types.indexOf(instance.constructor))).toEqual([0, 1, 2, 3]);
    }
  });
});

test('a class whose JSON changes with every call is not refused for that', async () => {
  let calls = 0;
  class Reading {
    toJSON() {
      return ++calls;
    }
  }
  for (const copy of await copiesOf(new Reading(), { types: [Reading] })) expect(copy).toBeInstanceOf(Reading);
});
