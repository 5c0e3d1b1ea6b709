import { createCache, HerdgateError, UsageError } from 'herdgate';
import { afterEach, expect, test, vi } from 'vitest';

afterEach(() => vi.useRealTimers());

test.each([
  [{ ttl: 60 }, /Unknown option "ttl"\. Did you mean ttlMs, in milliseconds\?/],
  [{ TTL_MS: 60 }, /Did you mean ttlMs/],
  [{ ttlSeconds: 60 }, /Did you mean ttlMs/],
  [{ tag: 'a' }, /Did you mean tags\?/],
  [{ colour: 1 }, /The options here are redis, namespace/],
  [{ ttlMs: -1 }, /ttlMs must be a number of milliseconds from 0 .* but is -1/],
  [{ ttlMs: '5m' }, /ttlMs must be a number of milliseconds.* but is "5m"/],
  [{ ttlMs: '' }, /ttlMs .* but is ""/],
  [{ ttlMs: Number.NaN }, /ttlMs .* but is NaN/],
  [{ waitMs: Number.POSITIVE_INFINITY }, /waitMs .* to 2147483647/],
  [{ jitter: 10 }, /jitter must be a share of the TTL from 0 to 1/],
  [{ fallback: [] }, /fallback must be a function/],
  [{ scope: 'tenant-1' }, /scope must be a function/],
  [{ memory: { max: 5 } }, /maxEntries, maxBytes/],
  [{ memory: false }, /nowhere to store/],
  [{ redis: 'redis://127.0.0.1:1' }, /namespace is required/],
  [{ redis: 'secret@localhost:6379' }, /^Option redis must be a URL such as redis:\/\/localhost:6379$/],
  [{ redis: { host: 'localhost' } }, /new Redis\(options\)/],
  [{ redis: { evalSha() {}, isOpen: true } }, /node-redis client\. Pass its URL/],
  ['redis://localhost', /Options must be an object/],
])('createCache(%j) names the fix', (options, message) => {
  expect(() => createCache(options)).toThrow(message);
  expect(() => createCache(options)).toThrow(UsageError);
});

test('a bad call rejects with an error that names the cause, and never throws', async () => {
  const cache = createCache();
  const loader = vi.fn();
  await expect(cache.getOrRebuild(7, loader)).rejects.toThrow('A key must be a string, but this one is 7');
  await expect(cache.getOrRebuild('k'.repeat(9000), loader)).rejects.toThrow(/8192 characters, but this one has 9000/);
  await expect(cache.getOrRebuild('k', Promise.resolve())).rejects.toThrow(/Pass `\(\) => work\(\)`/);
  await expect(cache.getOrRebuild('k', loader, 60)).rejects.toThrow(/Options must be an object/);
  await expect(cache.getOrRebuild('k', loader, { tags: [undefined] })).rejects.toThrow(/A tag must be a string/);
  await expect(cache.getOrRebuildMany('k', loader)).rejects.toThrow(/must be an array/);
  await expect(cache.invalidate(undefined)).rejects.toBeInstanceOf(HerdgateError);
  await expect(cache.set('k', 1, { waitMs: 1 })).rejects.toMatchObject({ code: 'INVALID_OPTION' });
  expect(() => cache.on('hit', loader)).toThrow(/The events are result/);
  expect(loader).not.toHaveBeenCalled();
});

test('numbers from the environment work, and so do the fake timers of an app’s tests', async () => {
  vi.useFakeTimers();
  const cache = createCache({ ttlMs: '60000', jitter: '0', earlyRefresh: 'false', staleMs: undefined });
  await cache.invalidate('k');
  await cache.getOrRebuild('k', () => 1);
  vi.advanceTimersByTime(59_999);
  expect(await cache.get('k')).toBe(1);
  vi.advanceTimersByTime(2);
  expect(await cache.get('k')).toBeUndefined();
});

test('jitter spreads expiries over its share of the TTL, and never lengthens one', async () => {
  vi.useFakeTimers();
  const cache = createCache({ ttlMs: 1000 });
  const keys = Array.from({ length: 400 }, (_, i) => `k${i}`);
  await Promise.all(keys.map((key) => cache.set(key, 1)));
  const freshAfter = async (ms) => {
    vi.advanceTimersByTime(ms);
    return (await Promise.all(keys.map((key) => cache.get(key)))).filter(Boolean).length;
  };
  expect(await freshAfter(899)).toBe(400);
  expect(Math.abs((await freshAfter(51)) - 200)).toBeLessThan(100);
  expect(await freshAfter(51)).toBe(0);
});
