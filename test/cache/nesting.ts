// Entries that are built from other entries, and the options that come with them.
import { transactional } from 'herdgate';
import { describe, expect, test, vi } from 'vitest';
import type { Suite } from '../support/caches.js';
import { gate, gatedLoader } from '../support/gate.js';

const never = () => new Promise<never>(() => {});

export function nesting(suite: Suite) {
  /** A page that is built from a list, which is built from a row. */
  async function site(options = {}) {
    const cache = await suite.open(options);
    const db = { row: 'a', pageLoads: 0 };
    const row = (more = {}) => cache.getOrRebuild('row', () => db.row, { tags: 'rows', ...more });
    const list = (more) => cache.getOrRebuild('list', async () => [await row(more)]);
    const page = (more?) => cache.getOrRebuild('page', async () => `${++db.pageLoads}:${await list(more)}`);
    return { cache, db, row, list, page };
  }

  describe('nested calls', () => {
    test.each([
      ['invalidate', (cache) => cache.invalidate('row')],
      ['set', (cache) => cache.set('row', 'b')],
      ['invalidateTags', (cache) => cache.invalidateTags('rows')],
    ])('%s of a row removes what was built from it, at any depth', async (_, write) => {
      for (const warmUps of [0, 3]) {
        const { cache, db, list, page } = await site({ namespace: `${suite.namespace}-${warmUps}` });
        for (let read = 0; read < warmUps; read++) await list();
        for (let read = 0; read < 3; read++) expect(await page()).toBe('1:a');
        await cache.invalidate('another row');
        expect(await page()).toBe('1:a');
        db.row = 'b';
        await write(cache);
        expect([await page(), await page()]).toEqual(['2:b', '2:b']);
      }
    });

    test('keepStale carries over', async () => {
      const { cache, page } = await site({ staleIfErrorMs: 60_000 });
      await page();
      await cache.invalidate('row', { keepStale: true });
      expect(await cache.get('page')).toBeUndefined();
      expect(await cache.getOrRebuild('page', () => Promise.reject(new Error('down')))).toBe('1:a');
    });

    test.each([
      ['a write', (cache) => cache.invalidate('row'), undefined],
      ['a write to its tag', (cache) => cache.invalidateTags('rows'), undefined],
      ['a refresh', (cache) => cache.refresh('row', () => 'b'), 'a'],
      ['a write to another row', (cache) => cache.invalidate('other'), 'a'],
    ])('%s between the inner call and the end of the outer load', async (_, between, stored) => {
      const { cache, row } = await site();
      const outer = cache.getOrRebuild('outer', async () => {
        const value = await row();
        await between(cache);
        return value;
      });
      expect([await outer, await cache.get('outer')]).toEqual(['a', stored]);
    });

    test('a write before the inner call does not keep the outer value out', async () => {
      const { cache, row } = await site();
      await cache.getOrRebuild('outer', () => cache.invalidate('row').then(row));
      expect(await cache.get('outer')).toBe('a');
    });

    test('nothing is stored that was built during a hold on its row', async () => {
      const { cache, page } = await site();
      await cache.invalidate('row', { holdMs: 60_000 });
      expect([await page(), await page()]).toEqual(['1:a', '2:a']);
    });

    test('TTLs are not inherited, and track: false cuts the dependency', async () => {
      const { cache, page } = await site();
      await page({ ttlMs: 0, track: false });
      await cache.invalidate('row');
      expect(await page()).toBe('1:a');
      await cache.invalidate('list');
      await page({ ttlMs: 0 });
      expect((await cache.inspect('page')).ttlLeftMs).toBeGreaterThan(30_000);
    });

    test('what is built from a fallback is kept only briefly, at any depth', async () => {
      const cache = await suite.open({ ttlMs: 3_600_000 });
      const row = () => cache.getOrRebuild('row', () => Promise.reject(new Error('down')), { fallback: () => '?' });
      const list = () => cache.getOrRebuild('list', row);
      await list();
      await cache.getOrRebuild('page', list);
      for (const key of ['list', 'page']) expect((await cache.inspect(key)).ttlLeftMs).toBeLessThan(30_000);
    });

    test('an inner call under staleMs waits for the new value, but only for a second', async () => {
      const cache = await suite.open({ staleMs: 60_000 });
      for (const key of ['quick', 'hung']) await cache.set(key, 'old');
      await cache.invalidate(['quick', 'hung'], { keepStale: true });
      const both = () => Promise.all([cache.getOrRebuild('quick', () => 'new'), cache.getOrRebuild('hung', never)]);
      expect(await cache.getOrRebuild('page', both)).toEqual(['new', 'old']);
    });

    test('a row that was not found is a dependency too', async () => {
      const cache = await suite.open();
      const row = () => cache.getOrRebuild('row', () => Promise.reject({ status: 404 })).catch(() => 'none');
      await cache.getOrRebuild('page', row);
      expect((await cache.inspect('page')).ttlLeftMs).toBeGreaterThan(30_000);
      await cache.invalidate('row');
      expect(await cache.get('page')).toBeUndefined();
    });

    test('work that a loader leaves running belongs to no load', async () => {
      const { cache, row } = await site();
      const go = gate();
      let leftOver: Promise<unknown>;
      await cache.getOrRebuild('outer', () => {
        leftOver = go.opened.then(() => Promise.all([row(), cache.getOrRebuild('outer', never)]));
        return 1;
      });
      go.open();
      expect(await leftOver).toEqual(['a', 1]);
      await cache.invalidate('row');
      expect(await cache.get('outer')).toBe(1);
    });

    test('an entry of 3,000 dependencies is exact', async () => {
      const cache = await suite.open();
      const keys = Array.from({ length: 3000 }, (_, at) => `row:${at}`);
      const rows = () => cache.getOrRebuildMany(keys, (missing) => new Map(missing.map((key) => [key, 1])));
      await cache.getOrRebuild('sum', async () => (await rows()).length);
      await cache.invalidate('row:3000');
      expect(await cache.get('sum')).toBe(3000);
      await cache.invalidate('row:2999');
      expect(await cache.get('sum')).toBeUndefined();
    });

    test('they do not deadlock under a limit of one load', async () => {
      const cache = await suite.open({ maxConcurrentLoads: 1 });
      const depth = (id, left) =>
        cache.getOrRebuild(`${id}.${left}`, async () => (left ? 1 + (await depth(id, left - 1)) : 0));
      expect(await Promise.all([1, 2, 3].map((id) => depth(id, 3)))).toEqual([3, 3, 3]);
    });

    test('a cycle of keys is refused at once, also when its loads began apart', async () => {
      const cache = await suite.open();
      const [a, b] = [gatedLoader(), gatedLoader()];
      const calls = [
        cache.getOrRebuild('a', () => a.load().then(() => cache.getOrRebuild('b', never))),
        cache.getOrRebuildMany(['b'], () => b.load().then(() => cache.getOrRebuild('a', never))),
      ];
      await Promise.all([a.started, b.started]);
      a.finish(0);
      b.finish(0);
      const results = await Promise.allSettled(calls);
      expect(results.map(({ reason }) => reason.code)).toEqual(['REENTRANT_CALL', 'REENTRANT_CALL']);
    });
  });

  test('resultTags remove an entry, and keep out a value that was invalidated while it loaded', async () => {
    const cache = await suite.open({ resultTags: (post) => `user:${post.author}` });
    await cache.getOrRebuild('loaded', () => ({ author: 1 }));
    await cache.set('set', { author: 1 });
    await cache.getOrRebuild('raced', () => cache.invalidateTags('user:2').then(() => ({ author: 2 })));
    const states = () => Promise.all(['loaded', 'set', 'raced'].map(async (key) => (await cache.inspect(key)).state));
    expect(await states()).toEqual(['fresh', 'fresh', 'missing']);
    await cache.invalidateTags('user:1');
    expect(await states()).toEqual(['missing', 'missing', 'missing']);
  });

  test('storeIf gives the value to those waiting and leaves the old copy, and a negative TTL is 0', async () => {
    const cache = await suite.open({ staleIfErrorMs: 60_000, storeIf: (value) => value !== 'partial' });
    await cache.set('k', 'old');
    await cache.invalidate('k', { keepStale: true });
    const loader = vi.fn(() => 'partial');
    expect(await Promise.all([1, 2].map(() => cache.getOrRebuild('k', loader)))).toEqual(['partial', 'partial']);
    expect(loader).toHaveBeenCalledTimes(1);
    expect(await cache.getOrRebuild('k', ({ stale }) => `${stale}!`, { ttlMs: () => -5 })).toBe('old!');
    expect(await cache.get('k')).toBeUndefined();
  });

  test.each([
    ['invalidate', (cache) => cache.invalidate('k'), [undefined, undefined, undefined]],
    ['set', (cache) => cache.set('k', 'set'), ['set', undefined, undefined]],
    ['set of a version', (cache) => cache.set('k', 'set', { version: '2' }), [undefined, undefined, 'set']],
  ])('versions stand side by side, and %s removes all', async (_, write, expected) => {
    const cache = await suite.open();
    const versions = [undefined, '1', '2'];
    const all = () => Promise.all(versions.map((version) => cache.get('k', { version })));
    for (const version of versions) await cache.getOrRebuild('k', () => `v${version}`, { version });
    expect(await all()).toEqual(['vundefined', 'v1', 'v2']);
    await write(cache);
    expect(await all()).toEqual(expected);
  });

  test('refresh rebuilds while readers keep hitting, and a write in between wins', async () => {
    const cache = await suite.open({ tags: 't' });
    await cache.set('k', 'old');
    const [first, second] = [gatedLoader(), gatedLoader()];
    const refreshed = cache.refresh('k', first.load);
    await first.started;
    expect(await cache.getOrRebuild('k', never)).toBe('old');
    expect(await cache.inspect('k')).toMatchObject({ state: 'fresh', tags: ['t'], isRebuilding: true });
    first.finish('new');
    expect([await refreshed, await cache.get('k')]).toEqual(['new', 'new']);

    const overtaken = cache.refresh('k', second.load);
    await second.started;
    await cache.set('k', 'written');
    second.finish('older');
    await overtaken;
    expect(await cache.get('k')).toBe('written');
    await expect(cache.refresh('k', () => Promise.reject(new Error('down')))).rejects.toThrow('down');
    expect(await cache.inspect('k')).toMatchObject({ state: 'fresh', isRebuilding: false });
  });

  test.each([false, true])(
    'a transaction bypasses, and its writes follow its end (rollback: %s)',
    async (rollsBack) => {
      const cache = await suite.open();
      for (const key of ['read', 'set', 'removed']) await cache.set(key, 'committed');
      const all = () => Promise.all(['read', 'set', 'removed'].map((key) => cache.get(key)));
      const commit = gatedLoader();
      const done = transactional(async () => {
        expect(await cache.getOrRebuild('read', () => 'own')).toBe('own');
        await transactional(() => cache.set('set', 'uncommitted'));
        await cache.invalidate('removed');
        await commit.load();
      });
      await commit.started;
      expect(await all()).toEqual(['committed', 'committed', 'committed']);
      if (rollsBack) commit.fail(new Error('rollback'));
      else commit.finish(0);
      expect((await Promise.allSettled([done]))[0].status).toBe(rollsBack ? 'rejected' : 'fulfilled');
      expect(await all()).toEqual(['committed', undefined, undefined]);
    },
  );
}
