// needs: redis
import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { transactional } from 'herdgate';
import { describe, expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { gate } from '../support/gate.js';

const range = (length) => Array.from({ length }, (_, n) => n + 1);
const outcomes = async (calls) =>
  (await Promise.allSettled(calls)).map(({ value, reason }) => reason?.message ?? value);

describe.each(['memory', 'redis'])('wrapMany in %s', (tier) => {
  const suite = useCaches(tier);

  async function start(options = {}, valuesOf = (ids) => ids.map((id) => [id, `row ${id}`])) {
    const [cache, batches] = [await suite.open(), []];
    const find = cache.wrapMany('row', async (ids) => batches.push(ids) && new Map(await valuesOf(ids)), options);
    return { cache, batches, find };
  }

  test('the misses of one moment are one load, and hits and repeats stay out of it', async () => {
    const { cache, batches, find } = await start();
    expect(await Promise.all([1, 2, 1].map(find))).toEqual(['row 1', 'row 2', 'row 1']);
    expect(await Promise.all([2, 3, 4].map(find))).toEqual(['row 2', 'row 3', 'row 4']);
    await find.invalidate('1');
    await cache.invalidateCall('row', 4);
    await Promise.all(range(4).map(find));
    expect(batches).toEqual([
      [1, 2],
      [3, 4],
      [1, 4],
    ]);
    expect(cache.stats().loads.success).toBe(3);
  });

  test('maxBatch splits a batch, and windowMs widens the moment', async () => {
    const { batches, find } = await start({ maxBatch: 4, windowMs: 60_000 });
    const first = range(7).map(find);
    await sleep(20);
    await Promise.all([...first, find(8)]);
    expect(batches).toEqual([
      [1, 2, 3, 4],
      [5, 6, 7, 8],
    ]);
  });

  test('an Error fails its key alone, a key that is left out is undefined, and a throw fails them all', async () => {
    const { batches, find } = await start({}, (ids) => {
      if (ids.includes(9)) throw new Error('down');
      return [
        [1, 'one'],
        [2, new Error('broken')],
      ];
    });
    expect(await outcomes([1, 2, 3].map(find))).toEqual(['one', 'broken', undefined]);
    expect([await find(1), await find(3), batches.length]).toEqual(['one', undefined, 1]);
    expect(await outcomes([8, 9].map(find))).toEqual(['down', 'down']);
  });

  test('the Map may spell a key differently, but one with other keys stores nothing', async () => {
    let keyOf = (id) => `row:${id}`;
    const { find } = await start({ isFailure: () => false }, (ids) => ids.map((id) => [keyOf(id), `row ${id}`]));
    await expect(find('7')).rejects.toThrow(/must have the keys it was given, such as "7", but has "row:7"/);
    keyOf = Number;
    expect(await Promise.all(['7', 7, '8'].map(find))).toEqual(['row 7', 'row 7', 'row 8']);
  });

  test('arguments may be objects, and the Map may have equal ones', async () => {
    const { find } = await start({}, (ids) => ids.map(({ a, b }, index) => [index ? { b, a } : ids[0], a + b]));
    expect(
      await Promise.all(
        [
          { a: 1, b: 2 },
          { a: 3, b: 4 },
        ].map(find),
      ),
    ).toEqual([3, 7]);
  });

  test('a batch never mixes scopes, and runs in its own', async () => {
    const tenant = new AsyncLocalStorage();
    const { batches, find } = await start({ scope: () => tenant.getStore() }, (ids) =>
      ids.map((id) => [id, `${tenant.getStore()}:${id}`]),
    );
    const calls = [
      ['a', 1],
      ['b', 1],
      ['a', 2],
      ['b', 3],
    ].map(([name, id]) => tenant.run(name, find, id));
    expect(await Promise.all(calls)).toEqual(['a:1', 'b:1', 'a:2', 'b:3']);
    expect(batches).toEqual([
      [1, 2],
      [1, 3],
    ]);
  });

  test("one caller's refused token reaches no other caller", async () => {
    const token = new AsyncLocalStorage();
    const { find } = await start({}, (ids) => {
      if (token.getStore() === 'good') return ids.map((id) => [id, id]);
      throw Object.assign(new Error(`bad token ${token.getStore()}`), { status: 401 });
    });
    const ask = (first, tokens) => outcomes(tokens.map((each, n) => token.run(each, find, first + n)));
    expect(await ask(1, ['x', 'good', 'good'])).toEqual(['bad token x', 2, 3]);
    const [a, b, c, ...rest] = await ask(10, ['a', 'b', 'c', 'd', 'e']);
    expect([a, b, c]).toEqual(['bad token a', 'bad token b', 'bad token c']);
    expect(rest).toEqual(Array(2).fill(expect.not.stringContaining('token')));
  });

  test('refreshes are batched too, in the background and on request', async () => {
    const { batches, find } = await start({ ttlMs: 1, staleMs: 60_000 });
    await Promise.all(range(3).map(find));
    await sleep(10);
    await Promise.all(range(3).map(find));
    await expect.poll(() => batches).toEqual([range(3), range(3)]);
    await Promise.all([7, 8].map(find.refresh));
    expect(batches.at(-1)).toEqual([7, 8]);
  });

  test('a write during a batch keeps out that key alone', async () => {
    const [started, finish] = [gate(), gate()];
    const { batches, find } = await start({ tags: (id) => `row:${id}` }, async (ids) => {
      started.open();
      await finish.opened;
      return ids.map((id) => [id, id]);
    });
    const calls = range(3).map(find);
    await started.opened;
    await find.invalidate(2);
    finish.open();
    await Promise.all(calls);
    await Promise.all(range(3).map(find));
    expect(batches).toEqual([range(3), [2]]);
  });

  test('in a transaction each call runs alone, and joins no batch from outside', async () => {
    const { batches, find } = await start();
    expect(await Promise.all([find(1), transactional(() => find(2)), find(3)])).toEqual(['row 1', 'row 2', 'row 3']);
    expect(batches.toSorted()).toEqual([[1, 3], [2]]);
    expect((await find.inspect(2)).state).toBe('missing');
  });

  test('a batch waits only briefly for the one before it, so a hung or a recursive one holds nobody up', async () => {
    const hung = gate();
    const { batches, find } = await start({}, async ([id]) => [
      [id, id === 'hung' ? await hung.opened : id && id + (await find(id - 1))],
    ]);
    const waiting = find('hung');
    await expect.poll(() => batches).toHaveLength(1);
    expect(await find(3)).toBe(6);
    hung.open('late');
    expect(await waiting).toBe('late');
  });

  test('a cycle of ids is refused at once', async () => {
    const { find } = await start({}, async ([id]) => [[id, await find(id === 'a' ? 'b' : 'a')]]);
    await expect(find('a')).rejects.toMatchObject({ code: 'REENTRANT_CALL' });
  });

  test('mistakes are named', async () => {
    const cache = await suite.open();
    await expect(cache.wrapMany('rows', (ids) => ids)(1)).rejects.toThrow(/must return a Map.*new Map\(/);
    expect(() => cache.wrapMany('a', () => new Map(), { maxBatch: 0 })).toThrow(/maxBatch must be/);
    expect(() => cache.wrap('b', () => 1, { maxBatch: 5 })).toThrow(/Unknown option "maxBatch"/);
    const open = (tenant) => cache.wrapMany('orders', (ids) => new Map(ids.map((id) => [id, tenant])));
    open('a');
    expect(() => open('b')).toThrow(/second copy/);
  });
});
