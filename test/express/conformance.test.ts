// Runs the npm package http-cache-tests against frontCache before a proxy. Few of its responses say `public`, so each
// test also runs with a proxy that marks every response so: otherwise there would be little to get wrong.
import { request } from 'node:http';
import { createRequire } from 'node:module';
import { pipeline } from 'node:stream';
import { frontCache } from 'herdgate/express';
import { getResults, runTests } from 'http-cache-tests/client/runner.mjs';
import handleConfig from 'http-cache-tests/server/handle-config.mjs';
import handleState from 'http-cache-tests/server/handle-state.mjs';
import handleTest from 'http-cache-tests/server/handle-test.mjs';
import groups from 'http-cache-tests/tests/index.mjs';
import surrogate from 'http-cache-tests/tests/surrogate-control.mjs';
import { expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { useServers } from './support.js';

const suite = useCaches('memory');
const serve = useServers();
const nodeFetch = createRequire(createRequire(import.meta.url).resolve('http-cache-tests/package.json'))('node-fetch');
const MARKED = 'marked:';

function origin(req, res) {
  const [, kind, ...segments] = new URL(req.url, 'http://origin').pathname.split('/');
  ({ config: handleConfig, state: handleState, test: handleTest })[kind](segments, req, res);
}

const proxyTo = (port: number) => (req, res) => {
  const { url: path, method, headers } = req;
  const upstream = request({ host: '127.0.0.1', port, path, method, headers, agent: false }, (reply) => {
    const mark = headers['test-id']?.startsWith(MARKED) ? ['Cache-Control', 'public'] : [];
    res.writeHead(reply.statusCode, [...reply.rawHeaders, ...mark]);
    pipeline(reply, res, () => {});
  });
  // Without the count, the suite takes the proxy's own 502 for a stored response.
  const count = { 'Server-Request-Count': headers['req-num'] ?? 0 };
  req.pipe(upstream.on('error', () => res.headersSent || res.writeHead(502, count).end()));
};

/** Takes the mark off again, since the suite compares headers with those that it sent. */
async function unmarkingFetch(url, init) {
  const response = await nodeFetch(url, init);
  if (new Map(init?.headers).get('Test-ID')?.startsWith(MARKED)) {
    response.headers.set('cache-control', response.headers.get('cache-control')?.replace(/(, )?public$/, '') ?? '');
  }
  return response;
}

test('frontCache reuses no response that http-cache-tests forbids reusing', { timeout: 120_000 }, async () => {
  const { port } = await serve(origin);
  const front = await serve(frontCache({ cache: await suite.open() }, proxyTo(port)));
  const plain = [...groups, surrogate].flatMap((group) => group.tests).filter((each) => !each.browser_only);
  const marked = plain.map((each) => ({ ...structuredClone(each), id: MARKED + each.id }));
  await runTests([{ tests: [...plain, ...marked] }], unmarkingFetch, false, `http://127.0.0.1:${front.port}`, 1000);

  const results = getResults();
  const ofKind = (tests, wanted) => tests.filter(({ kind = 'required' }) => kind === wanted);
  const score = (tests) => `${tests.filter(({ id }) => results[id] === true).length}/${tests.length}`;
  const failures = ofKind([...plain, ...marked], 'required')
    .filter(({ id }) => results[id] !== true)
    .map(({ id }) => `${id}: ${results[id][1]}`);
  if (process.env.SHOW_SCORE) {
    for (const [name, tests] of Object.entries({ plain, marked })) {
      console.log(
        name,
        'required',
        score(ofKind(tests, 'required')),
        'optimal',
        score(ofKind(tests, 'optimal')),
        'check',
        score(ofKind(tests, 'check')),
      );
    }
    console.log(failures.join('\n'));
  }

  // It may fail a test by not storing, not revalidating, not hiding a dead origin or sending a whole for a range, and in no other way.
  const declined =
    /does not come from cache|should have been conditional|status is 502, not 200|status is 200, not 206/;
  expect(failures.filter((failure) => !declined.test(failure))).toEqual([]);
  expect([results['marked:stale-sie-close'], results['marked:stale-sie-503']]).toEqual([true, true]);
  const reused = marked.filter(({ id, requests }) => {
    return results[id] === true && requests.some((each) => each.expected_type === 'cached');
  });
  expect(reused.length).toBeGreaterThan(50);
});
