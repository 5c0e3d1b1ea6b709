import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { gunzipSync } from 'node:zlib';
import compression from 'compression';
import cors from 'cors';
import session from 'express-session';
import helmet from 'helmet';
import { purge, singleFlight } from 'herdgate/express';
import morgan from 'morgan';
import { describe, expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { landed, useServers, versions } from './support.js';

const suite = useCaches('memory');
const serve = useServers();
const page = 'lorem '.repeat(500);
const gzip = { 'accept-encoding': 'gzip' };
const read = ({ headers, bytes }) => String(headers['content-encoding'] ? gunzipSync(bytes) : bytes);

describe.each(versions)('%s', (_, express) => {
  async function stack(side: string, middleware, handler, options = {}) {
    const cache = await suite.open();
    const cached = singleFlight({ cache, scope: 'shared', ...options });
    const app = express();
    let runs = 0;
    app.get('/', side === 'before' ? [middleware, cached] : [cached, middleware], (req, res) => {
      handler(req, res, ++runs);
    });
    const get = await serve(app);
    return { app, cache, runs: () => runs, ask: (headers = {}) => get('/', headers).finally(() => landed(cache)) };
  }

  describe.each(['before', 'after'])('with middleware %s it', (side) => {
    test('compression: each client gets an encoding that it asked for', async () => {
      const { ask, runs } = await stack(side, compression(), (_req, res) => res.set('ETag', '"a"').send(page));
      expect((await ask({ ...gzip, 'if-none-match': '"a"' })).status).toBe(304);
      for (const headers of [gzip, {}, gzip, {}]) {
        const reply = await ask(headers);
        expect([read(reply), reply.headers['content-encoding'], reply.headers.vary]).toEqual([
          page,
          headers['accept-encoding'],
          'Accept-Encoding',
        ]);
      }
      expect(runs()).toBe(side === 'before' ? 1 : 2);
    });

    test('compression: an old copy replaces a compressed failure', async () => {
      const handler = (_req, res, run) => res.status(run === 1 ? 200 : 500).send(page + run);
      const { ask, cache } = await stack(side, compression(), handler, { staleIfErrorMs: 60_000 });
      await ask(gzip);
      await purge(cache, '/', { keepStale: true });
      const reply = await ask(gzip);
      expect([reply.status, read(reply)]).toEqual([200, `${page}1`]);
    });

    test('cors: each origin is told its own name', async () => {
      const middleware = cors({ origin: [/\.good$/] });
      const { ask, runs } = await stack(side, middleware, (_req, res) => res.vary('Lang').send('ok'));
      for (const origin of ['a.good', 'b.good', 'c.bad', 'a.good', 'b.good', 'c.bad']) {
        const { headers } = await ask({ origin });
        expect(headers['access-control-allow-origin']).toBe(origin.endsWith('good') ? origin : undefined);
        expect(headers.vary).toBe('Origin, Lang');
      }
      expect(runs()).toBe(3);
    });

    test('helmet: its headers are on every hit', async () => {
      const { ask } = await stack(side, helmet(), (_req, res) => res.send('ok'));
      const { date, 'cache-status': _status, ...headers } = (await ask()).headers;
      const hit = await ask();
      expect(hit).toMatchObject({ headers, cache: 'hit' });
      expect(hit.headers['x-powered-by']).toBeUndefined();
    });

    test.each([true, false])('helmet: a nonce is used once (in the body: %s)', async (isInBody) => {
      const scriptSrc = [(_req, res) => `'nonce-${Object.assign(res.locals, { nonce: randomUUID() }).nonce}'`];
      const middleware = helmet({ contentSecurityPolicy: { directives: { scriptSrc } } });
      const { ask, runs } = await stack(side, middleware, (_req, res) => res.send(isInBody ? res.locals.nonce : ''));
      const replies = [await ask(), await ask()];
      const policies = replies.map(({ headers }) => headers['content-security-policy']);
      expect(policies[0]).not.toBe(policies[1]);
      expect(policies[1]).toContain(`'nonce-${replies[1].body}`);
      expect(runs()).toBe(side === 'before' && !isInBody ? 1 : 2);
    });

    test('express-session: a response that starts a session is not shared', async () => {
      const middleware = session({ secret: 'test', resave: false, saveUninitialized: false });
      const { ask } = await stack(side, middleware, (req, res, run) => {
        req.session.token = run;
        res.json(run);
      });
      const [first, second] = [await ask(), await ask()];
      expect([first.body, second.body]).toEqual(['1', '2']);
      expect(second.headers['set-cookie'][0]).not.toBe(first.headers['set-cookie'][0]);
    });

    test('express-session: one that leaves the session alone is', async () => {
      const middleware = session({ secret: 'test', resave: false, saveUninitialized: false });
      const { ask } = await stack(side, middleware, (_req, res, run) => res.json(run));
      expect([(await ask()).body, (await ask()).body]).toEqual(['1', '1']);
    });

    test('morgan: logs the requests that reach it', async () => {
      const lines: string[] = [];
      const stream = { write: (line: string) => lines.push(line.trim()) };
      const middleware = morgan(':status :res[content-length] :req[if-none-match]', { stream });
      const { ask } = await stack(side, middleware, (_req, res) => res.send('ok'));
      await ask({ 'if-none-match': 'x' });
      await ask();
      await expect.poll(() => lines).toEqual(side === 'before' ? ['200 2 x', '200 2 -'] : ['200 2 x']);
    });
  });

  const requestId = (req, res, next) => {
    res.set('X-Request-Id', req.get('id'));
    next();
  };

  test.each([
    ['left alone', (res) => res.send('ok'), 1],
    ['quoted in the body', (res) => res.json({ id: res.get('X-Request-Id') }), 2],
    ['quoted in a header', (res) => res.set('X-Trace', res.get('X-Request-Id')).end(), 2],
    ['added to', (res) => res.append('X-Request-Id', 'more').end(), 2],
  ])('an earlier header that is %s never reaches another request', async (_name, send, expectedRuns) => {
    const { ask, runs } = await stack('before', requestId, (_req, res) => send(res));
    await ask({ id: 'request-1' });
    const { headers, body } = await ask({ id: 'request-2' });
    expect(headers['x-request-id']).toContain('request-2');
    expect(JSON.stringify([headers, body])).not.toContain('request-1');
    expect(runs()).toBe(expectedRuns);
  });

  test('an earlier wrapper of res.end changes each response once', async () => {
    const sign = (req, res, next) => {
      const { end } = res;
      res.end = (body) => {
        res.removeHeader('Content-Length');
        return end.call(res.set('X-For', req.get('id')), `${body} for ${req.get('id')}`);
      };
      next();
    };
    const { ask, runs } = await stack('before', sign, (_req, res) => res.send('ok'));
    for (const id of ['a', 'b'])
      expect(await ask({ id })).toMatchObject({ body: `ok for ${id}`, headers: { 'x-for': id } });
    expect(runs()).toBe(1);
  });

  const redact = (json) =>
    function (value) {
      return json.call(this, this.req.get('staff') ? value : { ...value, cost: undefined });
    };
  const onResponse = (_req, res, next) => {
    res.json = redact(res.json);
    next();
  };

  test.each(['res', 'app.response'])('a wrapper of json on %s has its say in every response', async (where) => {
    for (const order of [
      ['1', '', '1'],
      ['', '1', ''],
    ]) {
      const middleware = where === 'res' ? onResponse : [];
      const { ask, app, runs } = await stack('before', middleware, (_req, res) => res.json({ id: 1, cost: 5 }));
      if (where !== 'res') app.response.json = redact(app.response.json);
      const etags = new Set();
      for (const staff of order) {
        const { body, headers } = await ask({ staff });
        expect(body).toBe(staff ? '{"id":1,"cost":5}' : '{"id":1}');
        etags.add(headers.etag);
      }
      expect(etags.size).toBe(2);
      if (order[0]) expect(runs()).toBe(1);
    }
  });

  test('a logger that wraps res.send sees hits too', async () => {
    const bodies = [];
    const logger = (_req, res, next) => {
      const { send } = res;
      res.send = (body) => bodies.push(body) && send.call(res, body);
      next();
    };
    const { ask } = await stack('before', logger, (_req, res, run) => res.send(`é${run}`));
    await ask();
    expect([(await ask()).cache, bodies]).toEqual(['hit', ['é1', 'é1']]);
  });

  test("the handler runs in its own request's async context", async () => {
    const context = new AsyncLocalStorage();
    const enter = (req, _res, next) => context.run(req.get('id'), next);
    const { ask } = await stack('before', enter, (_req, res) => res.status(202).send(context.getStore()));
    expect([(await ask({ id: 'a' })).body, (await ask({ id: 'b' })).body]).toEqual(['a', 'b']);
  });
});
