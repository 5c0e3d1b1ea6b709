import assert from 'node:assert/strict';
import type { RequestListener } from 'node:http';
import { openCache } from '../contenders/caches.js';
import { host } from '../contenders/redis.js';
import * as sites from '../contenders/sites.js';
import { page, type Value } from '../contenders/values.js';
import { database } from '../contenders/workloads.js';
import { type Contender, field, type Measure, type Row, rate, rateAgainst } from '../harness/row.js';
import { wrk } from '../harness/wrk.js';

const ids = Array.from({ length: 100 }, (_, id) => id);
const paths = ids.map((id) => `/products/${id}`);

/** Checks every URL's answer, and then lets wrk go round them. */
function requests(value: (id: number) => Value): (site: sites.Site) => Contender {
  return (site) => async (place) => {
    const db = database(value);
    const origin = `http://${host}:${await sites.listen(await site(db.load, place))}`;
    const bodies = ids.map((id) => JSON.stringify(value(id)));
    for (const id of [...ids, ...ids]) assert.equal(await (await fetch(origin + paths[id])).text(), bodies[id]);
    const { loads } = db;
    const shortest = Math.min(...bodies.map(({ length }) => length));
    return async ({ durationMs }) => {
      // A round must be long enough to hold its share of the full collections that Express causes.
      const { requests, bytes, microseconds, errors } = await wrk(origin, paths, 32, 2 * durationMs);
      assert.equal(errors, 0, `${errors} requests failed`);
      assert.ok(bytes >= requests * shortest, 'Responses were too short');
      assert.equal(db.loads, loads, 'The handler ran in a run of hits');
      return { perSecond: (1e6 * requests) / microseconds };
    };
  };
}

/** Node sends short text in one piece with the headers. Long text would be encoded again for each response. */
const ready = (body: string): string | Buffer => (body.length > 16_384 ? Buffer.from(body) : body);

type Constant = (bodies: sites.Bodies) => RequestListener | Promise<RequestListener>;

interface HitRow {
  herdgate: sites.Site;
  rivals?: Record<string, sites.Site>;
  /** The same server with a handler that has its answer ready. */
  constant: Constant;
  /** Against the best rival, and against the constant handler. */
  targets?: [rival?: number, constant?: number];
  rows?: number;
}

function hitRow(name: string, what: string, { constant, targets = [], rows = 10, ...contenders }: HitRow): Row {
  const value = page(rows);
  const [overRival, overConstant] = targets.map((ratio) => (ratio ? { ratio } : undefined));
  const measures: Measure[] = [rateAgainst('constant handler', 'requests/s', overConstant)];
  if (contenders.rivals) measures.unshift(rate('requests/s', overRival));
  const floor = { 'constant handler': async () => constant(ids.map((id) => ready(JSON.stringify(value(id))))) };
  const work = `${what}: hits of ${rows / 5} KB`;
  return { name, work, server: 'redis', warmUpMs: 400, measures, ...field(requests(value), { ...contenders, floor }) };
}

const nest = () => import('../contenders/nest.js');
const cacheInterceptor: sites.Site = async (load) => (await nest()).interceptedSite(load);
const { apicache } = sites;
const fastify = { herdgate: sites.fastifyRoute, constant: sites.fastifyConstant };
const hono = { herdgate: sites.honoRoute, constant: sites.honoConstant };

export const http: Row[] = [
  hitRow('express-hit', 'An Express route', {
    herdgate: sites.expressRoute,
    rivals: { apicache },
    constant: (bodies) => sites.expressApp(database().load, sites.readyBytes(bodies)),
    targets: [1.1],
  }),
  hitRow('front-cache-hit', '`frontCache` before Express, beside bare node:http', {
    herdgate: sites.frontCached,
    rivals: { apicache },
    constant: sites.readyBytes,
    targets: [undefined, 0.9],
  }),
  hitRow('fastify-hit', 'A Fastify route', {
    ...fastify,
    rivals: { 'fastify-lcache': sites.fastifyLcache },
    targets: [1, 0.9],
  }),
  hitRow('hono-hit', 'A Hono route', { ...hono, rivals: { 'hono/cache': sites.honoCache }, targets: [1, 0.9] }),
];

export const moreHttp: Row[] = [
  hitRow('fastify-large', 'A Fastify route', { ...fastify, rows: 500 }),
  hitRow('hono-large', 'A Hono route', { ...hono, rows: 500 }),
  hitRow('nest-hit', '`@SingleFlight` on a Nest provider', {
    async herdgate(load, place) {
      const { site, decorated } = await nest();
      return site(await decorated(await openCache(place), load));
    },
    rivals: { 'Nest CacheInterceptor': cacheInterceptor },
    async constant(bodies) {
      const values: Value[] = bodies.map((body) => JSON.parse(String(body)));
      return (await nest()).site(async (id) => values[id] as Value);
    },
  }),
];
