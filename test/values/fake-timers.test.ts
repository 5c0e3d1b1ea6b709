// One cache that outlives the fake timers of several tests, as a module's cache does.
import { setTimeout as sleep } from 'node:timers/promises';
import { ModernFakeTimers } from '@jest/fake-timers';
import { createCache } from 'herdgate';
import { afterEach, describe, expect, test, vi } from 'vitest';

// Vitest itself needs these two.
const jest = new ModernFakeTimers({
  global: globalThis,
  config: { fakeTimers: { doNotFake: ['nextTick', 'queueMicrotask'] } },
});
const cache = createCache({ jitter: 0, earlyRefresh: false, logger: false });
const hang = () => new Promise(() => {});
let keys = 0;

describe.each([
  ['Vitest', vi],
  ['Jest', jest],
])('%s', (_, timers) => {
  afterEach(() => void timers.useRealTimers());

  /** Whether a key that is set now is still there, each time the result is called. Four reads take the fastest path. */
  async function setFor(ttlMs) {
    const key = `key${keys++}`;
    await cache.set(key, 'old', { ttlMs });
    const isKept = async () => (await cache.getOrRebuild(key, () => 'new')) === 'old';
    for (let read = 0; read < 4; read++) await isKept();
    return isKept;
  }

  test.each([undefined, 0, 4e12, undefined])('an entry lasts exactly its TTL, from the date %s', async (now) => {
    timers.useFakeTimers(now === undefined ? {} : { now });
    const isKept = await setFor(3_600_000);
    timers.advanceTimersByTime(3_599_999);
    expect(await isKept()).toBe(true);
    timers.advanceTimersByTime(1);
    expect(await isKept()).toBe(false);
  });

  test('time that passes just after the install, or just before the removal, counts', async () => {
    const [first, lasting] = [await setFor(60_000), await setFor(200_000)];
    timers.useFakeTimers();
    timers.advanceTimersByTime(61_000);
    expect(await first()).toBe(false);
    const second = await setFor(60_000);
    timers.advanceTimersByTime(61_000);
    timers.useRealTimers();
    expect([await second(), await lasting()]).toEqual([false, true]);
  });

  test('real time counts again after the removal', async () => {
    timers.useFakeTimers();
    timers.advanceTimersByTime(3_600_000);
    await setFor(1);
    timers.useRealTimers();
    const key = `key${keys++}`;
    await cache.set(key, 'old', { ttlMs: 10 });
    await sleep(25);
    expect(await cache.get(key)).toBeUndefined();
  });

  test.each(['useRealTimers', 'clearAllTimers'])(
    'timeouts fire after %s dropped a pending timer',
    async (drop) => {
      await sleep(30);
      timers.useFakeTimers();
      await cache.getOrRebuild(`key${keys++}`, async () => 'quick');
      timers[drop]();
      timers.useFakeTimers();
      const key = `key${keys++}`;
      const errors = [{ loadTimeoutMs: 5000 }, { waitMs: 4995 }].map((options) =>
        cache.getOrRebuild(key, hang, options).catch((error) => error.code),
      );
      await timers.advanceTimersByTimeAsync(4990);
      expect(await Promise.race([...errors, 'pending'])).toBe('pending');
      await timers.advanceTimersByTimeAsync(15);
      expect(await Promise.all(errors)).toEqual(['LOAD_TIMEOUT', 'WAIT_TIMEOUT']);
      timers.useRealTimers();
      await expect(cache.getOrRebuild(`key${keys++}`, hang, { loadTimeoutMs: 50 })).rejects.toThrow('within 50 ms');
    },
    10_000,
  );
});
