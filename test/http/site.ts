import { expect } from 'vitest';
import { landed, useServers } from '../express/support.js';
import { useCaches } from '../support/caches.js';
import type { Answer, Site, Visit } from './frameworks.js';

/** Opens sites on one framework. A handler is told how many times it has run. */
export function useSites(build: (site: Site) => Promise<unknown>) {
  const suite = useCaches('memory');
  const serve = useServers();
  return async (
    handler: (visit: Visit, run: number) => Answer | Promise<Answer>,
    options = {},
    { cacheOptions = {}, ...rest }: Partial<Site> & { cacheOptions?: object } = {},
  ) => {
    const warnings: string[] = [];
    const cache = await suite.open({ logger: { warn: (line) => warnings.push(line) }, ...cacheOptions });
    let runs = 0;
    const site = {
      options: { cache, scope: 'shared', ...options },
      handler: (visit) => handler(visit, ++runs),
      ...rest,
    };
    const get = await serve(await build(site));
    const ask = (...args: Parameters<typeof get>) => get(...args).finally(() => landed(cache));
    /** The bodies that `/` gives, one after the other, for each value of a header. `undefined` leaves it out. */
    const bodies = async (header: string, values: (string | undefined)[]) => {
      const found: string[] = [];
      for (const value of values) found.push((await ask('/', value === undefined ? {} : { [header]: value })).body);
      return found;
    };
    const ran = (count: number) => expect.poll(() => runs).toBeGreaterThanOrEqual(count);
    return { cache, get, ask, bodies, warnings, ran, runs: () => runs };
  };
}
