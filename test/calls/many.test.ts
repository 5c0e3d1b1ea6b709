// needs: redis
import { describe, expect, onTestFinished, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { startWorker } from '../support/worker.js';
import { recorder } from './support.js';

const suite = useCaches();
const byKey = (valueFor) => (keys) => new Map(keys.map((key) => [key, valueFor(key)]));

describe('a large call', () => {
  async function underSmallHeap(method, redis, count) {
    const worker = await startWorker(new URL('large-worker.ts', import.meta.url), {
      execArgv: ['--max-old-space-size=256'],
    });
    onTestFinished(() => worker.kill());
    return worker.call(method, redis, count);
  }

  test('getOrRebuildMany of 50,000 keys fits a heap of 256 MB', async () => {
    expect(await underSmallHeap('getMany', suite.server.url, 50_000)).toBe(50_000);
  });

  test('so does invalidate of 1,000,000', async () => {
    expect(await underSmallHeap('invalidate', suite.server.url, 1_000_000)).toBeUndefined();
  }, 240_000);

  test('one more is refused, and nothing is done', async () => {
    const [cache, keys] = [await suite.open(), Array(1_000_001).fill('a')];
    await cache.set('a', 1, { tags: 'a' });
    await expect(cache.getOrRebuildMany(keys, byKey(String))).rejects.toThrow(/1000000 keys.*Split it/);
    await expect(cache.invalidate(keys)).rejects.toThrow(/1000000 keys.*Split it/);
    await expect(cache.invalidateTags(keys)).rejects.toThrow(/1000000 tags.*Split it/);
    expect(await cache.get('a')).toBe(1);
  });
});

describe("a batch's Map", () => {
  test.each([
    ['numbers', (id) => id],
    ['strings', String],
  ])('keyed by row ids as %s is an error, and stores nothing', async (_, keyOf) => {
    const [cache, keys] = [await suite.open(), ['row:1', 'row:2']];
    const wrong = () => new Map([1, 2].map((id) => [keyOf(id), id]));
    for (const bypass of [() => true, undefined]) {
      await expect(cache.getOrRebuildMany(keys, wrong, { bypass })).rejects.toThrow(/such as "row:1", but has "?1/);
    }
    expect((await cache.inspect('row:1')).state).toBe('missing');
    expect(await cache.getOrRebuildMany(keys, byKey(String))).toEqual(keys);
  });

  test('may have more than was asked for, or less', async () => {
    const cache = await suite.open();
    expect(await cache.getOrRebuildMany(['a'], () => byKey(String)(['a', 'b']))).toEqual(['a']);
    expect(await cache.getOrRebuildMany(['b', 'c'], () => byKey(() => 'new')(['b']))).toEqual(['new', undefined]);
  });

  test('may hold an Error, which fails that key alone', async () => {
    const cache = await suite.open();
    const load = byKey((key) => (key === 'b' ? new Error('broken') : key));
    expect(await cache.getOrRebuildMany(['a', 'b'], load, { fallback: String })).toEqual(['a', 'Error: broken']);
    expect([await cache.get('a'), (await cache.inspect('b')).state]).toEqual(['a', 'missing']);
  });
});

describe('a plain key that has lost its meaning', () => {
  const lost = `orders:${{ user: 'ann' }}`;
  test.each([
    ['key', lost, {}],
    ['key with a promise in it', `orders:${Promise.resolve()}`, {}],
    ['tag', 'orders', { tags: lost }],
    ['scope', 'orders', { scope: () => lost }],
  ])('in a %s, nothing is stored or shared, and the logger says so once', async (_, key, options) => {
    const { logger, lines } = recorder();
    const cache = await suite.open({ logger });
    const as = (user) => cache.getOrRebuild(key, () => user, options);
    expect(await Promise.all([as('ann'), as('bob')])).toEqual(['ann', 'bob']);
    await cache.set(key, 'cat', options);
    expect([await cache.refresh(key, () => 'dan', options), await as('eve')]).toEqual(['dan', 'eve']);
    expect(
      await cache.getOrRebuildMany(
        [key],
        byKey(() => 'fay'),
        options,
      ),
    ).toEqual(['fay']);
    expect([await cache.get(key, { scope: options.scope }), lines]).toEqual([
      undefined,
      [expect.stringContaining('JSON.stringify')],
    ]);
    const find = cache.wrap('find', () => Math.random(), options);
    expect(await find(key)).not.toBe(await find(key));
    expect(await suite.server.call('keys', '*}:e')).toEqual([]);
  });

  test('an invalidation of one removes the other keys, and rejects', async () => {
    const cache = await suite.open();
    const key = `orders:${JSON.stringify({ user: 'ann' })}`;
    await cache.set(key, 1);
    expect(await cache.get(key)).toBe(1);
    await expect(cache.invalidate([lost, key])).rejects.toThrow(/holds an object as text/);
    expect(await cache.get(key)).toBeUndefined();
  });
});
