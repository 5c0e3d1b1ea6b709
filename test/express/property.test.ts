// The same app runs with and without the cache, and each request goes to both.
import { setImmediate as tick } from 'node:timers/promises';
import cors from 'cors';
import fc from 'fast-check';
import { frontCache, singleFlight } from 'herdgate/express';
import { expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { type Reply, useServers, versions } from './support.js';

const suite = useCaches('memory');
const serve = useServers();

const often = <T>(usual: T, ...others: T[]) =>
  fc.oneof({ arbitrary: fc.constant(usual), weight: 3 }, { arbitrary: fc.constantFrom(...others), weight: 2 });

/** How the handler treats one user. Each way of being personal comes with what HTTP asks of such a response. */
const behaviour = fc.record({
  status: often(200, 204, 301, 302, 403, 404, 500),
  personal: often('no', 'cookie', 'private', 'no-store', 'vary', 'star', 'throw'),
  variesByLanguage: fc.boolean(),
  inPieces: fc.boolean(),
});
const asking = fc.record({
  method: often('GET', 'HEAD', 'POST'),
  headers: fc.record(
    {
      user: fc.constantFrom('0', '1', '2'),
      cookie: fc.constantFrom('a=1', 'a=2'),
      origin: often('a.test', 'b.test'),
      'accept-language': fc.constantFrom('de', 'fr'),
      'if-none-match': fc.constantFrom('"de"', '"any"', '"other"'),
      'cache-control': often('max-age=0', 'no-cache'),
    },
    { requiredKeys: ['user'] },
  ),
});
const scenario = fc.record({
  usual: behaviour,
  byUser: fc.array(behaviour, { minLength: 3, maxLength: 3 }),
  isUniform: fc.boolean(),
  waves: fc.array(fc.array(asking, { minLength: 2, maxLength: 6 }), { minLength: 2, maxLength: 3 }),
});

const comparable = ({ status, body, headers }: Reply) => {
  const { date, age, 'cache-status': cache, 'content-length': length, 'transfer-encoding': framing, ...rest } = headers;
  return { status, body, headers: rest };
};

test.each([
  ['shared', 0],
  ['per user', 1],
  ['front', 0],
] as const)('%s: every client gets what the handler would have given it', async (mode, version) => {
  const express = versions[version][1];
  const scenarios = [];
  let runs = 0;

  async function handler(req, res, next) {
    runs++;
    await tick();
    const { usual, byUser, isUniform } = scenarios[req.params.id];
    const user = req.get('user');
    const { status, personal, variesByLanguage, inPieces } = isUniform ? usual : byUser[user];
    if (personal === 'throw') return next(new Error(`failed for ${user}`));
    const language = variesByLanguage ? (req.get('accept-language') ?? 'en') : 'any';
    res
      .status(status)
      .set({ 'Cache-Control': 'public, max-age=60', ETag: `"${language}"` })
      .type('text');
    if (variesByLanguage) res.vary('Accept-Language');
    if (!isUniform && mode !== 'per user') res.vary('User');
    if (personal === 'cookie') res.cookie('user', user);
    if (personal === 'private' || personal === 'no-store') res.set('Cache-Control', personal);
    if (personal === 'vary') res.vary('User, Cookie');
    if (personal === 'star') res.vary('*');
    const who = personal !== 'no' || mode === 'per user' ? user : '';
    const cookie = personal === 'vary' || personal === 'star' ? req.get('cookie') : '';
    const body = `${req.method === 'POST' ? 'posted' : 'page'} ${language} ${who} ${cookie}`;
    if (!inPieces || req.fresh || status === 204) return res.send(body);
    res.write(body.slice(0, 3));
    await tick();
    res.end(body.slice(3));
  }
  const build = (...middleware) =>
    express()
      .use(cors({ origin: true }))
      .all('/:id', ...middleware, handler)
      .use((error, _req, res, _next) => res.status(500).send(error.message));

  const cache = await suite.open();
  const scope = mode === 'shared' ? mode : (req) => req.get('user');
  const plain = await serve(build());
  const cached = await serve(
    mode === 'front' ? frontCache({ cache, allowCookie: true }, build()) : build(singleFlight({ cache, scope })),
  );
  let asked = 0;
  const property = fc.asyncProperty(scenario, async (each) => {
    const path = `/${scenarios.push(each) - 1}`;
    let failures = 0;
    for (const wave of each.waves) {
      const send = async (get) =>
        (await Promise.all(wave.map(({ method, headers }) => get(path, headers, { method })))).map(comparable);
      const [got, wanted] = [await send(cached), await send(plain)];
      // After three failures in a row the key backs off.
      const backsOff = (reply) => reply.status === 503 && failures >= 3;
      failures += wanted.filter(({ status }) => status === 500).length;
      expect(got).toEqual(wanted.map((reply, at) => (backsOff(got[at]) ? got[at] : reply)));
      asked += wave.length;
    }
  });
  await fc.assert(property, { seed: 4, numRuns: Number(process.env.PROPERTY_RUNS ?? 50) });
  // Had nothing been shared, the handler would have run twice for each request.
  expect(runs).toBeLessThan(2 * asked - 10);
});
