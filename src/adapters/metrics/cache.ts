import type { Cache } from '../../cache-aside/api.js';
import { internalsOf } from '../../cache-aside/cache.js';
import type { BreakerState, LoadOutcome, Source, WaitOutcome } from '../../cache-aside/events.js';
import { CACHE, type Client, type Labels, type Observe } from './definitions.js';
import { Family, type Namespace } from './family.js';
import type { Stop } from './sources.js';

interface Row {
  calls: Record<Source, number>;
  loads: Record<LoadOutcome, number>;
  waits: Record<WaitOutcome, number>;
  refusedCommits: number;
  shed: number;
  queueTime: Observe;
  loadTime: Observe;
  waitTime: Observe;
}

type Space = Namespace<Cache, Row>;

const BREAKER_LEVEL: Record<BreakerState, number> = { closed: 0, 'half-open': 1, open: 2 };

/** Creates the cache metrics on a client, and returns a function that feeds them from a cache. */
export function cacheMetrics(client: Client): (cache: Cache, maxNames: number) => Stop {
  const loadTime = client.histogram(CACHE.loadTime);
  const waitTime = client.histogram(CACHE.waitTime);
  const queueTime = client.histogram(CACHE.queueTime);
  const family = new Family<Cache, Row>(client, (labels) => ({
    calls: { memory: 0, redis: 0, loaded: 0, joined: 0, stale: 0, fallback: 0, bypass: 0 },
    loads: { success: 0, answer: 0, failure: 0, timeout: 0, closed: 0 },
    waits: { value: 0, takeover: 0, error: 0, timeout: 0, aborted: 0 },
    refusedCommits: 0,
    shed: 0,
    queueTime: queueTime(labels),
    loadTime: loadTime(labels),
    waitTime: waitTime(labels),
  }));
  family.byName(CACHE.calls, (row) => row.calls);
  family.byName(CACHE.loads, (row) => row.loads);
  family.byName(CACHE.waits, (row) => row.waits);
  family.byName(CACHE.refusedCommits, (row) => row.refusedCommits);
  family.byName(CACHE.shed, (row) => row.shed);
  family.byNamespace(CACHE.loadLimit, loadLimit);
  family.sum(CACHE.runningLoads, (cache) => cache.stats().gate.running);
  family.sum(CACHE.queuedLoads, (cache) => cache.stats().gate.queued);
  family.byNamespace(CACHE.breaker, breakerLevels);
  family.byNamespace(CACHE.redisUp, linkStates);
  family.sum(CACHE.unconfirmedWrites, (cache) => cache.stats().redis?.unconfirmedWrites ?? 0);
  family.sum(CACHE.flights, (cache) => cache.stats().flights);
  family.sum(CACHE.memoryBytes, (cache) => cache.stats().memory.bytes);
  family.sum(CACHE.memoryEntries, (cache) => cache.stats().memory.entries);

  const errorCounters = (['storeError', 'decodeError'] as const).map((event) => {
    const counts = new Map<Space, number>();
    family.byNamespace(CACHE[`${event}s`], (space) => [[space.labels, counts.get(space) ?? 0]]);
    return (cache: Cache, space: Space): Stop => cache.on(event, () => counts.set(space, (counts.get(space) ?? 0) + 1));
  });

  return (cache, maxNames) =>
    family.watch(cache, (space) => [
      ...countByName(cache, space, maxNames),
      ...errorCounters.map((count) => count(cache, space)),
    ]);
}

function countByName(cache: Cache, { names }: Space, maxNames: number): Stop[] {
  return [
    internalsOf(cache).engine.reporter.onCount((name, source) => {
      const { calls } = names.row(name, maxNames);
      // Every hit comes through here, and a computed property is the slower way.
      if (source === 'memory') calls.memory++;
      else calls[source]++;
    }),
    cache.on('load', ({ name, outcome, durationMs }) => {
      const row = names.row(name, maxNames);
      row.loads[outcome]++;
      row.loadTime(durationMs / 1000);
    }),
    cache.on('wait', ({ name, outcome, durationMs }) => {
      const row = names.row(name, maxNames);
      row.waits[outcome]++;
      row.waitTime(durationMs / 1000);
    }),
    cache.on('queued', ({ name, durationMs }) => names.row(name, maxNames).queueTime(durationMs / 1000)),
    cache.on('shed', ({ name }) => names.row(name, maxNames).shed++),
    cache.on('commitRefused', ({ name }) => names.row(name, maxNames).refusedCommits++),
  ];
}

/** A cache without a limit has no such series. */
function loadLimit({ labels, watched }: Space): [Labels, number][] {
  const limit = watched.sources().reduce((sum, cache) => sum + cache.stats().gate.limit, 0);
  return Number.isFinite(limit) ? [[labels, limit]] : [];
}

/** Where breakers share a series, the worst one counts. */
function breakerLevels({ names, watched }: Space): Map<Labels, number> {
  const levels = new Map(names.rows().map(({ labels }) => [labels, 0]));
  for (const [name, state] of watched.sources().flatMap((cache) => Object.entries(cache.stats().breakers))) {
    const labels = names.find(name)?.labels;
    if (labels) levels.set(labels, Math.max(levels.get(labels) ?? 0, BREAKER_LEVEL[state]));
  }
  return levels;
}

/** A cache without Redis has no such series, so that it never looks like an outage. */
function linkStates({ labels, watched }: Space): [Labels, Record<string, number>][] {
  const all = watched.sources().map((cache) => cache.stats());
  const linked = all.filter(({ redis }) => redis !== undefined);
  const commands = linked.every(({ redis }) => redis?.commands === 'up');
  const subscriber = linked.every(({ redis }) => redis?.subscriber !== 'down');
  return linked.length === 0 ? [] : [[labels, { commands: Number(commands), subscriber: Number(subscriber) }]];
}
