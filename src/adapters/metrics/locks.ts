import type { RenewalOutcome } from '../../base/lease/watchdog.js';
import type { WaitOutcome } from '../../rebuild-lock/core/monitor.js';
import type { Locks } from '../../rebuild-lock/locks.js';
import { type Client, LOCK, type Observe } from './definitions.js';
import { Family } from './family.js';
import type { Stop } from './sources.js';

interface Row {
  failures: Record<Exclude<WaitOutcome, 'acquired'>, number>;
  renewals: Record<RenewalOutcome, number>;
  lost: number;
  failedReleases: number;
  waitTime: Observe;
  holdTime: Observe;
}

/** Creates the lock metrics on a client, and returns a function that feeds them from a set of locks. */
export function lockMetrics(client: Client): (locks: Locks, maxNames: number) => Stop {
  const waitTime = client.histogram(LOCK.waitTime);
  const holdTime = client.histogram(LOCK.holdTime);
  const family = new Family<Locks, Row>(client, (labels) => ({
    failures: { busy: 0, timeout: 0, aborted: 0, error: 0 },
    renewals: { renewed: 0, refused: 0, failed: 0 },
    lost: 0,
    failedReleases: 0,
    waitTime: waitTime(labels),
    holdTime: holdTime(labels),
  }));
  family.byName(LOCK.failures, (row) => row.failures);
  family.byName(LOCK.renewals, (row) => row.renewals);
  family.byName(LOCK.lost, (row) => row.lost);
  family.byName(LOCK.failedReleases, (row) => row.failedReleases);
  family.sum(LOCK.held, (locks) => locks.stats().held);
  family.sum(LOCK.waiting, (locks) => locks.stats().waiting);

  return (locks, maxNames) =>
    family.watch(locks, ({ names }) => [
      locks.on('wait', ({ name, outcome, waitMs }) => {
        const row = names.row(name, maxNames);
        row.waitTime(waitMs / 1000);
        if (outcome !== 'acquired') row.failures[outcome]++;
      }),
      locks.on('release', ({ name, holdMs }) => names.row(name, maxNames).holdTime(holdMs / 1000)),
      locks.on('renewal', ({ name, outcome }) => names.row(name, maxNames).renewals[outcome]++),
      locks.on('lost', ({ name }) => names.row(name, maxNames).lost++),
      locks.on('releaseFailed', ({ name }) => names.row(name, maxNames).failedReleases++),
    ]);
}
