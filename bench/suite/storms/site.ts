// Storms on an Express route: several apps in one process, each with a cache of its own, and their visitors.
import { once } from 'node:events';
import { get, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { isDeepStrictEqual } from 'node:util';
import type { Get } from '../contenders/caches.js';
import { host } from '../contenders/redis.js';
import { listen, type Site } from '../contenders/sites.js';
import { product } from '../contenders/values.js';
import type { Contender } from '../harness/row.js';
import { Database, simulatedPool } from './database.js';
import { lasting, Traffic, WrongResult } from './traffic.js';

export interface SiteShape {
  caches: number;
  perSecond: number;
  durationMs: number;
  /** How long a visitor waits before hanging up. */
  patienceMs?: number;
}

async function visit(port: number, patienceMs?: number): Promise<void> {
  const signal = patienceMs ? AbortSignal.timeout(patienceMs) : undefined;
  // The Host header is part of a response's key. Behind a load balancer all apps see the same one.
  const request = get({ host, port, path: '/products/1', headers: { host: 'shop.example' }, signal });
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  const body = await text(response);
  if (response.statusCode !== 200) throw new Error(`status ${response.statusCode}`);
  if (!isDeepStrictEqual(JSON.parse(body), product(1))) throw new WrongResult(`The route gave ${body}`);
}

/** All visitors ask for one URL, whose handler calls `query`. */
export function visited(shape: SiteShape, query: (database: Database) => Promise<void>): (site: Site) => Contender {
  return (site) => async (place) => {
    const database = new Database(simulatedPool(Infinity));
    const load: Get = (id) => query(database).then(() => product(id));
    const ports: number[] = [];
    while (ports.length < shape.caches) ports.push(await listen(await site(load, place)));
    return async () => {
      const traffic = new Traffic();
      const pace = lasting(shape.durationMs, shape.perSecond);
      await traffic.send(pace, (n) => visit(ports[n % ports.length] as number, shape.patienceMs));
      return { ...traffic.sample(), ...database.sample() };
    };
  };
}

/** The first query fails when it ends, and one that finds `connections` running is refused at once. */
export function failingOnce(loadMs: number, connections: number): (database: Database) => Promise<void> {
  return async (database) => {
    const [isFirst, isRefused] = [database.loads === 0, database.running >= connections];
    await database.load(isRefused ? 0 : loadMs);
    if (isFirst || isRefused) throw new Error('The query failed');
  };
}
