import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { RequestHandler } from 'express';
import { type Get, openCache, TTL_MS } from '../contenders/caches.js';
import { connect, host } from '../contenders/redis.js';
import { page, type Value } from '../contenders/values.js';
import { database } from '../contenders/workloads.js';
import { type Contender, field, type Place, type Round, type Row, rate } from '../harness/row.js';

/** Answers `/products/:id` with what `load` gives. */
type Site = (load: Get, place: Place) => Promise<RequestListener>;

const value = page(10);
const paths = Array.from({ length: 100 }, (_, id) => `/products/${id}`);
const bodies = (): string[] => paths.map((_, id) => JSON.stringify(value(id)));

async function serve(site: Site, place: Place): Promise<Round> {
  const db = database(value);
  const servers = [await site(db.load, place), ((_, res) => res.end(`${db.loads}`)) as RequestListener].map(
    (listener) => createServer(listener).listen(0, host),
  );
  await Promise.all(servers.map((server) => once(server, 'listening')));
  // The two processes share nothing but their Redis.
  await (await connect(place)).rpush('ports', ...servers.map((server) => (server.address() as AddressInfo).port));
  return async () => ({});
}

async function browse(place: Place): Promise<Round> {
  const { default: autocannon } = await import('autocannon');
  const redis = await connect(place);
  const nextUrl = async (): Promise<string> => `http://${host}:${(await redis.blpop('ports', 0))?.[1]}`;
  const [url, loadsUrl] = [await nextUrl(), await nextUrl()];
  const text = async (from: string): Promise<string> => (await fetch(from)).text();
  const expected = bodies();
  for (const [id, path] of [...paths.entries(), ...paths.entries()]) assert.equal(await text(url + path), expected[id]);
  const lengths = new Set(expected.map((body) => body.length));
  const loads = await text(loadsUrl);

  return async ({ durationMs }) => {
    // autocannon's own rate includes its set-up, and is rounded to its samples.
    let [responses, first, last] = [0, 0, 0];
    const verifyBody = (body: unknown): boolean => {
      last = performance.now();
      if (responses++ === 0) first = last;
      return lengths.has((body as string).length);
    };
    const requests = paths.map((path) => ({ path }));
    // A round must be long enough to hold its share of the full collections that Express causes.
    const load = { url, requests, verifyBody, connections: 32, duration: (2 * durationMs) / 1000, sampleInt: 20 };
    const { errors, non2xx, mismatches } = await autocannon(load);
    assert.deepEqual({ errors, non2xx, mismatches }, { errors: 0, non2xx: 0, mismatches: 0 });
    assert.equal(await text(loadsUrl), loads, 'The handler ran in a run of hits');
    return { perSecond: (1000 * (responses - 1)) / (last - first) };
  };
}

/** One process serves, and the other asks. */
const requests =
  (site: Site): Contender =>
  (place) =>
    place.index === 0 ? serve(site, place) : browse(place);

async function expressApp(load: Get, ...middleware: RequestHandler[]): Promise<RequestListener> {
  const { default: express } = await import('express');
  return express().get('/products/:id', ...middleware, async (req, res) => {
    res.set('Cache-Control', `public, max-age=${TTL_MS / 1000}`).json(await load(Number(req.params.id)));
  });
}

const apicache: Site = async (load) => expressApp(load, (await import('apicache')).default.middleware(TTL_MS));

/** Writes bytes that are ready. */
function storedBytes(): RequestListener {
  const stored = new Map(bodies().map((body, id) => [paths[id], Buffer.from(body)]));
  return (req, res) => {
    const body = stored.get(req.url) as Buffer;
    res.writeHead(200, { 'content-type': 'application/json', 'content-length': body.length }).end(body);
  };
}

const nest = () => import('../contenders/nest.js');
const cacheInterceptor: Site = async (load) => (await nest()).interceptedSite(load);
const common = { server: 'redis', processes: 2, warmUpMs: 1000 } as const;

export const http: Row[] = [
  {
    name: 'express-hit',
    work: '`singleFlight` on an Express route: hits on 100 URLs of 2 KB, 32 connections, rounds twice as long',
    ...common,
    measures: [rate('requests/s', { ratio: 1.1 })],
    ...field(requests, {
      async herdgate(load, place) {
        const { singleFlight } = await import('herdgate/express');
        return expressApp(load, singleFlight({ cache: await openCache(place), scope: 'shared' }));
      },
      rivals: { apicache },
      floor: { 'Express itself': (load) => expressApp(load, storedBytes()) },
    }),
  },
  {
    name: 'front-cache-hit',
    work: 'The same with `frontCache` before Express',
    ...common,
    measures: [rate('requests/s', { ratio: 4 })],
    ...field(requests, {
      async herdgate(load, place) {
        const { frontCache } = await import('herdgate/express');
        return frontCache({ cache: await openCache(place) }, await expressApp(load));
      },
      rivals: { apicache, 'Nest CacheInterceptor': cacheInterceptor },
      floor: { 'bare node:http': async () => storedBytes() },
    }),
  },
  {
    name: 'nest-hit',
    work: 'The same with `@SingleFlight` on a Nest provider',
    ...common,
    measures: [rate('requests/s')],
    ...field(requests, {
      async herdgate(load, place) {
        const { site, decorated } = await nest();
        return site(await decorated(await openCache(place), load));
      },
      rivals: { 'Nest CacheInterceptor': cacheInterceptor },
      floor: {
        async 'Nest itself'() {
          const values = paths.map((_, id) => value(id));
          return (await nest()).site(async (id) => values[id] as Value);
        },
      },
    }),
  },
];
