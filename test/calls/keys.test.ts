// needs: redis
import { ObjectId } from 'bson';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { importRelease } from '../support/release.js';
import { recorder } from './support.js';

const suite = useCaches();

/** How often the function runs for two equal calls, and what is logged. */
async function runsOf(options, args) {
  const { logger, lines } = recorder();
  let runs = 0;
  const find = (await suite.open({ logger, redis: undefined })).wrap('orders', () => ++runs, options);
  await find(...args);
  return { runs: await find(...args), lines };
}

describe('a key that has lost its meaning', () => {
  const req = { user: { sub: 'secret' } };
  test.each([
    ['a misspelt field', { key: (req, page) => [req.user.id, page] }, [req, 1], /`\?\? null`/],
    ['the same beside an omitted argument', { key: (req, page) => [req.user.id, page] }, [req], /`\?\? null`/],
    ['the same in an object', { key: (req) => ({ a: [{ user: req.user.id }] }) }, [req], /`\?\? null`/],
    ['the same in a template', { key: (req) => `orders:${req.user.id}` }, [req], /undefined/],
    ['the same as a number', { key: (req) => Number(req.user.id) }, [req], /NaN/],
    ['an object in a template', { key: (where) => `orders:${where}` }, [req], /\[object Object\]/],
    ['the same in a long key', { key: (where) => `${'x'.repeat(600)}${where}` }, [req], /\[object Object\]/],
    ['the same in an argument', {}, [1, `orders:${req}`], /an argument holds/],
    ['a tag with a misspelt field', { tags: (req) => `user:${req.user.id}` }, [req], /`tags` function/],
    ['a tag with an object', { tags: (req) => ['all', `user:${req.user}`] }, [req], /`tags` function/],
  ])('%s is uncached, and said once', async (_, options, args, message) => {
    const { runs, lines } = await runsOf(options, args);
    expect([runs, lines]).toEqual([2, [expect.stringMatching(message)]]);
    expect(lines[0]).not.toContain('secret');
  });

  test.each([
    ['the advice followed', { key: (req) => [req.user.sub, req.page ?? null] }, [req]],
    ['an omitted argument', { key: (req, page) => [req.user.sub, page] }, [req]],
    ['an undefined one', { key: (a, b) => `${a}:${b}`, tags: (a) => `a:${a}` }, [undefined, 1]],
    ['the fields of an omitted one', { key: (id, more) => [id, more?.a, more?.b.c, JSON.stringify(more)] }, [1]],
    ['an argument passed on whole', { key: (query) => query }, [{ filter: undefined }]],
    ['a search for the word', { key: ({ text }) => `q:${text}` }, [{ text: 'undefined is not a function' }]],
    ['undefined in an argument', {}, [{ filter: undefined }, undefined, 1]],
  ])('%s is cached', async (_, options, args) => {
    expect(await runsOf(options, args)).toEqual({ runs: 1, lines: [] });
  });

  test('an invalidation with too little for the key removes all results', async () => {
    let runs = 0;
    const find = (await suite.open()).wrap('find', () => ++runs, { key: ({ id, locale }) => [id, locale] });
    await find({ id: 1, locale: 'nl' });
    await find.invalidate({ id: 1 });
    expect(await find({ id: 1, locale: 'nl' })).toBe(2);
  });
});

describe('an invalidation in another spelling', () => {
  const id = new ObjectId();
  const types = [{ name: 'ObjectId', type: ObjectId, encode: String, decode: (hex) => new ObjectId(hex) }];
  const spellings = [
    [[7], ['7'], [7n], [7, null]],
    [[0], ['0'], [-0]],
    [[true], ['true']],
    [
      [1, 2],
      ['1', 2],
      ['1', '2'],
    ],
    [
      [{ a: 1, b: 2 }],
      [{ b: 2, a: 1 }],
      [{ a: '1', b: '2', c: undefined }],
      [Object.assign(Object.create(null), { a: 1, b: 2 })],
    ],
    [[{ page: { n: 1, size: 5 }, ids: [3] }], [{ ids: ['3'], page: { size: 5, n: 1 } }]],
    [[new Date(5)], [new Date(5).toISOString()]],
    [[id], [id.toHexString()]],
    [[new Set([1, 2])], [new Set(['2', 1])]],
    [[{ long: 'x'.repeat(600), a: 1 }], [{ a: 1, long: 'x'.repeat(600) }]],
  ];

  test.each(['wrapper', 'stranger'])('removes all of them and nothing else, when a %s makes it', async (who) => {
    const [reader, writer] = [await suite.open({ types, memory: false }), await suite.open({ types })];
    let runs = 0;
    const load = () => ++runs;
    const find = reader.wrap('find', load);
    if (who === 'wrapper') writer.wrap('find', load);
    const readAll = () => Promise.all(spellings.flat().map((args) => find(...args)));
    await readAll();
    for (const kin of spellings) {
      for (const args of kin) {
        runs = 0;
        await writer.invalidateCall('find', ...args);
        await readAll();
        // A stranger cannot know how many of its arguments the function needs, but none of these is another's first.
        expect([args, runs]).toEqual([args, kin.length]);
      }
    }
  });

  test('holds for any order of properties and any mix of numbers and digits', async () => {
    let runs = 0;
    const find = (await suite.open({ redis: undefined })).wrap('find', () => ++runs);
    const fields = fc.uniqueArray(fc.tuple(fc.string(), fc.integer(), fc.boolean()), { selector: ([key]) => key });
    const property = fc.asyncProperty(fields, async (list) => {
      const before = await find(Object.fromEntries(list.map(([key, n, isText]) => [key, isText ? `${n}` : n])));
      await find.invalidate(Object.fromEntries(list.toReversed().map(([key, n]) => [key, n])));
      expect(await find(Object.fromEntries(list.map(([key, n, isText]) => [key, isText ? `${n}` : n])))).not.toBe(
        before,
      );
    });
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });

  test('reaches calls that spelt out a default, or had arguments to spare', async () => {
    const [cache, stranger] = [await suite.open({ memory: false }), await suite.open()];
    let runs = 0;
    const find = cache.wrap('find', (_id, _locale = 'en') => ++runs);
    const read = async () => [await find(7), await find(7, 'en'), ...(await Promise.all([7].map(find))), await find(8)];
    expect(await read()).toEqual([1, 2, 3, 4]);
    await find.invalidate(7);
    expect(await read()).toEqual([5, 6, 7, 4]);
    await stranger.invalidateCall('find', 7, 'en');
    expect(await read()).toEqual([8, 9, 10, 4]);
  });

  test('copes with an argument whose codec leaves out a cycle', async () => {
    class Row {
      table = { rows: [this], owner: undefined };
      constructor(readonly id) {}
    }
    const types = [{ name: 'Row', type: Row, encode: ({ id }) => id, decode: (id) => new Row(id) }];
    let runs = 0;
    const cache = await suite.open({ types });
    for (const find of [
      cache.wrap('a', () => ++runs),
      cache.wrap('b', () => ++runs, { key: ({ id }) => new Row(id) }),
    ]) {
      runs = 0;
      expect([await find(new Row(1)), await find(new Row(1))]).toEqual([1, 1]);
      await find.invalidate(new Row('1'));
      expect(await find(new Row(1))).toBe(2);
    }
  });

  test('costs the usual spellings no tag', async () => {
    const find = (await suite.open()).wrap('find', () => 1);
    for (const args of [[], [7], ['7'], [7n], [0], ['a'], [1, 'nl'], ['1', 'nl'], [{ a: 1, b: 'x' }]])
      await find(...args);
    expect(await suite.server.call('keys', '*call*}:t')).toEqual([]);
    await find({ b: 'x', a: 1 });
    expect(await suite.server.call('keys', '*call*}:t')).toHaveLength(1);
  });

  test('reaches what the release stored, and the release reaches what is stored now', async () => {
    const old = (await importRelease()).createCache({
      redis: suite.server.url,
      namespace: suite.namespace,
      memory: false,
      storeTimeoutMs: 10_000,
    });
    let runs = 0;
    const [before, now] = [old, await suite.open({ memory: false })].map((cache) => cache.wrap('find', () => ++runs));
    expect([await before(7), await now(7), await now({ b: 1, a: 1 }), await before({ b: 1, a: 1 })]).toEqual([
      1, 1, 2, 2,
    ]);
    await now.invalidate('7');
    await before.invalidate({ b: 1, a: 1 });
    expect([await before(7), await now({ b: 1, a: 1 })]).toEqual([3, 4]);
    await old.close();
  });
});

test('the advice in the errors works', async () => {
  const cache = await suite.open();
  await expect(cache.wrap('a', () => 1, { key: (query) => query.page })({})).rejects.toThrow('`?? null`');
  expect(await cache.wrap('b', () => 1, { key: (query) => query.page ?? null })({})).toBe(1);
  expect(() => cache.wrap('b', () => 2)).toThrow('Choose a name of its own');
  expect(await cache.wrap('c', () => 2)()).toBe(2);

  class Query {
    page = 3;
  }
  const page = (query) => query.page;
  await expect(cache.wrap('d', page)(new Query())).rejects.toThrow(/`types`.*`key`/);
  expect(await cache.wrap('e', page, { key: page })(new Query())).toBe(3);
  expect(await (await suite.open({ types: [Query] })).wrap('d', page)(new Query())).toBe(3);
});
