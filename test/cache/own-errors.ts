// Errors that belong to one caller, errors that only look like answers, and loads that end late.
import { CircuitOpenError, LoadTimeoutError, RebuildFailedError } from 'herdgate';
import { describe, expect, test, vi } from 'vitest';
import type { Suite } from '../support/caches.js';
import { gatedLoader } from '../support/gate.js';

const never = () => new Promise<never>(() => {});
const withStatus = (status, text = 'bad token') => Object.assign(new Error(text), { status });

export function ownErrors(suite: Suite) {
  const landed = (cache) => expect.poll(() => cache.stats().flights).toBe(0);
  async function withExpired(options = {}) {
    const cache = await suite.open({ staleIfErrorMs: 60_000, logger: false, ...options });
    await cache.set('k', 'old');
    await cache.invalidate('k', { keepStale: true });
    return cache;
  }

  describe("the winner's own error", () => {
    test.each([
      ['an abort', AbortSignal.abort().reason],
      ['an abort of axios', Object.assign(new Error('canceled'), { code: 'ERR_CANCELED' })],
      ['a wrapped abort', new Error('query failed', { cause: AbortSignal.abort().reason })],
      ['a 401', withStatus(401)],
      ['a 403 in a response', Object.assign(new Error('no'), { response: { statusCode: 403 } })],
      ['a 403 of the AWS SDK', Object.assign(new Error('no'), { $metadata: { httpStatusCode: 403 } })],
    ])('%s reaches the winner only, the old value stays, and a waiter takes over', async (_, error) => {
      const cache = await withExpired({ isFailure: () => true });
      const first = gatedLoader();
      const winner = cache.getOrRebuild('k', first.load);
      await first.started;
      const waiters = [1, 2].map(() => cache.getOrRebuild('k', ({ stale }) => `new after ${stale}`));
      first.fail(error);
      await expect(winner).rejects.toBe(error);
      expect(await Promise.all(waiters)).toEqual(['new after old', 'new after old']);
    });

    test('in a batch it reaches no other caller either', async () => {
      const cache = await suite.open();
      const first = gatedLoader();
      const batch = cache.getOrRebuildMany(['a', 'b'], first.load);
      await first.started;
      const waiter = cache.getOrRebuild('b', () => 'own');
      first.fail(withStatus(401));
      await expect(batch).rejects.toThrow('bad token');
      expect(await waiter).toBe('own');
    });

    test('the third 401 in a row backs the key off, and the others do not see its text', async () => {
      const cache = await suite.open();
      const loader = vi.fn(() => Promise.reject(withStatus(401)));
      const results = await Promise.allSettled(Array.from({ length: 10 }, () => cache.getOrRebuild('k', loader)));
      const errors = results.map(({ reason }) => reason);
      expect(loader).toHaveBeenCalledTimes(3);
      expect(errors.slice(0, 3).map(({ message }) => message)).toEqual(['bad token', 'bad token', 'bad token']);
      for (const error of errors.slice(3)) {
        expect(error).toBeInstanceOf(RebuildFailedError);
        expect([error.cause, error.message.includes('token')]).toEqual([undefined, false]);
      }
    });
  });

  test.each([
    withStatus(429),
    withStatus('408'),
    Object.assign(withStatus(400), { response: { status: 429 } }),
    Object.assign(withStatus(404), { cause: withStatus(429) }),
  ])('"try again later" is a failure, which keeps the old value and backs off: %#', async (error) => {
    const cache = await withExpired();
    const loader = vi.fn(() => Promise.reject(error));
    const values = new Set();
    for (let call = 0; call < 100; call++) values.add(await cache.getOrRebuild('k', loader));
    expect([...values]).toEqual(['old']);
    expect(loader.mock.calls.length).toBeLessThan(12);
  });

  test("a breaker goes by the share of all the window's loads", async () => {
    const cache = await suite.open({ isFailure: () => true, breaker: { windowMs: 600_000 }, logger: false });
    const run = (count, prefix, loader) =>
      Promise.allSettled(Array.from({ length: count }, (_, at) => cache.getOrRebuild(prefix + at, loader)));
    const failing = () => Promise.reject(new Error('down'));
    await run(100, 'good', () => 1);
    await run(10, 'bad', failing);
    expect(await cache.getOrRebuild('other', () => 2)).toBe(2);
    await run(100, 'worse', failing);
    await expect(cache.getOrRebuild('another', never)).rejects.toBeInstanceOf(CircuitOpenError);
  });

  describe('a load that timed out', () => {
    async function timedOut() {
      const cache = await suite.open();
      const late = gatedLoader();
      await expect(cache.getOrRebuild('k', late.load, { loadTimeoutMs: 20, tags: 't' })).rejects.toBeInstanceOf(
        LoadTimeoutError,
      );
      return { cache, late };
    }

    test('is stored when it ends, if it never looked at its signal', async () => {
      const { cache, late } = await timedOut();
      late.finish('late');
      await expect.poll(() => cache.get('k')).toBe('late');
    });

    test.each([
      ['a write', (cache) => cache.invalidate('k'), undefined],
      ['a write to its tag', (cache) => cache.invalidateTags('t'), undefined],
      ['another load', (cache) => cache.getOrRebuild('k', () => 'second'), 'second'],
    ])('is not stored after %s', async (_, between, expected) => {
      const { cache, late } = await timedOut();
      // A second key that ends later shows when the first would have been stored.
      const witness = gatedLoader();
      await cache.getOrRebuild('witness', witness.load, { loadTimeoutMs: 20, tags: 'other' }).catch(() => {});
      await between(cache);
      late.finish('late');
      witness.finish('seen');
      await expect.poll(() => cache.get('witness')).toBe('seen');
      expect(await cache.get('k')).toBe(expected);
    });
  });

  test('however often a key is written, two of its loads run at most', async () => {
    const cache = await suite.open();
    const loaders = [gatedLoader(), gatedLoader(), gatedLoader()];
    const calls = [];
    for (const loader of loaders.slice(0, 2)) {
      calls.push(cache.getOrRebuild('k', loader.load));
      await loader.started;
      await cache.invalidate('k');
    }
    calls.push(cache.getOrRebuild('k', loaders[2].load));
    await expect(cache.getOrRebuild('k', never, { waitMs: 30 })).rejects.toMatchObject({ code: 'WAIT_TIMEOUT' });
    expect(loaders[2].calls).toBe(0);
    loaders[0].finish(0);
    await loaders[2].started;
    loaders[1].finish(1);
    loaders[2].finish(2);
    expect(await Promise.all(calls)).toEqual([0, 1, 2]);
    await landed(cache);
    expect(await cache.get('k')).toBe(2);
  });

  describe('an invalidation with no scope', () => {
    const scopes = ['acme', 'globex'].map((tenant) => ({ scope: () => tenant, tags: 'plans' }));
    const readAll = (cache, value) =>
      Promise.all(scopes.map((scope) => cache.getOrRebuild('plan', () => value, scope)));

    test.each([
      ['a tag', (cache, options) => cache.invalidateTags('plans', options)],
      ['a key', (cache, options) => cache.invalidate('plan', options)],
    ])("of %s reaches every tenant, and a tenant's reaches no other", async (_, invalidate) => {
      const cache = await suite.open();
      await readAll(cache, 1);
      await cache.set('plan', 'shared');
      await invalidate(cache, { scope: () => 'acme' });
      expect(await readAll(cache, 2)).toEqual([2, 1]);
      await invalidate(cache, {});
      expect(await readAll(cache, 3)).toEqual([3, 3]);
    });
  });
}
