import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { setTimeout as sleep, setImmediate as turn } from 'node:timers/promises';
import fc from 'fast-check';
import {
  ClosedError,
  CONFLICT,
  ConflictError,
  createLocks,
  LockLostError,
  LockTimeoutError,
  memoryStore,
  RunOnce,
  retryOnConflict,
  StoreUnavailableError,
} from 'herdgate/lock';
import { describe, expect, test, vi } from 'vitest';
import { gate } from '../support/gate.js';

const nothing = () => {};
const block = (ms: number) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

function record(locks, name: string) {
  const events = [];
  locks.on(name, (event) => events.push(event));
  return events;
}

describe('withLock', () => {
  test("passes on the callback's own error, and releases", async () => {
    const locks = createLocks();
    const failure = new Error('mine');
    await expect(locks.withLock('k', () => Promise.reject(failure))).rejects.toBe(failure);
    expect(await locks.withLock('k', () => 1, { waitMs: 0 })).toBe(1);
  });

  test('serves 100,000 waiters in order, half of them leaving from the middle', async () => {
    const locks = createLocks({ waitMs: Infinity });
    const lease = await locks.acquire('k');
    const controller = new AbortController();
    const order: number[] = [];
    const calls = Array.from({ length: 100_000 }, (_, at) =>
      locks.withLock('k', () => order.push(at), { signal: at % 2 ? controller.signal : undefined }).catch(nothing),
    );
    expect((await locks.inspect('k')).waiters).toBe(100_000);
    controller.abort();
    await lease.release();
    await Promise.all(calls);
    expect(order).toHaveLength(50_000);
    expect(order.every((at, index) => at === index * 2)).toBe(true);
  });

  test('a waiter inherits the place of one that gave up', async () => {
    const store = memoryStore();
    const [a, b, c] = [1, 2, 3].map(() => createLocks({ store }));
    const lease = await a.acquire('k');
    const order: string[] = [];
    const impatient = b.acquire('k', { waitMs: 10 });
    const calls = [c.withLock('k', () => order.push('c')), b.withLock('k', () => order.push('b'))];
    await expect(impatient).rejects.toBeInstanceOf(LockTimeoutError);
    await lease.release();
    await Promise.all(calls);
    expect(order).toEqual(['b', 'c']);
  });

  test('rejects when a blocked event loop outlasted the lease', async () => {
    const locks = createLocks({ leaseMs: 100 });
    const lost = record(locks, 'lost');
    await expect(locks.withLock('k', () => block(120))).rejects.toBeInstanceOf(LockLostError);
    expect(lost).toMatchObject([{ key: 'k', error: { code: 'LOCK_LOST' } }]);
  });

  test('maxHoldMs aborts the holder before the next one enters', async () => {
    const locks = createLocks();
    const hung = await locks.acquire('k', { maxHoldMs: 30 });
    expect(await locks.withLock('k', () => hung.signal.aborted)).toBe(true);
    expect(() => hung.assertHeld()).toThrow(/maxHoldMs/);
  });

  test('no mix of kinds, aborts and processes breaks the rule or leaves a claim', async () => {
    const call = fc.record({
      process: fc.nat(2),
      keys: fc.shuffledSubarray(['a', 'b'], { minLength: 1 }),
      permits: fc.constantFrom(1, 2, 3, Infinity),
      waitMs: fc.constantFrom(0, 30_000, 30_000),
      startAfter: fc.nat(5),
      holdFor: fc.nat(3),
      abortAfter: fc.option(fc.nat(8)),
    });
    const turns = async (count: number) => {
      for (let done = 0; done < count; done++) await turn();
    };
    const property = fc.asyncProperty(fc.array(call, { maxLength: 40, size: 'max' }), async (calls) => {
      const store = memoryStore();
      const processes = [1, 2, 3].map(() => createLocks({ store }));
      const inside = { a: [], b: [] };
      const run = async ({ process, keys, permits, waitMs, startAfter, holdFor, abortAfter }) => {
        await turns(startAfter);
        const controller = new AbortController();
        if (abortAfter !== null) turns(abortAfter).then(() => controller.abort('aborted'));
        const work = async () => {
          for (const key of keys) {
            expect(inside[key].push(permits)).toBeLessThanOrEqual(permits);
            expect(new Set(inside[key]).size).toBe(1);
          }
          await turns(holdFor);
          for (const key of keys) inside[key].pop();
        };
        const kind = permits === Infinity ? { mode: 'read' } : { permits };
        await processes[process].withLock(keys, work, { ...kind, waitMs, signal: controller.signal }).catch((error) => {
          if (error !== 'aborted' && !(waitMs === 0 && error instanceof LockTimeoutError)) throw error;
        });
      };
      await Promise.all(calls.map(run));
      await turn();
      for (const locks of processes) {
        for (const key of ['a', 'b']) expect(await locks.inspect(key)).toEqual({ holders: [], waiters: 0 });
      }
    });
    await fc.assert(property, { seed: 5, numRuns: 100 });
  });
});

describe('a lease', () => {
  test('is released by `await using`, and is not held afterwards', async () => {
    const locks = createLocks();
    const use = async () => {
      await using lease = await locks.acquire('k');
      expect(await locks.tryAcquire('k')).toBeNull();
      return lease;
    };
    const lease = await use();
    expect(() => lease.assertHeld()).toThrow(LockLostError);
    expect(lease.signal.aborted).toBe(false);
    expect((await locks.inspect('k')).holders).toEqual([]);
  });

  test('lets its owner in again through any depth, with the same fence', async () => {
    const locks = createLocks({ waitMs: 0 });
    await locks.withLock('a', (a) =>
      locks.withLock(
        'b',
        async (b) => {
          await using both = await locks.acquire(['c', 'a'], { owner: b });
          expect(both.keys).toEqual(['a', 'c']);
          expect(both.fenceOf('a')).toBe(a.fence);
          expect(() => both.fence).toThrow(/fenceOf/);
          await expect(a.downgrade()).rejects.toThrow(/entered again/);
        },
        { owner: a },
      ),
    );
    expect(locks.stats().held).toBe(0);
  });

  test('cannot be upgraded, used after its release, or used on other locks', async () => {
    const locks = createLocks();
    const reader = await locks.acquire('k', { mode: 'read' });
    await expect(locks.acquire('k', { owner: reader })).rejects.toThrow(/read lock, which cannot be upgraded/);
    await expect(createLocks().acquire('k', { owner: reader })).rejects.toThrow(/another createLocks/);
    await reader.release();
    await expect(locks.acquire('k', { owner: reader })).rejects.toBeInstanceOf(LockLostError);
    await expect(locks.withLock('k', (lease) => lease.downgrade(), { permits: 2 })).rejects.toThrow(/semaphore/);
  });

  test('lets local readers in when it is downgraded', async () => {
    const locks = createLocks();
    await using lease = await locks.acquire('k');
    const reader = locks.withLock('k', () => 'read', { mode: 'read' });
    await lease.downgrade();
    expect(await reader).toBe('read');
  });

  test('of a multi-lock is refused if its first key was lost during the wait', async () => {
    const locks = createLocks();
    const b = await locks.acquire('b');
    const both = locks.acquire(['a', 'b'], { maxHoldMs: 20 }).catch((error) => error);
    await expect.poll(() => locks.stats().lost).toBe(1);
    await b.release();
    expect(await both).toMatchObject({ code: 'LOCK_LOST', key: 'a' });
    expect(locks.stats().held).toBe(0);
  });
});

describe('a failing store', () => {
  const outage = new StoreUnavailableError('down');

  test("hides no callback's error behind a failed release, which is tried again", async () => {
    const store = memoryStore();
    const locks = createLocks({ store });
    const failed = record(locks, 'releaseFailed');
    vi.spyOn(store, 'release').mockRejectedValueOnce(outage).mockRejectedValueOnce(outage);
    await expect(locks.withLock('k', () => Promise.reject('mine'))).rejects.toBe('mine');
    expect(await locks.withLock('k', () => 'in', { waitMs: 5000 })).toBe('in');
    expect(failed).toMatchObject([{ key: 'k', error: outage }]);
  });

  test('gives an error that is no outage to every waiter at once', async () => {
    const store = memoryStore();
    const locks = createLocks({ store, waitMs: Infinity });
    vi.spyOn(store, 'acquire').mockRejectedValue('broken');
    const results = await Promise.allSettled([locks.acquire('k'), locks.acquire('k')]);
    expect(results).toMatchObject([{ reason: 'broken' }, { reason: 'broken' }]);
  });

  test('grants nothing by a hand-over that is older than the lease', async () => {
    const store = memoryStore();
    const lease = await createLocks({ store }).acquire('k');
    const asked = vi.spyOn(store, 'acquire');
    const waiting = createLocks({ store }).tryAcquire('k', { waitMs: 50 });
    asked.mock.calls[0][0].handOver({ granted: true, fence: 1n }, performance.now() - 30_000);
    expect(await waiting).toBeNull();
    await lease.release();
  });

  test('ends a lease that it reports as gone', async () => {
    const store = memoryStore();
    const asked = vi.spyOn(store, 'acquire');
    const lease = await createLocks({ store }).acquire('k');
    asked.mock.calls[0][0].lose(outage);
    expect(lease.signal.reason).toMatchObject({ code: 'LOCK_LOST', cause: outage });
  });

  test('has a holder check again if it is woken during a renewal, whose answer may be older', async () => {
    const store = memoryStore();
    const [asked, renewed] = [vi.spyOn(store, 'acquire'), vi.spyOn(store, 'renew')];
    const lease = await createLocks({ store, leaseMs: 3_600_000, logger: false }).acquire('k');
    const slow = gate<boolean>();
    renewed.mockReturnValueOnce(slow.opened).mockResolvedValueOnce(false);
    for (const _ of [1, 2, 3]) asked.mock.calls[0][0].wake();
    slow.open(true);
    await once(lease.signal, 'abort');
    expect(renewed).toHaveBeenCalledTimes(2);
  });

  test('frees every key of a multi-lock that it could not detach', async () => {
    const store = memoryStore();
    const locks = createLocks({ store, logger: false });
    const lease = await locks.acquire(['a', 'b']);
    vi.spyOn(store, 'transfer').mockRejectedValueOnce(outage);
    await expect(lease.detach()).rejects.toBe(outage);
    expect(lease.signal.aborted).toBe(true);
    expect(await locks.list()).toEqual([]);
  });

  test('that lacks the optional methods says so at once', async () => {
    const store = Object.assign(memoryStore(), { list: undefined, forceRelease: undefined, transfer: undefined });
    const locks = createLocks({ store });
    const token = await createLocks().withLock('k', (lease) => lease.detach());
    for (const call of [() => locks.list(), () => locks.forceRelease('k'), () => locks.resume(token)]) {
      await expect(call()).rejects.toMatchObject({ code: 'UNSUPPORTED' });
    }
  });

  test("does not lose a finished job's record to a blip", async () => {
    const store = memoryStore();
    const locks = createLocks({ store });
    await locks.runOnce('job', 1, () => void vi.spyOn(store, 'writeJob').mockRejectedValueOnce(outage));
    expect(await locks.runOnce('job', 1, nothing)).toEqual({ ran: false, reason: 'done' });
  });
});

describe('segments and jobs', () => {
  test('every segment is used, each by one caller at a time', async () => {
    const locks = createLocks();
    const busy = new Set<number>();
    let most = 0;
    const work = async (segment: number) => {
      expect(busy.has(segment)).toBe(false);
      most = Math.max(most, busy.add(segment).size);
      await sleep(1);
      busy.delete(segment);
    };
    await Promise.all(Array.from({ length: 100 }, () => locks.withSegment('k', 5, work, { skip: (at) => at === 2 })));
    expect(most).toBe(4);
  });

  test('a search for a segment ends with the wait, the signal, or nothing to search', async () => {
    const locks = createLocks();
    await using _all = await locks.acquire(['k#0', 'k#1']);
    for (const waitMs of [0, 5])
      await expect(locks.withSegment('k', 2, nothing, { waitMs })).rejects.toThrow(LockTimeoutError);
    await expect(locks.withSegment('k', 3, nothing, { signal: AbortSignal.abort('no') })).rejects.toBe('no');
    await expect(locks.withSegment('k', 2, nothing, { skip: new Set([0, 1]) })).rejects.toThrow(/leaves none/);
  });

  test('pairs of job and run id do not collide, and a Date is its instant', async () => {
    const locks = createLocks();
    const runs = [
      ['a@b', 'c'],
      ['a', 'b@c'],
      ['a', 'b%0040c'],
      ['a', new Date(1000)],
      ['a', new Date(2000)],
      ['a', new Date(2000)],
    ];
    const ran = [];
    for (const [job, id] of runs) ran.push((await locks.runOnce(job, id, nothing)).ran);
    expect(ran).toEqual([true, true, true, true, true, false]);
  });
});

test('a run id that is the present millisecond is reported', async () => {
  const logger = { warn: vi.fn() };
  await createLocks({ logger }).runOnce('job', Date.now() - 5000, nothing);
  expect(logger.warn).not.toHaveBeenCalled();
  for (const now of [Date.now, () => new Date().toISOString()]) {
    logger.warn.mockClear();
    const locks = createLocks({ logger });
    await expect
      .poll(() => locks.runOnce('job', now(), nothing).then(() => logger.warn.mock.calls.join()))
      .toMatch(/everyMs/);
  }
});

describe('retryOnConflict', () => {
  test('makes every concurrent update count', async () => {
    const row = { version: 0 };
    const update = async () => {
      const { version } = row;
      await turn();
      return row.version === version ? ++row.version : CONFLICT;
    };
    await Promise.all(Array.from({ length: 10 }, () => createLocks().retryOnConflict(update)));
    expect(row.version).toBe(10);
  });

  test('is bounded, and retries only the errors that it is told to', async () => {
    const stale = new Error('stale');
    const attempt = vi.fn(() => Promise.reject(stale));
    await expect(retryOnConflict(attempt)).rejects.toBe(stale);
    const error = await retryOnConflict(attempt, { attempts: 3, isConflict: (e) => e === stale }).catch((e) => e);
    expect(error).toBeInstanceOf(ConflictError);
    expect(error.cause).toBe(stale);
    expect(attempt.mock.calls).toEqual([[1], [1], [2], [3]]);
  });

  test('stops in a pause when it is aborted', async () => {
    const options = { delayMs: 600_000, maxDelayMs: 600_000, signal: AbortSignal.timeout(5) };
    await expect(retryOnConflict(() => CONFLICT, options)).rejects.toMatchObject({ name: 'TimeoutError' });
  });
});

describe('events and stats', () => {
  test('count each outcome, and name the contended key', async () => {
    const locks = createLocks({ name: 'stock', namespace: 'shop' });
    const [waits, releases] = [record(locks, 'wait'), record(locks, 'release')];
    await locks.withLock('hot', async () => {
      await locks.tryAcquire('hot');
      await locks.acquire('hot', { waitMs: 30, mode: 'read', name: 'report' }).catch(nothing);
      await locks.acquire('hot', { signal: AbortSignal.abort() }).catch(nothing);
    });
    expect(waits).toMatchObject([
      { key: 'hot', name: 'stock', kind: 'mutex', outcome: 'acquired', contended: false },
      { outcome: 'busy', contended: true },
      { name: 'report', kind: 'read', outcome: 'timeout', contended: true },
      { outcome: 'aborted' },
    ]);
    expect(waits[2].waitMs).toBeGreaterThan(25);
    expect(releases).toMatchObject([{ key: 'hot', lost: false }]);
    expect(releases[0].holdMs).toBeGreaterThan(25);
    const contended = [{ key: 'hot', waits: 2 }];
    expect(locks.stats()).toMatchObject({ acquired: 1, busy: 1, timeouts: 1, aborted: 1, held: 0, contended });
    expect(locks.namespace).toBe('shop');
  });

  test("the wait event and the callback run in their own caller's context", async () => {
    const locks = createLocks();
    const context = new AsyncLocalStorage<number>();
    const seen = [];
    locks.on('wait', () => seen.push(context.getStore()));
    const calls = [1, 2, 3].map((id) => context.run(id, () => locks.withLock('k', () => context.getStore())));
    expect(await Promise.all(calls)).toEqual([1, 2, 3]);
    expect(seen).toEqual([1, 2, 3]);
    context.disable();
  });
});

describe('close', () => {
  test('rejects waiters, lets a running callback finish, and frees the rest', async () => {
    const store = memoryStore();
    const [locks, other] = [createLocks({ store }), createLocks({ store })];
    const [started, finish] = [gate(), gate<string>()];
    const running = locks.withLock('k', () => {
      started.open();
      return finish.opened;
    });
    const lease = await locks.acquire('leader');
    await started.opened;
    const waiting = locks.acquire('k');
    const closed = locks.close();
    await expect(waiting).rejects.toBeInstanceOf(ClosedError);
    await expect(locks.acquire('new')).rejects.toBeInstanceOf(ClosedError);
    await sleep(10);
    expect(await other.tryAcquire('k')).toBeNull();
    finish.open('done');
    expect(await running).toBe('done');
    await closed;
    expect(lease.signal.aborted).toBe(true);
    expect(await other.withLock(['k', 'leader'], () => 'in', { waitMs: 0 })).toBe('in');
    await other.close();
    expect(() => createLocks({ store })).toThrow(/was closed/);
  });

  test('aborts a callback that outlasts the grace', async () => {
    const locks = createLocks();
    const running = locks.withLock('k', ({ signal }) => once(signal, 'abort')).catch((error) => error);
    await turn();
    await locks.close({ graceMs: 5 });
    expect(await running).toBeInstanceOf(LockLostError);
  });
});

test.each([
  [(locks) => locks.withLock(undefined, nothing), /lock name must be a string, but this one is undefined/],
  [(locks) => locks.withLock([], nothing), /1 to 1000 names/],
  [(locks) => locks.withLock('k', Promise.resolve()), /Pass `\(\) => work\(\)`/],
  [(locks) => locks.acquire('k', { wait: 5 }), /Did you mean waitMs/],
  [(locks) => locks.acquire('k', { leaseMs: 30 }), /leaseMs must be a number of milliseconds from 100/],
  [(locks) => locks.acquire('k', { mode: 'read', permits: 2 }), /not both/],
  [(locks) => locks.acquire('k', { permits: 0 }), /permits must be a whole number/],
  [(locks) => locks.acquire('k', { owner: 'me' }), /owner must be a lease/],
  [(locks) => locks.withSegment('k', 1.5, nothing), /segments must be a whole number/],
  [(locks) => locks.runOnce('job', undefined, nothing), /run id must be a string/],
  [(locks) => locks.runOnce('job', new Date('never'), nothing), /invalid Date/],
  [(locks) => locks.runOnce('job', new Date(1), nothing), /Date with milliseconds.*\{ everyMs \}/],
  [(locks) => locks.runOnce('job', {}, nothing), /everyMs must be a number of milliseconds/],
  [(locks) => locks.runOnce('job', { everyMs: 60 }, nothing), /everyMs must be a number of milliseconds from 100/],
  [(locks) => locks.runOnce('job', { every: 60_000 }, nothing), /Did you mean everyMs/],
  [(locks) => locks.runOnce('job', { everyMs: 60_000, waitMs: 5 }, nothing), /Unknown option "waitMs"/],
  [(locks) => locks.runOnce('job', 1, ({ lease }) => lease.detach()), /job's lease cannot be detached/],
  [
    (locks) => locks.withLock('k', (owner) => locks.withLock('k', (lease) => lease.detach(), { owner })),
    /entered again/,
  ],
  [(locks) => locks.withLock('k', (lease) => lease.detach({ leaseMs: 30 })), /leaseMs must be/],
  [(locks) => locks.resume(Promise.resolve('hg1.')), /not a token.*await lease.detach/],
  [(locks) => locks.resume('hg1.bm90IGpzb24'), /not a token/],
  [(locks) => locks.resume(`hg1.${btoa('["n","1|x",100,"k"]')}`), /not a token/],
  [(locks) => locks.list(/k/), /prefix must be a string/],
  [(locks) => locks.list('', { limit: 10_001 }), /limit must be a whole number from 1 to 10000/],
  [async (locks) => RunOnce({ locks })({}, 'run', { value: nothing }), /everyMs must be/],
  [async () => createLocks({ store: {} }), /store must be a lock store/],
])('bad input %# is refused by name', async (call, message) => {
  await expect(call(createLocks())).rejects.toThrow(message);
});
