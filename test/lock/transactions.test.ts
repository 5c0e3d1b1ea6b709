import { setImmediate as turn } from 'node:timers/promises';
import { createCache, transactional } from 'herdgate';
import { createLocks, LockLostError, LockTimeoutError, memoryStore } from 'herdgate/lock';
import { expect, onTestFinished, test } from 'vitest';
import { ambient } from '../../src/base/ambient.js';
import { currentTransaction, runTransaction } from '../../src/base/transaction.js';
import { gate } from '../support/gate.js';

const nothing = () => {};

function open() {
  const store = memoryStore();
  const [locks, other] = [1, 2].map(() => createLocks({ store, logger: false, waitMs: 5000 }));
  onTestFinished(() => expect(locks.stats()).toMatchObject({ held: 0, waiting: 0, running: 0 }));
  return { locks, other, held: async () => (await other.list()).map(({ key }) => key) };
}

test('a callback is under a lock, and what it leaves running is not', async () => {
  const { locks } = open();
  const isUnderLock = () => ambient.current?.lock?.isOpen === true;
  // biome-ignore lint/suspicious/noThenProperty: stands for a query builder
  const lazy = () => ({ then: (resolve) => resolve(isUnderLock()) });
  const later = gate();
  const [left] = await locks.withLock('k', () => [later.opened.then(isUnderLock)]);
  const inside = await Promise.all([
    locks.withLock('k', () => turn().then(later.open).then(isUnderLock)),
    locks.withLock('lazy', lazy),
    locks.withSegment('k', 2, isUnderLock),
    locks.runOnce('job', 1, isUnderLock).then(({ value }) => value),
  ]);
  expect([inside, await left, isUnderLock()]).toEqual([[true, true, true, true], false, false]);
});

test('a cache that is first created under a lock takes no stale value there', async () => {
  const { locks } = open();
  const value = await locks.withLock('k', async () => {
    const cache = createCache({ staleMs: 60_000 });
    onTestFinished(() => cache.close());
    await cache.set('k', 'old');
    await cache.invalidate('k', { keepStale: true });
    return cache.getOrRebuild('k', () => 'new');
  });
  expect(value).toBe('new');
});

test.each(['commit', 'rollback'])('locks are held until after the invalidations of a %s', async (end) => {
  const { locks, held } = open();
  let heldAtInvalidation: string[];
  const outcome = transactional(async () => {
    await transactional(() => locks.withLock(['a', 'b'], nothing));
    await locks.withSegment('s', 1, () => Promise.reject('failed')).catch(nothing);
    await (await locks.acquire('bare')).release();
    currentTransaction().afterEnd(async () => {
      heldAtInvalidation = await held();
    });
    if (end === 'rollback') throw end;
    return end;
  });
  expect(await outcome.catch((error) => error)).toBe(end);
  expect([heldAtInvalidation, await held()]).toEqual([['a', 'b', 's#0'], []]);
});

test('a transaction that holds no locks, or has ended, keeps none', async () => {
  const { locks, held } = open();
  expect(await runTransaction(() => locks.withLock('k', nothing).then(held), false)).toEqual([]);
  const finish = gate();
  const [left] = await transactional(() => [locks.withLock('k', () => finish.opened)]);
  finish.open();
  await left;
  expect(await held()).toEqual([]);
});

test('the transaction takes its lock again, ahead of others, and its branches take turns', async () => {
  const { locks } = open();
  const order: string[] = [];
  const enter = (name: string, keys: string | string[] = 'k') =>
    locks.withLock(keys, async () => {
      order.push(name);
      await turn();
      order.push(name);
    });
  const started = gate();
  const outsider = started.opened.then(() => transactional(() => enter('x')));
  await transactional(async () => {
    const first = enter('1');
    started.open();
    await started.opened.then(nothing);
    await Promise.all([first, enter('2'), enter('3', ['a', 'k'])]);
    await (await locks.tryAcquire('k')).release();
    await locks.withLock('k', () => expect(locks.acquire('k', { waitMs: 5 })).rejects.toThrow(LockTimeoutError));
    await enter('4');
  });
  await outsider;
  expect(order.join('')).toBe('11223344xx');
  expect(locks.stats().acquired).toBe(3);
});

test('it uses its segment and its permit again, and stays within the permits', async () => {
  const { locks, other, held } = open();
  await using _foreign = await other.acquire('pool', { permits: 3 });
  await transactional(async () => {
    for (let calls = 0; calls < 5; calls++) await locks.withSegment('s', 100, nothing);
    expect(await held()).toHaveLength(2);
    let [inside, most] = [0, 0];
    const work = async () => {
      most = Math.max(most, ++inside);
      await turn();
      inside--;
    };
    await Promise.all(Array.from({ length: 10 }, () => locks.withLock('pool', work, { permits: 3 })));
    expect(most).toBe(2);
  });
});

test('its read lock is not upgraded', async () => {
  const { locks } = open();
  const upgrade = () => locks.withLock('k', nothing, { mode: 'read' }).then(() => locks.withLock('k', nothing));
  await expect(transactional(upgrade)).rejects.toThrow(/read lock, which cannot be upgraded/);
});

test('a lock that is lost before the end fails the transaction, and is not taken afresh', async () => {
  const { locks, other } = open();
  let again: unknown;
  const outcome = transactional(async () => {
    await locks.withLock('k', nothing);
    await other.forceRelease('k');
    again = await locks.withLock('k', nothing).catch((error) => error);
  });
  await expect(outcome).rejects.toBeInstanceOf(LockLostError);
  expect(again).toBeInstanceOf(LockLostError);
});

test('close() gives the transaction its grace', async () => {
  const { locks, held } = open();
  const { closed } = await transactional(async () => {
    await locks.withLock('k', nothing);
    const closing = locks.close();
    for (let turns = 0; turns < 3; turns++) await turn();
    expect(await held()).toEqual(['k']);
    return { closed: closing };
  });
  await closed;
});
