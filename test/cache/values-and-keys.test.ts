// needs: redis
import { isDeepStrictEqual } from 'node:util';
import { runInNewContext } from 'node:vm';
import fc from 'fast-check';
import { createCache, UnsupportedValueError } from 'herdgate';
import { describe, expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { startCluster } from '../support/redis.js';

const suite = useCaches();
const seeded = { seed: 20270104, numRuns: 200 };

class User {
  constructor(public data: unknown) {}
}
class Secret {
  #text: string;
  constructor(text: string) {
    this.#text = text;
  }
  reveal() {
    return this.#text;
  }
}
const types = [
  User,
  { name: 'Secret', type: Secret, encode: (secret) => secret.reveal(), decode: (text) => new Secret(text) },
];

const units = [
  '~',
  '{',
  '}',
  '%',
  '%007b',
  ':',
  '|',
  '\n',
  '\0',
  '\ud800',
  '\udc00',
  '\ufffd',
  '😀',
  'a',
  'A',
  "'",
  '"',
  '(',
  ')',
  '1',
];
const text = fc.oneof(fc.string({ unit: fc.constantFrom(...units), maxLength: 4 }), fc.string({ unit: 'binary' }));
const field = fc.oneof(text, fc.constantFrom('$', 'v', '__proto__', 'constructor', 'toJSON', 'then', '0'));
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(text, fc.double(), fc.integer(), fc.bigInt(), fc.boolean(), fc.constantFrom(null, undefined, -0)),
    fc.date({ noInvalidDate: true }),
    fc.uint8Array(),
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
    fc.array(tie('value')),
    fc.array(tie('value')).map((items) => new Set(items)),
    fc.array(fc.tuple(tie('value'), tie('value')), { maxLength: 3 }).map((pairs) => new Map(pairs)),
    fc.array(fc.tuple(field, tie('value')), { maxLength: 4 }).map(Object.fromEntries),
    fc
      .array(fc.tuple(field, tie('value')), { maxLength: 2 })
      .map((pairs) => Object.setPrototypeOf(Object.fromEntries(pairs), null)),
    tie('value').map((data) => new User(data)),
  ),
}));

function objectsIn(node, found = new Set()) {
  if (typeof node !== 'object' || node === null) return found;
  found.add(node);
  const members = node instanceof Map ? [...node].flat() : node instanceof Set ? node : Object.values(node);
  for (const member of members) objectsIn(member, found);
  return found;
}

describe('values', () => {
  test('are the same from the loader, from memory and from Redis, and no two callers share a part', async () => {
    const [a, b, alone] = [
      await suite.open({ types }),
      await suite.open({ types }),
      await suite.open({ types, redis: undefined }),
    ];
    let run = 0;
    await fc.assert(
      fc.asyncProperty(value, async (original) => {
        const key = `k${run++}`;
        const copies = [];
        for (const cache of [a, a, a, b, b, b, alone, alone]) {
          copies.push(await cache.getOrRebuild(key, () => (cache === b ? 'not in Redis' : original)));
        }
        for (const copy of copies) expect(isDeepStrictEqual(copy, original)).toBe(true);
        const parts = [original, ...copies].flatMap((copy) => [...objectsIn(copy)]);
        expect(new Set(parts).size).toBe(parts.length);
      }),
      seeded,
    );
  });

  test('shareValues gives every caller the same frozen value, and leaves the original alone', async () => {
    const cache = await suite.open({ shareValues: true, types });
    const original = { rows: [{ id: 1 }], byId: new Map([[1, { id: 1 }]]), secret: new Secret('s') };
    const [first, second] = await Promise.all([1, 2].map(() => cache.getOrRebuild('k', () => original)));
    expect(
      [second, await cache.getOrRebuild('k', () => 0), await cache.get('k')].every((other) => other === first),
    ).toBe(true);
    expect([first, first.rows, first.rows[0], first.byId.get(1), original].map(Object.isFrozen)).toEqual([
      true,
      true,
      true,
      true,
      false,
    ]);
    expect(first.secret.reveal()).toBe('s');
  });

  test('from another vm context, as under Jest, and invalid dates are values too', async () => {
    const cache = await suite.open();
    await cache.set('k', runInNewContext('({ list: [new Date(5), new Date(NaN), new Map([[1, new Set([2])]])] })'));
    expect(await cache.get('k')).toStrictEqual({
      list: [new Date(5), new Date(Number.NaN), new Map([[1, new Set([2])]])],
    });
  });

  const cycle = { children: [] };
  cycle.children.push({ parent: cycle });
  let doubling = {};
  for (let i = 0; i < 60; i++) doubling = { left: doubling, right: doubling };

  test.each([
    [
      { rows: [{ price: new (class Decimal {})() }] },
      /value\.rows\[0\]\.price is an instance of Decimal\. List Decimal/,
    ],
    [{ 'a b': () => 1 }, /value\["a b"\] is a function/],
    [[Symbol('s')], /value\[0\] is a symbol/],
    [{ [Symbol('meta')]: 1 }, /key Symbol\(meta\)/],
    [{ user: Promise.resolve() }, /value\.user is a Promise\. Await it/],
    [new (class Admin extends User {})(1), /instance of Admin/],
    [Object.create({ inherited: 1 }), /prototype of its own/],
    [Object.assign([1], { count: 1 }), /properties of its own/],
    [new Array(3), /holes/],
    [cycle, /value\.children\[0\]\.parent refers back/],
    [{ doubling }, /Cache smaller parts/],
    ['x'.repeat(17 * 1024 * 1024), /the limit is 16777216/],
  ])('that would not come back are refused, with the path and the fix: %#', async (bad, message) => {
    for (const cache of [await suite.open({ types }), await suite.open({ types, redis: undefined })]) {
      await cache.set('k', 'kept');
      const error = await cache.set('k', bad).catch((error) => error);
      expect(error).toBeInstanceOf(UnsupportedValueError);
      expect(error.message).toMatch(message);
      expect(await cache.get('k')).toBe('kept');
    }
  });

  test('a field that shadows an accessor comes back without running it', async () => {
    class Account {
      set password(_) {
        throw new Error('The setter ran');
      }
    }
    const cache = await suite.open({ types: [Account] });
    await cache.set('k', Object.defineProperty(new Account(), 'password', { value: 'hash', enumerable: true }));
    const account = await cache.get('k');
    expect([account instanceof Account, account.password]).toEqual([true, 'hash']);
  });

  test('of a class that this process does not list are a miss', async () => {
    await (await suite.open({ types })).set('k', new User(1));
    const cache = await suite.open();
    const errors = [];
    cache.on('decodeError', ({ error }) => errors.push(error.message));
    expect(await cache.get('k')).toBeUndefined();
    expect(errors).toEqual([expect.stringMatching(/holds a User/)]);
  });

  test('types that would lose state, or clash, are refused', () => {
    expect(() => createCache({ types: [Secret] })).toThrow(/Secret has state outside its public fields/);
    expect(() => createCache({ types: [class List extends Map {}] })).toThrow(/List has state outside/);
    expect(() => createCache({ types: [User, class User {}] })).toThrow(/"User" twice/);
    expect(() => createCache({ types: [{ name: 'User', type: User, encode: String }] })).toThrow(/encode, decode/);
  });
});

describe('keys', () => {
  const address = fc.record(
    { key: text, scope: fc.option(text.filter(Boolean)), isCall: fc.boolean() },
    { noNullPrototype: true },
  );

  async function staysApart(open) {
    const namespaces = ['n', 'n:a', 'n%003aa'];
    const caches = await Promise.all(namespaces.map((namespace) => open({ namespace, memory: false })));
    await fc.assert(
      fc.asyncProperty(
        fc.uniqueArray(fc.tuple(fc.nat(2), address), { selector: JSON.stringify, minLength: 30 }),
        async (places) => {
          const read = (loader) =>
            places.map(([at, { key, scope, isCall }], index) => {
              const options = { scope: scope === null ? 'shared' : () => scope, tags: key };
              const load = () => loader(index);
              return isCall
                ? caches[at].wrap('a', load, { ...options, sameData: true })(key)
                : caches[at].getOrRebuild(key, load, options);
            });
          await Promise.all(caches.map((cache) => cache.clear()));
          expect(await Promise.all(read((index) => index))).toEqual([...places.keys()]);
          expect(await Promise.all(read(() => 'missed'))).toEqual([...places.keys()]);
        },
      ),
      { ...seeded, numRuns: 25 },
    );
    expect(caches.map((cache) => cache.stats().storeErrors)).toEqual([0, 0, 0]);
    await Promise.all(caches.map((cache) => cache.close()));
  }

  test('any strings stay apart across namespaces, scopes and wrappers', () => staysApart(suite.open));

  test('also on Cluster, under a keyPrefix', async () => {
    const cluster = await startCluster();
    const redis = cluster.client({ keyPrefix: 'app:' });
    await staysApart((options) => suite.open({ ...options, redis })).finally(cluster.stop);
  });

  test('two argument lists share a key only if they are equal', async () => {
    const cache = await suite.open({ types, redis: undefined });
    const small = fc.oneof(
      fc.constantFrom(1, 23, 12, 3, '1', '1,23', 1n, 0, -0, null, true, [1], [], "('1')", 'x'.repeat(600)),
      value,
    );
    const args = fc.array(small, { maxLength: 2 }).filter((list) => list.length === 0 || list.at(-1) !== undefined);
    const echo = cache.wrap('echo', (...given) => given);
    await fc.assert(
      fc.asyncProperty(
        args,
        async (given) => expect(isDeepStrictEqual(await echo(...given), given)).toBe(true) && true,
      ),
      { ...seeded, numRuns: 1500 },
    );
    expect(Object.keys((await Promise.all([echo({ a: 1, b: 1 }), echo({ b: 1, a: 1 })]))[1][0])).toEqual(['b', 'a']);
  });
});
