// A suspended machine's wall clock goes on, while its monotonic clock and its timers stand still.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks, LockLostError, LockTimeoutError, memoryStore, StoreUnavailableError } from 'herdgate/lock';
import { expect, test, vi } from 'vitest';

const HOUR = 3_600_000;
const realNow = Date.now;
let offsetMs = 0;
Date.now = () => realNow() + offsetMs;

function stepWallClock(ms: number) {
  offsetMs += ms;
}

const open = (options = {}) => createLocks({ logger: false, leaseMs: HOUR, ...options });
/** Timers are made only for what lasts 20 ms. */
const untilTimersAreSet = () => sleep(40);

test('assertHeld throws at once, and withLock rejects', async () => {
  const locks = open({ leaseMs: 1000 });
  const lease = await locks.acquire('k');
  stepWallClock(2000);
  expect(() => lease.assertHeld()).toThrow(LockLostError);
  await expect(locks.withLock('k', () => stepWallClock(2000))).rejects.toBeInstanceOf(LockLostError);
});

test.each([
  [{}, /ran out/],
  [{ leaseMs: 100 * HOUR, maxHoldMs: HOUR }, /maxHoldMs/],
])('the signal aborts though nobody asks: %o', async (options, reason) => {
  const lease = await open(options).acquire('k');
  await untilTimersAreSet();
  stepWallClock(2 * HOUR);
  await once(lease.signal, 'abort');
  expect(lease.signal.reason.message).toMatch(reason);
});

test('a lease that still stands is renewed at once', async () => {
  const locks = open();
  const lease = await locks.acquire('k');
  await untilTimersAreSet();
  stepWallClock(0.9 * HOUR);
  await expect.poll(() => locks.stats().renewals).toBe(1);
  stepWallClock(0.9 * HOUR);
  lease.assertHeld();
});

test('a wait ends', async () => {
  const locks = open({ leaseMs: 100 * HOUR });
  await locks.acquire('k');
  const waiting = locks.acquire('k', { waitMs: HOUR });
  await untilTimersAreSet();
  stepWallClock(2 * HOUR);
  await expect(waiting).rejects.toBeInstanceOf(LockTimeoutError);
});

test('a grant that was on its way is asked for again', async () => {
  const store = memoryStore();
  const acquire = store.acquire.bind(store);
  const asked = vi.spyOn(store, 'acquire');
  asked.mockImplementationOnce((claim) => acquire(claim).finally(() => stepWallClock(2 * HOUR)));
  (await open({ store, waitMs: Infinity }).acquire('k')).assertHeld();
  expect(asked).toHaveBeenCalledTimes(2);
});

test("a job's record runs out", async () => {
  const locks = open();
  await locks.runOnce('job', 1, () => {}, { retainMs: HOUR });
  stepWallClock(2 * HOUR);
  expect((await locks.runOnce('job', 1, () => {})).ran).toBe(true);
});

test('a wall clock that steps back extends neither a lease nor a wait', async () => {
  const store = memoryStore();
  vi.spyOn(store, 'renew').mockRejectedValue(new StoreUnavailableError('down'));
  const locks = open({ store });
  const [lease] = await Promise.all([locks.acquire('short', { leaseMs: 200 }), locks.acquire('long')]);
  const waiting = locks.acquire('long', { waitMs: 200 });
  stepWallClock(-HOUR);
  await expect(waiting).rejects.toBeInstanceOf(LockTimeoutError);
  expect(() => lease.assertHeld()).toThrow(LockLostError);
});
