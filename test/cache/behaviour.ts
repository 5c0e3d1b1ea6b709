// What one process sees. It is the same in memory and on Redis, so both suites run it.
import { AsyncLocalStorage } from 'node:async_hooks';
import { getEventListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  CircuitOpenError,
  ClosedError,
  LoadTimeoutError,
  OverloadedError,
  UnsupportedValueError,
  WaitTimeoutError,
} from 'herdgate';
import { describe, expect, test, vi } from 'vitest';
import type { Suite } from '../support/caches.js';
import { advanceClock } from '../support/clock.js';
import { gate, gatedLoader } from '../support/gate.js';

class Price {}
class Request {
  constructor(pathname) {
    this.pathname = pathname;
  }
}
const never = () => new Promise<never>(() => {});
const boom = new Error('database is down');
const failing = () => Promise.reject(boom);
const notFound = Object.assign(new Error('no such row'), { status: 404 });
const times = <T>(count: number, make: (index: number) => T) =>
  Array.from({ length: count }, (_, index) => make(index));

export function behaviour(suite: Suite) {
  const landed = (cache) => expect.poll(() => cache.stats().flights).toBe(0);
  /** Lets time go by. Redis has a clock of its own, so there it really has to. */
  const pass = async (ms, value?) => (suite.server ? await sleep(ms) : advanceClock(ms)) ?? value;
  /** A cache whose key `k` holds an expired `'old'`. */
  async function withExpired(options) {
    const cache = await suite.open(options);
    await cache.set('k', 'old');
    await cache.invalidate('k', { keepStale: true });
    return cache;
  }

  describe('one load', () => {
    test('concurrent callers share it, and each gets its own copy', async () => {
      const cache = await suite.open();
      const loader = vi.fn(async () => ({ rows: [{ id: 1 }] }));
      const values = await Promise.all(times(500, () => cache.getOrRebuild('k', loader)));
      values[0].rows[0].id = 2;
      expect(loader).toHaveBeenCalledTimes(1);
      expect(new Set(values.map((value) => value.rows[0])).size).toBe(500);
      expect(await cache.getOrRebuild('k', loader)).toEqual({ rows: [{ id: 1 }] });
      expect(cache.stats().calls).toMatchObject({ loaded: 1, joined: 499, memory: 1 });
    });

    test('a value expires at its TTL, also across a blocked event loop', async () => {
      const cache = await suite.open({ ttlMs: 40 });
      await cache.getOrRebuild('k', () => 1);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 45);
      expect(await cache.getOrRebuild('k', () => 2)).toBe(2);
    });

    test('the loader, the fallback and onResult run in the context of their call', async () => {
      const cache = await suite.open();
      const context = new AsyncLocalStorage();
      const aborter = new AbortController();
      const seen = [];
      const call = (name, options) =>
        context.run(name, () =>
          cache.getOrRebuild('k', () => Promise.reject(seen.push(`load ${context.getStore()}`)), {
            fallback: () => context.getStore(),
            onResult: () => seen.push(`result ${context.getStore()}`),
            ...options,
          }),
        );
      const calls = [call('a', { signal: aborter.signal }).catch(() => 'aborted'), call('b', {}), call('c', {})];
      aborter.abort();
      expect(await Promise.all(calls)).toEqual(['aborted', 'b', 'c']);
      expect(seen).toEqual(['load b', 'result b', 'result c']);
    });

    test('ttlMs may depend on the value, and 0 serves no later caller', async () => {
      const cache = await suite.open({ ttlMs: (value) => (value === null ? 0 : 60_000) });
      const missing = vi.fn(async () => null);
      await Promise.all(times(5, () => cache.getOrRebuild('k', missing)));
      expect(missing).toHaveBeenCalledTimes(1);
      expect(await cache.getOrRebuild('k', () => 'row')).toBe('row');
      expect(await cache.getOrRebuild('k', missing)).toBe('row');
    });

    test('an unsupported value is an error that no fallback hides', async () => {
      const cache = await suite.open({ fallback: () => 'hidden' });
      const error = await cache.getOrRebuild('k', () => ({ at: new Price() })).catch((error) => error);
      expect(error).toBeInstanceOf(UnsupportedValueError);
      expect(error).toMatchObject({
        key: 'k',
        message: expect.stringMatching(/value\.at is an instance of Price.*types/),
      });
      await expect(cache.getOrRebuild('k', () => 1, { ttlMs: () => Number.NaN })).rejects.toThrow(/ttlMs/);
      expect(await suite.leases()).toEqual([]);
    });

    test('a loader that asks for its own key is told so', async () => {
      const cache = await suite.open();
      const inner = (key, options) => cache.getOrRebuild(key, () => 1, options);
      await expect(cache.getOrRebuild('a', () => inner('a', {}))).rejects.toMatchObject({ code: 'REENTRANT_CALL' });
      const withSignal = ({ signal }) => sleep(1).then(() => inner('b', { signal }));
      await expect(cache.getOrRebuild('b', withSignal)).rejects.toMatchObject({ code: 'REENTRANT_CALL' });
      const unseen = () => Promise.resolve().then(() => inner('c', {}));
      await expect(cache.getOrRebuild('c', unseen)).rejects.toMatchObject({ code: 'REENTRANT_CALL' });
    });
  });

  describe('waiting and degrading', () => {
    test('waitMs limits waiters and not the winner', async () => {
      const cache = await suite.open({ waitMs: 0 });
      const loader = gatedLoader();
      const winner = cache.getOrRebuild('k', loader.load);
      await loader.started;
      await expect(cache.getOrRebuild('k', never)).rejects.toBeInstanceOf(WaitTimeoutError);
      expect(await cache.getOrRebuild('k', never, { waitMs: 20, fallback: (error) => error.code })).toBe(
        'WAIT_TIMEOUT',
      );
      loader.finish('new');
      expect(await winner).toBe('new');
      expect(cache.stats().contended).toMatchObject([{ key: 'k', waits: 2 }]);
    });

    test('staleMs serves the old value at once, with one rebuild behind it', async () => {
      const cache = await withExpired({ staleMs: 60_000 });
      const loader = gatedLoader();
      const load = vi.fn(({ stale }) => loader.load().then((value) => `${value} after ${stale}`));
      expect(await Promise.all(times(20, () => cache.getOrRebuild('k', load)))).toEqual(times(20, () => 'old'));
      await loader.started;
      expect(await cache.get('k')).toBeUndefined();
      const strict = cache.getOrRebuild('k', never, { staleMs: 0 });
      loader.finish('new');
      expect(await strict).toBe('new after old');
      expect(load).toHaveBeenCalledTimes(1);
    });

    test('the old value is gone when its stale time is over', async () => {
      const cache = await suite.open({ ttlMs: 10, staleMs: 20, staleIfErrorMs: 20 });
      await cache.set('k', 'old');
      await pass(45);
      await expect(cache.getOrRebuild('k', failing)).rejects.toBe(boom);
    });

    test('a failure gives the old value, else the fallback, else the error', async () => {
      const cache = await withExpired({ staleIfErrorMs: 60_000 });
      const onResult = vi.fn();
      const results = await Promise.allSettled([
        cache.getOrRebuild('k', failing, { onResult, fallback: () => 'unused' }),
        cache.getOrRebuild('k', failing, { staleIfErrorMs: 0, fallback: async (error) => error.message }),
        cache.getOrRebuild('k', failing, { staleIfErrorMs: 0 }),
      ]);
      expect(results.map((result) => result.value ?? result.reason)).toEqual(['old', boom.message, boom]);
      expect(onResult).toHaveBeenCalledWith({ source: 'stale', ageMs: expect.any(Number) });
      expect(await cache.getOrRebuild('k', () => 'new')).toBe('new');
    });

    test('an error that is no failure reaches the caller, drops the old value and starts no back-off', async () => {
      const cache = await withExpired({ staleIfErrorMs: 60_000 });
      const loader = vi.fn(() => Promise.reject(notFound));
      for (let i = 0; i < 5; i++)
        await expect(cache.getOrRebuild('k', loader, { fallback: () => 0 })).rejects.toBe(notFound);
      expect(loader).toHaveBeenCalledTimes(5);
      await expect(cache.getOrRebuild('k', failing)).rejects.toBe(boom);
      await expect(cache.getOrRebuild('k', failing, { isFailure: () => false, fallback: () => 0 })).rejects.toBe(boom);
    });

    test('softTimeoutMs hands out the old value or the fallback, and the rebuild goes on', async () => {
      const cache = await withExpired({ staleIfErrorMs: 60_000, softTimeoutMs: 20 });
      const loader = gatedLoader();
      expect(await cache.getOrRebuild('k', loader.load)).toBe('old');
      expect(await cache.getOrRebuild('other', loader.load, { fallback: () => 'degraded' })).toBe('degraded');
      const patient = cache.getOrRebuild('other', never);
      loader.finish('new');
      expect(await patient).toBe('new');
      await expect.poll(() => cache.get('k')).toBe('new');
    });

    test('loadTimeoutMs aborts the loader, frees the key and drops the late result', async () => {
      const cache = await suite.open();
      const late = gatedLoader();
      let signal: AbortSignal;
      const load = (context) => {
        signal = context.signal;
        return late.load();
      };
      await expect(cache.getOrRebuild('k', load, { loadTimeoutMs: 20 })).rejects.toBeInstanceOf(LoadTimeoutError);
      expect(signal.reason).toBeInstanceOf(LoadTimeoutError);
      expect(await cache.getOrRebuild('k', () => 'second')).toBe('second');
      late.finish('late');
      await landed(cache);
      expect(await cache.get('k')).toBe('second');
    });

    test('a signal aborts its caller only, and keeps no listener', async () => {
      const cache = await suite.open();
      const loader = gatedLoader();
      const [mine, shared] = [new AbortController(), new AbortController()];
      const winner = cache.getOrRebuild('k', loader.load, { signal: mine.signal });
      const others = times(50, () => cache.getOrRebuild('k', never, { signal: shared.signal }));
      await loader.started;
      mine.abort(boom);
      await expect(winner).rejects.toBe(boom);
      loader.finish(1);
      expect(await Promise.all(others)).toEqual(times(50, () => 1));
      expect(getEventListeners(shared.signal, 'abort')).toEqual([]);
      await expect(cache.getOrRebuild('k', never, { signal: mine.signal })).rejects.toBe(boom);
    });

    test('a key that keeps failing backs off, and a write clears that', async () => {
      const cache = await suite.open();
      const loader = vi.fn(failing);
      let calls = 0;
      while (loader.mock.calls.length === calls) {
        await expect(cache.getOrRebuild('k', loader, { tags: 't' })).rejects.toBe(boom);
        calls++;
      }
      expect(loader.mock.calls.length).toBeGreaterThanOrEqual(3);
      await cache.invalidateTags('t');
      await expect(cache.getOrRebuild('k', loader, { tags: 't' })).rejects.toBe(boom);
      expect(loader).toHaveBeenCalledTimes(calls);
      for (let i = 0; i < 3; i++) await cache.getOrRebuild('k', loader).catch(() => {});
      await cache.invalidate('k');
      expect(await cache.getOrRebuild('k', () => 'back')).toBe('back');
    });

    test("a name's breaker counts timeouts, and errors only under isFailure", async () => {
      const cache = await suite.open({ breaker: { volumeThreshold: 3, resetTimeoutMs: 60_000 } });
      const run = (name, loader, options = {}) =>
        Promise.allSettled(times(3, (i) => cache.getOrRebuild(`${name}${i}`, loader, { name, ...options })));
      await run('plain', failing);
      await run('vouched', failing, { isFailure: () => true });
      await run('hung', never, { loadTimeoutMs: 5 });
      expect(cache.stats().breakers).toEqual({ vouched: 'open', hung: 'open' });
      expect(await cache.getOrRebuild('x', () => 1, { name: 'plain' })).toBe(1);
      await expect(cache.getOrRebuild('y', never, { name: 'hung' })).rejects.toBeInstanceOf(CircuitOpenError);
      expect(await cache.getOrRebuild('y', never, { name: 'vouched', fallback: (error) => error.cause })).toBe(boom);
      expect(await cache.getOrRebuild('x', never, { name: 'hung' })).toBe(1);
    });

    test('a half-open breaker lets one load through, and closes when it succeeds', async () => {
      const cache = await suite.open({ breaker: { volumeThreshold: 1, resetTimeoutMs: 20 }, isFailure: () => true });
      const states = [];
      cache.on('breaker', ({ state }) => states.push(state));
      await cache.getOrRebuild('a', failing).catch(() => {});
      await expect.poll(() => states).toEqual(['open', 'half-open']);
      const probe = gatedLoader();
      const probing = cache.getOrRebuild('b', probe.load);
      await expect(cache.getOrRebuild('c', never)).rejects.toBeInstanceOf(CircuitOpenError);
      probe.finish(1);
      await probing;
      expect(await cache.getOrRebuild('c', () => 2)).toBe(2);
      expect(states).toEqual(['open', 'half-open', 'closed']);
    });

    test('maxConcurrentLoads queues loads in order, without a lease', async () => {
      const cache = await suite.open({ maxConcurrentLoads: 2 });
      const loaders = times(5, () => gatedLoader());
      const results = loaders.map((loader, i) => cache.getOrRebuild(`k${i}`, loader.load));
      await loaders[1].started;
      await expect(cache.getOrRebuild('late', never, { waitMs: 10 })).rejects.toBeInstanceOf(WaitTimeoutError);
      expect((await suite.leases()).length).toBeLessThanOrEqual(2);
      loaders[0].finish(0);
      await loaders[2].started;
      expect(loaders.map((loader) => loader.calls)).toEqual([1, 1, 1, 0, 0]);
      for (const [i, loader] of loaders.entries()) loader.finish(i);
      expect(await Promise.all(results)).toEqual([0, 1, 2, 3, 4]);
    });

    test('its queue is bounded', async () => {
      const cache = await suite.open({ maxConcurrentLoads: 1 });
      for (let i = 0; i < 10_001; i++) cache.getOrRebuild(`k${i}`, never).catch(() => {});
      await expect(cache.getOrRebuild('one too many', never)).rejects.toBeInstanceOf(OverloadedError);
    });
  });

  describe('early refresh', () => {
    async function nearExpiry(options = {}) {
      const cache = await suite.open({ earlyRefresh: true, ttlMs: 1600, ...options });
      // With a load of a quarter of the TTL, every call in the second half is elected.
      await cache.getOrRebuild('k', () => pass(400, 'old'));
      await pass(820);
      return cache;
    }

    test('one caller is elected and awaits its loader, while the rest keep hitting', async () => {
      const cache = await nearExpiry();
      expect(await cache.getOrRebuild('k', never, { earlyRefresh: false })).toBe('old');
      expect(await cache.getOrRebuild('k', failing)).toBe('old');
      const loader = gatedLoader();
      const elected = cache.getOrRebuild('k', loader.load);
      await loader.started;
      expect(await cache.getOrRebuild('k', never)).toBe('old');
      loader.finish('new');
      expect(await elected).toBe('new');
      expect(cache.stats().loads).toMatchObject({ success: 2, failure: 1 });
    });
  });

  describe('writes', () => {
    const writes = {
      invalidate: (cache) => cache.invalidate('k'),
      'invalidate with keepStale': (cache) => cache.invalidate(['k'], { keepStale: true }),
      invalidateTags: (cache) => cache.invalidateTags(['t']),
      'invalidateTags with keepStale': (cache) => cache.invalidateTags('t', { keepStale: true }),
      clear: (cache) => cache.clear(),
      set: (cache) => cache.set('k', 'new'),
    };

    test.each(Object.keys(writes))(
      '%s during a load: only callers from before the load get its result',
      async (name) => {
        const cache = await suite.open({ tags: ['t'], staleMs: 60_000 });
        const loader = gatedLoader();
        const early = times(2, () => cache.getOrRebuild('k', loader.load));
        await loader.started;
        const joiner = cache.getOrRebuild('k', () => 'new');
        await writes[name](cache);
        const later = cache.getOrRebuild('k', () => 'new');
        loader.finish('old');
        expect(await Promise.all([...early, joiner, later])).toEqual(['old', 'old', 'new', 'new']);
        await landed(cache);
        expect(await cache.get('k')).toBe('new');
        expect(cache.stats().refusedCommits).toBe(1);
      },
    );

    test('a call after a write does not wait for the load that it overruled', async () => {
      const cache = await suite.open();
      const hung = gatedLoader();
      cache.getOrRebuild('k', hung.load).catch(() => {});
      await hung.started;
      await cache.invalidate('k');
      expect(await cache.getOrRebuild('k', () => 'new')).toBe('new');
    });

    test('steady invalidation starves no one', async () => {
      const cache = await suite.open();
      const loader = () => cache.invalidate('k').then(() => 'value');
      const calls = [];
      for (let i = 0; i < 20; i++) {
        calls.push(cache.getOrRebuild('k', loader));
        await sleep(1);
      }
      expect(await Promise.all(calls)).toEqual(times(20, () => 'value'));
    });

    test('writes that are not awaited keep their order', async () => {
      const cache = await suite.open();
      await Promise.all([cache.set('a', 1), cache.invalidate('a'), cache.set('b', 1), cache.set('b', 2)]);
      await Promise.all([cache.invalidate('c'), cache.set('c', 3)]);
      expect(await Promise.all(['a', 'b', 'c'].map((key) => cache.get(key)))).toEqual([undefined, 2, 3]);
    });

    test('a read does not overtake an invalidation that was not awaited', async () => {
      const cache = await suite.open();
      await cache.set('k', 'old');
      await cache.get('other');
      const [, value] = await Promise.all([cache.invalidate('k'), cache.getOrRebuild('k', () => 'new')]);
      expect(value).toBe('new');
    });

    test('tags remove their entries and no others', async () => {
      const cache = await suite.open({ staleIfErrorMs: 60_000 });
      await cache.set('a', 1, { tags: ['x', 'y'] });
      await cache.getOrRebuild('b', () => 2, { tags: 'y' });
      await cache.set('c', 3, { tags: ['x'] });
      await cache.set('y', 4);
      await cache.invalidateTags('y');
      expect(await Promise.all(['a', 'b', 'c', 'y'].map((key) => cache.get(key)))).toEqual([
        undefined,
        undefined,
        3,
        4,
      ]);
      await expect(cache.getOrRebuild('a', failing)).rejects.toBe(boom);
    });

    const scopes = {
      key: (cache, options) => cache.invalidate('k', options),
      tag: (cache, options) => cache.invalidateTags('t', options),
      clear: (cache, options) => cache.clear(options),
    };

    test.each(Object.keys(scopes))('keepStale by %s expires and keeps, and a removal then drops', async (name) => {
      const cache = await suite.open({ tags: 't', staleIfErrorMs: 60_000 });
      await cache.set('k', 'old');
      for (let i = 0; i < 2; i++) {
        await scopes[name](cache, { keepStale: true });
        expect(await cache.get('k')).toBeUndefined();
        expect(await cache.getOrRebuild('k', failing)).toBe('old');
      }
      await scopes[name](cache, {});
      await expect(cache.getOrRebuild('k', failing)).rejects.toBe(boom);
    });

    test.each(Object.keys(scopes))('holdMs by %s stores nothing for that long, through later writes', async (name) => {
      const cache = await suite.open({ tags: 't' });
      await scopes[name](cache, { holdMs: 60_000 });
      await scopes[name](cache, {});
      const loader = vi.fn(() => 1);
      await Promise.all(times(5, () => cache.getOrRebuild('k', loader)));
      await cache.set('k', 2);
      expect(await cache.getOrRebuild('k', () => 3)).toBe(3);
      expect(loader).toHaveBeenCalledTimes(1);
    });

    test.each(Object.keys(scopes))('a load that began in a hold by %s is not stored after it', async (name) => {
      const cache = await suite.open({ tags: 't' });
      await scopes[name](cache, { holdMs: 300 });
      await cache.getOrRebuild('k', () => pass(320, 'uncommitted'));
      expect(await cache.getOrRebuild('k', () => 'stored')).toBe('stored');
      expect(await cache.get('k')).toBe('stored');
    });
  });

  describe('scope and bypass', () => {
    test('tenants share neither keys nor tags', async () => {
      const tenant = new AsyncLocalStorage();
      const cache = await suite.open({ scope: () => tenant.getStore(), tags: 't' });
      const read = (name, value) => tenant.run(name, () => cache.getOrRebuild('k', () => value));
      expect(await Promise.all([read('a', 1), read('shared', 2), read(7, 3)])).toEqual([1, 2, 3]);
      await tenant.run('a', () => cache.invalidateTags('t'));
      await tenant.run('7', () => cache.invalidate('k'));
      expect(await Promise.all([read('a', 4), read('shared', 5), read(7, 6)])).toEqual([4, 2, 6]);
      expect(await cache.getOrRebuild('k', () => 0, { scope: 'shared' })).toBe(0);
      await expect(cache.getOrRebuild('k', never)).rejects.toThrow(/scope function returned undefined/);
      await expect(cache.invalidate('k')).rejects.toThrow(/scope function returned undefined/);
    });

    test('a bypassed call neither reads, joins nor stores', async () => {
      let inTransaction = false;
      const cache = await suite.open({ bypass: () => inTransaction });
      await cache.set('k', 'committed');
      inTransaction = true;
      expect(await cache.getOrRebuild('k', () => 'own write')).toBe('own write');
      expect(await cache.getOrRebuildMany(['k'], () => new Map([['k', 'own write']]))).toEqual(['own write']);
      expect(await cache.get('k')).toBeUndefined();
      await cache.set('other', 'uncommitted');
      inTransaction = false;
      expect([await cache.get('k'), await cache.get('other')]).toEqual(['committed', undefined]);
    });
  });

  describe('getOrRebuildMany', () => {
    const upper = (keys) => new Map(keys.map((key) => [key, key.toUpperCase()]));

    test('loads only the missing keys, in one call, and keeps the order', async () => {
      const cache = await suite.open();
      await cache.set('k7', 'cached');
      const keys = times(1500, (i) => `k${i}`);
      const loader = vi.fn((missing) => upper(missing.filter((key) => key !== 'k9')));
      const values = await cache.getOrRebuildMany([...keys, 'k0'], loader, { tags: (key) => `tag:${key}` });
      expect(values).toEqual(
        [...keys, 'k0'].map((key) => (key === 'k7' ? 'cached' : key === 'k9' ? undefined : key.toUpperCase())),
      );
      expect(loader.mock.calls.map(([missing]) => missing.length)).toEqual([1499]);
      await cache.invalidateTags('tag:k3');
      await cache.getOrRebuildMany(keys, loader);
      expect(loader.mock.calls[1][0]).toEqual(['k3']);
      expect(cache.stats().loads.success).toBe(2);
    });

    test('shares each key with overlapping batches and single calls', async () => {
      const cache = await suite.open();
      const single = gatedLoader();
      const asked = [];
      const bothAsked = gate();
      const loader = (keys) => {
        if (asked.push(keys) === 2) bothAsked.open();
        return upper(keys);
      };
      const calls = [
        cache.getOrRebuild('a', single.load),
        cache.getOrRebuildMany(['a', 'b', 'c'], loader),
        cache.getOrRebuildMany(['d', 'c', 'b'], loader),
      ];
      await bothAsked.opened;
      single.finish('single');
      expect(await Promise.all(calls)).toEqual(['single', ['single', 'B', 'C'], ['D', 'C', 'B']]);
      expect(asked.sort()).toEqual([['b', 'c'], ['d']]);
    });

    test('a batch takes one slot, and fails or degrades per key', async () => {
      const cache = await suite.open({ maxConcurrentLoads: 1 });
      const blocker = gatedLoader();
      const blocked = cache.getOrRebuild('x', blocker.load);
      await blocker.started;
      const loader = vi.fn(upper);
      const batch = cache.getOrRebuildMany(['a', 'b'], loader);
      blocker.finish(0);
      expect(await Promise.all([blocked, batch])).toEqual([0, ['A', 'B']]);
      expect(loader).toHaveBeenCalledTimes(1);
      expect(await cache.getOrRebuildMany(['a', 'c'], failing, { fallback: () => '?' })).toEqual(['A', '?']);
      await expect(cache.getOrRebuildMany(['d'], () => [])).rejects.toThrow(/must return a Map/);
      await expect(cache.getOrRebuildMany(['1'], () => new Map([[1, 1]]))).rejects.toThrow(/keys it was given/);
    });
  });

  describe('wrap', () => {
    test('keys by arguments, and invalidates by them', async () => {
      const cache = await suite.open();
      let loads = 0;
      const find = cache.wrap('find', (...args) => `${JSON.stringify(args)}#${++loads}`, { tags: (id) => `row:${id}` });
      expect([await find(1), await find('1'), await find(1, undefined)]).toEqual(['[1]#1', '["1"]#2', '[1]#1']);
      await find.invalidate(1);
      expect([await find(1), await find('1')]).toEqual(['[1]#3', '["1"]#4']);
      await cache.invalidateCall('find', '1');
      expect([await find('1'), await find(1)]).toEqual(['["1"]#5', '[1]#6']);
      await cache.invalidateTags('row:1');
      expect(await find(1)).toBe('[1]#7');
      expect(() => cache.wrap('find', () => 'other code')).toThrow(/already wrapped/);
    });

    test.each([undefined, (query) => query.ids.join()])(
      'a later change to an argument does not reach the loader',
      async (key) => {
        const cache = await suite.open();
        const find = cache.wrap('find', (query) => query.ids.length, { key });
        const query = { ids: [1] };
        const result = find(query);
        query.ids.push(2);
        expect([await result, await find({ ids: [1] }), await find(query)]).toEqual([1, 1, 2]);
      },
    );

    test('an argument with no stable form needs a key function', async () => {
      const cache = await suite.open();
      const request = new Request('/a');
      await expect(cache.wrap('a', (url) => url.pathname)(request)).rejects.toThrow(
        /arguments\[0\] is an instance of Request.*`key`/,
      );
      const find = cache.wrap('b', (url) => url === request, { key: (url) => url.pathname });
      expect(await find(request)).toBe(true);
      await cache.invalidateCall('b', request);
      expect(await find(new Request('/a'))).toBe(false);
      await expect(find({})).rejects.toThrow(/key function of "b" returned undefined/);
    });
  });

  describe('events and close', () => {
    test('listeners hear of loads, waits and results, and cannot break a call', async () => {
      const cache = await suite.open({ name: 'rows' });
      const warning = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
      const heard = [];
      cache.on('loadStart', (event) => event.trace('span'));
      cache.on('result', () => Promise.reject(boom));
      cache.on('load', () => {
        throw boom;
      });
      const stops = ['load', 'wait', 'result'].map((name) => cache.on(name, (event) => heard.push({ [name]: event })));
      await Promise.all(times(2, () => cache.getOrRebuild('k', () => 1)));
      for (const stop of stops) stop();
      await cache.getOrRebuild('k', never);
      expect(heard).toMatchObject([
        { load: { key: 'k', name: 'rows', outcome: 'success' } },
        { result: { source: 'loaded' } },
        { wait: { outcome: 'value', link: 'span' } },
        { result: { source: 'joined' } },
      ]);
      expect(warning).toHaveBeenCalledTimes(1);
      warning.mockRestore();
    });

    test('close rejects callers, aborts loaders and frees leases', async () => {
      const cache = await suite.open();
      const signals = [];
      const hang = ({ signal }) => never(signals.push(signal));
      const calls = [
        cache.getOrRebuild('k', hang),
        cache.getOrRebuild('k', hang),
        cache.getOrRebuildMany(['a'], (_, context) => hang(context)),
      ];
      await expect.poll(() => signals.length).toBe(2);
      const results = Promise.allSettled([...calls, cache.getOrRebuild('just started', hang)]);
      await cache.close();
      expect((await results).map((result) => result.reason)).toEqual(times(4, () => expect.any(ClosedError)));
      expect(signals.map((signal) => signal.aborted)).toEqual([true, true]);
      expect(await suite.leases()).toEqual([]);
      await expect(cache.getOrRebuild('k', never)).rejects.toBeInstanceOf(ClosedError);
      await expect(cache.set('k', 1)).rejects.toBeInstanceOf(ClosedError);
    });
  });
}
