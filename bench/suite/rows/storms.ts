import type { Cache } from 'herdgate';
import { type Get, keyOf } from '../contenders/caches.js';
import { herdgateMember, type Join, stormPeers } from '../contenders/members.js';
import { connect, connectFailingFast } from '../contenders/redis.js';
import { apicache, expressApp, expressRoute, type Site } from '../contenders/sites.js';
import { product } from '../contenders/values.js';
import { field, type Measure, type Row, type Shape } from '../harness/row.js';
import { staged } from '../storms/fleet.js';
import * as is from '../storms/measures.js';
import * as scenes from '../storms/scenes.js';
import { failingOnce, visited } from '../storms/site.js';
import { lasting, type Pace } from '../storms/traffic.js';

type Body = Omit<Row, 'name' | 'storm'> & { arePeersTogether?: boolean };
type Storm = (changes: Shape) => Row;

/** A storm whose sizes and times `--set` can change. Its text and its targets follow them. */
function storm<Sizes extends Shape>(name: string, defaults: Sizes, make: (shape: Sizes) => Body): Storm {
  return (changes) => {
    const shape = Object.fromEntries(Object.entries(defaults).map(([key, value]) => [key, changes[key] ?? value]));
    const { arePeersTogether = false, ...row } = make(shape as Sizes);
    return { name, server: 'redis', rounds: 1, ...row, storm: { shape, arePeersTogether } };
  };
}

const { format: number } = new Intl.NumberFormat('en');
const seconds = (ms: number): string => `${ms / 1000} s`;

function onPostgres<Sizes extends { caches: number }>(make: (shape: Sizes) => Body): (shape: Sizes) => Body {
  return (shape) => {
    const body = make(shape);
    const work = `${body.work}, with ${shape.caches} processes on PostgreSQL`;
    return { ...body, work, server: 'redis-and-postgres', processes: shape.caches };
  };
}

const COLD = { keys: 4000, durationMs: 1000, caches: 4, workers: 20, loadMs: 20, spread: 0 };
type Cold = typeof COLD;

const coldPace = ({ keys, durationMs }: Cold): Pace => ({ count: keys, perSecond: (1000 * keys) / durationMs });

/** Fifteen for each worker, so that another query waits for fifteen loads at most. Every cache needs a few. */
const coldPeak = ({ workers, caches }: Cold): Measure => is.peak(15 * Math.max(workers, caches));

function coldStart(shape: Cold, herdgate = herdgateMember()): Body {
  const { keys, durationMs, workers, loadMs } = shape;
  const floorMs = Math.max((keys * loadMs) / workers, durationMs + loadMs);
  return {
    work: `${number(keys)} cold keys in ${seconds(durationMs)}, on ${workers} workers x ${loadMs} ms`,
    measures: [coldPeak(shape), is.otherWait(), is.duration(1.25 * floorMs), is.errors(0)],
    ...field(staged(shape, scenes.coldKeys(coldPace(shape))), { herdgate, rivals: stormPeers() }),
  };
}

/** The peers have no names, so `cold-start` has their figures. */
function manyNames(shape: Cold & { names: number }): Body {
  const named =
    (cache: Cache, load: Get): Get =>
    (id) =>
      // Neighbouring ids go to different caches, and each cache has to see every name.
      cache.getOrRebuild(keyOf(id), () => load(id), { name: `query${Math.floor(id / shape.caches) % shape.names}` });
  const body = coldStart(shape, herdgateMember({}, named));
  return { ...body, work: `A cold start under ${shape.names} names`, rivals: {} };
}

const OVERLOAD = { ...COLD, durationMs: 12_000, perSecond: 1500, workers: 10, loadTimeoutMs: 1000, waitMs: 2000 };

function overload(shape: typeof OVERLOAD): Body {
  const { keys, durationMs, perSecond, workers, loadMs, loadTimeoutMs, waitMs } = shape;
  return {
    work:
      `${number(perSecond)} reads/s over ${number(keys)} cold keys for ${seconds(durationMs)}, on ${workers} workers x ` +
      `${loadMs} ms; loads time out after ${seconds(loadTimeoutMs)} and waits after ${seconds(waitMs)}`,
    arePeersTogether: true,
    measures: [is.loads(1.05 * keys), is.errors(), is.lateErrors(Math.round(durationMs / 6))(0), is.p99()],
    ...field(staged(shape, scenes.randomKeys(lasting(durationMs, perSecond), keys)), {
      herdgate: herdgateMember({ loadTimeoutMs, waitMs }),
      rivals: stormPeers(connect, { hardTimeout: loadTimeoutMs, lockTimeout: waitMs }),
    }),
  };
}

const WRITES = {
  perSecond: 200,
  writesPerSecond: 50,
  durationMs: 4000,
  caches: 4,
  workers: 100,
  loadMs: 200,
  spread: 0,
};

function hotWrites(shape: typeof WRITES): Body {
  const { perSecond, writesPerSecond, durationMs, workers, loadMs } = shape;
  const scene = scenes.writesToOneKey(lasting(durationMs, perSecond), lasting(durationMs, writesPerSecond));
  return {
    work: `One key, ${perSecond} reads and ${writesPerSecond} invalidations a second, on ${workers} workers x ${loadMs} ms`,
    arePeersTogether: true,
    measures: [is.peak(2), is.p99(4.5 * loadMs), is.counted('old values')(0), is.errors(0)],
    ...field(staged(shape, scene), { herdgate: herdgateMember(), rivals: stormPeers() }),
  };
}

/** Only apicache is middleware. The other peers cache the query inside the handler. */
function sitePeers(): Record<string, Site> {
  const inHandler =
    (join: Join): Site =>
    async (load, place) =>
      expressApp((await join(load, place)).get);
  const peers = Object.entries(stormPeers()).map(([name, join]) => [name, inHandler(join)]);
  return { ...Object.fromEntries(peers), apicache };
}

const FAILURE = { perSecond: 300, durationMs: 4000, caches: 1, loadMs: 2000, connections: 20 };

function handlerFails(shape: typeof FAILURE): Body {
  const { perSecond, caches, loadMs, connections } = shape;
  return {
    work:
      `${perSecond} requests/s for one URL of ${caches === 1 ? 'an Express app' : `${caches} Express apps`}: ` +
      `the first query of ${loadMs} ms fails, and the database refuses beyond ${connections}`,
    arePeersTogether: true,
    measures: [is.loads(3), is.errors(2), is.p99()],
    ...field(visited(shape, failingOnce(loadMs, connections)), { herdgate: expressRoute, rivals: sitePeers() }),
  };
}

/** One query loads a whole batch, in the time of one key. */
function batched(cache: Cache, load: Get): Get {
  const loadMany = (ids: number[]) => load(0).then(() => new Map(ids.map((id) => [id, product(id)])));
  return cache.wrapMany('product', loadMany) as Get;
}

export const storms: Storm[] = [
  storm('cold-start', COLD, coldStart),
  storm('overload', OVERLOAD, overload),
  storm(
    'healthy-source',
    { keys: 2000, loadMs: 100, perSecond: 1000, streamLoadMs: 200, durationMs: 4000, caches: 1, spread: 0 },
    (shape) => {
      const { keys, loadMs, perSecond, streamLoadMs, durationMs, spread } = shape;
      const scene = scenes.burstThenStream(keys, lasting(durationMs, perSecond), streamLoadMs);
      return {
        work:
          `A source that never slows: ${number(keys)} loads of ${loadMs} ms at once, ` +
          `then ${number(perSecond)} a second of ${streamLoadMs} ms`,
        measures: [
          is.counted('burst answered after', 'ms')(10 * loadMs),
          is.settledP99(durationMs / 2)(1.5 * streamLoadMs * (1 + spread)),
          is.errors(0),
        ],
        ...field(staged({ ...shape, workers: Infinity }, scene), { herdgate: herdgateMember(), rivals: stormPeers() }),
      };
    },
  ),
  storm(
    'redis-pause',
    { pauseMs: 300, perSecond: 4000, writesPerSecond: 40, caches: 4, workers: 20, loadMs: 20 },
    (shape) => ({
      work: `Redis pauses for ${shape.pauseMs} ms under ${number(shape.perSecond)} hits and ${shape.writesPerSecond} writes a second`,
      measures: [is.loads(100), is.errors(0), is.p99()],
      ...field(staged(shape, scenes.pauseUnderHits(shape.pauseMs, shape.perSecond, shape.writesPerSecond)), {
        herdgate: herdgateMember(),
        rivals: stormPeers(),
      }),
    }),
  ),
  storm('redis-dead', COLD, (shape) => ({
    work: "Redis is killed, and a cold start follows. The peers' clients fail at once",
    measures: [coldPeak(shape), is.otherWait(), is.errors(0)],
    ...field(staged(shape, scenes.withRedisDead(scenes.coldKeys(coldPace(shape)))), {
      herdgate: herdgateMember(),
      rivals: stormPeers(connectFailingFast, { hasBus: false }),
    }),
  })),
  storm('hot-writes', WRITES, hotWrites),
  storm('hot-writes-small-pool', { ...WRITES, workers: 3, durationMs: 2000 }, hotWrites),
  storm('handler-fails', FAILURE, handlerFails),
  storm('handler-fails-fleet', { ...FAILURE, caches: 4, loadMs: 200, durationMs: 2000 }, handlerFails),
  storm('handler-outlasts-clients', { perSecond: 50, caches: 4, loadMs: 5000, patienceMs: 1000 }, (shape) => ({
    work: `Express, a handler of ${seconds(shape.loadMs)}, and clients that give up after ${seconds(shape.patienceMs)}`,
    arePeersTogether: true,
    measures: [is.loads(1), is.lateErrors(1000)(0)],
    ...field(
      visited({ ...shape, durationMs: shape.loadMs + 1500 }, (database) => database.load(shape.loadMs)),
      { herdgate: expressRoute, rivals: sitePeers() },
    ),
  })),
  storm('fleet-cap', { maxFleetLoads: 6, keys: 480, caches: 4, loadMs: 50, spread: 0 }, (shape) => ({
    work: `\`maxFleetLoads: ${shape.maxFleetLoads}\`, and ${number(shape.keys)} loads of ${shape.loadMs} ms at once. The peers have no such cap`,
    arePeersTogether: true,
    measures: [
      is.peak(shape.maxFleetLoads),
      is.duration(1.3 * Math.ceil(shape.keys / shape.maxFleetLoads) * shape.loadMs),
      is.errors(0),
    ],
    ...field(staged({ ...shape, workers: Infinity }, scenes.coldKeys({ count: shape.keys, perSecond: Infinity })), {
      herdgate: herdgateMember({ maxFleetLoads: shape.maxFleetLoads }),
      rivals: stormPeers(),
    }),
  })),
  storm('batched-cold-start', COLD, (shape) => ({
    ...coldStart(shape, herdgateMember({}, batched)),
    work: 'A cold start through `wrapMany`',
    arePeersTogether: true,
    measures: [is.loads(shape.keys / 10), is.errors(0)],
  })),
  storm('mass-invalidation', { keys: 10_001, otherKeys: 1000, pauseMs: 400, caches: 4 }, (shape) => ({
    work: `${number(shape.keys)} keys are invalidated while Redis pauses for ${shape.pauseMs} ms, and ${number(shape.otherKeys)} are not`,
    measures: [is.counted('other keys reloaded')(0), is.counted('old values')(0), is.errors(0)],
    ...field(
      staged(
        { ...COLD, ...shape },
        scenes.invalidationInPause(shape.pauseMs, shape.keys, shape.otherKeys, shape.caches),
      ),
      { herdgate: herdgateMember(), rivals: stormPeers() },
    ),
  })),
  storm('many-names', { ...COLD, names: 20 }, manyNames),
  storm('postgres-cold-start', COLD, onPostgres(coldStart)),
  storm('postgres-overload', OVERLOAD, onPostgres(overload)),
  storm('postgres-many-names', { ...COLD, names: 20 }, onPostgres(manyNames)),
];
