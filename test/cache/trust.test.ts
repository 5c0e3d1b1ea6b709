import { expect, test } from 'vitest';
import {
  EVERYONE,
  isUsable,
  judgeFailure,
  judgeHandOver,
  judgeLoad,
  judgeReading,
  NO_WRITES,
  NOBODY,
  trustedUntil,
} from '../../src/cache-aside/local/trust.js';

/** Loaded from 80 to 100, known to be current at 100, fresh until 1,100 and kept until 1,600. Frozen, as are the rest. */
const entry = (fields = {}) =>
  Object.freeze({
    version: 1,
    since: 100,
    storedAt: 100,
    loadMs: 20,
    ttlMs: 1000,
    keepMs: 500,
    expiresAt: 1100,
    ...fields,
  });
const subscription = (fields = {}) =>
  Object.freeze({ isLive: true, subscribedAt: 50, heardAt: 700, noticeMs: 3000, ...fields });
const WRITES = {
  none: NO_WRITES,
  removed: Object.freeze({ ...NO_WRITES, isRemoved: true }),
  expired: Object.freeze({ ...NO_WRITES, expiredAt: 200 }),
  held: Object.freeze({ ...NO_WRITES, isHeld: true }),
};

test.each([
  ['without Redis', {}, undefined, EVERYONE],
  ['while live: until a dead subscriber would be noticed', {}, subscription(), 3700],
  ['while lost: outageTtlMs after the last word', {}, subscription({ isLive: false }), 1700],
  ['from before a live subscription: not at all', {}, subscription({ subscribedAt: 150 }), NOBODY],
  ['from before a lost one: from when it was read', {}, subscription({ subscribedAt: 150, isLive: false }), 1100],
  ['that Redis does not have: from when it was stored', { version: 0, storedAt: 300 }, subscription(), 1300],
])('an entry is trusted %s', (_, fields, state, until) => {
  expect(trustedUntil(entry(fields), state, 1000)).toBe(until);
});

test.each([
  ['none', 1099, 0, true],
  ['none', 1100, 0, false],
  ['none', 1299, 200, true],
  ['none', 1600, 9000, false],
  ['removed', 300, 9000, false],
  ['expired', 300, 0, false],
  ['expired', 699, 9000, true],
  ['expired', 700, 9000, false],
  ['held', 300, 0, true],
])('after writes: %s, at %i, with staleMs %i, an old entry is usable: %s', (writes, now, staleMs, usable) => {
  expect(isUsable(entry(), WRITES[writes], now, staleMs)).toBe(usable);
});

test.each([
  ['none', 300, true, EVERYONE],
  ['none', 1200, true, NOBODY],
  ['held', 300, true, EVERYONE],
  ['removed', 300, false, 100],
  ['expired', 300, false, 100],
  ['removed', 1200, false, NOBODY],
])('a reading, after writes: %s, at %i', (writes, now, keep, cutoff) => {
  expect(judgeReading(entry(), WRITES[writes], now)).toEqual({ keep, cutoff });
});

test.each([
  ['none', 100],
  ['removed', 80],
  ['expired', 80],
  ['held', 80],
])('a hand-over, after writes: %s', (writes, cutoff) => {
  expect(judgeHandOver(entry(), 100, WRITES[writes])).toEqual({ keep: false, cutoff });
});

const unstored = { version: 0, since: 80 };
test.each([
  ['that Redis stored', {}, {}, true, 1100],
  ['with no TTL', { ttlMs: 0, expiresAt: 100 }, { endedAt: 95 }, true, 95],
  ['that Redis refused', unstored, { isRefused: true }, false, 80],
  ['that a write followed', {}, { writes: WRITES.removed }, false, 100],
  ['without Redis', unstored, {}, true, 1100],
  ['without Redis, and a write', unstored, { writes: WRITES.expired }, false, 80],
  ['without Redis, in a hold', unstored, { writes: WRITES.held }, false, 80],
  ['without Redis, across a gap', unstored, { subscription: subscription({ subscribedAt: 90 }) }, true, 80],
  ['that Redis stored, across a gap', {}, { subscription: subscription({ subscribedAt: 150 }) }, true, 1100],
])('a load %s', (_, fields, facts, keep, cutoff) => {
  const usual = {
    entry: entry(fields),
    isRefused: false,
    writes: NO_WRITES,
    endedAt: 100,
    subscription: subscription(),
  };
  expect(judgeLoad({ ...usual, ...facts })).toEqual({ keep, cutoff });
});

const gap = subscription({ subscribedAt: 90 });
test.each([
  ['under its lease', {}, true, EVERYONE],
  ['that lost its lease', { wasOwner: false }, true, 80],
  ['with a write', { writes: WRITES.removed }, false, 80],
  ['in a hold', { writes: WRITES.held }, true, 80],
  ['across a gap, under its lease', { subscription: gap }, true, EVERYONE],
  ['across a gap, without Redis', { subscription: gap, wasOwner: undefined }, true, 80],
])('a failure %s', (_, facts, keep, cutoff) => {
  const usual = { beganAt: 80, wasOwner: true, writes: NO_WRITES, subscription: subscription() };
  expect(judgeFailure({ ...usual, ...facts })).toEqual({ keep, cutoff });
});
