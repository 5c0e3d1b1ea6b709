// needs: redis
// The ways to another user's response that are particular to Express. test/http has those of every framework.
import { IncomingMessage } from 'node:http';
import compression from 'compression';
import cors from 'cors';
import session from 'express-session';
import helmet from 'helmet';
import { frontCache, purge, singleFlight } from 'herdgate/express';
import morgan from 'morgan';
import { pinoHttp } from 'pino-http';
import { describe, expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { importRelease } from '../support/release.js';
import { landed, useServers, versions } from './support.js';

const suite = useCaches('redis');
const serve = useServers();
const nowhere = { write() {} };

async function open() {
  const warnings: string[] = [];
  const cache = await suite.open({ logger: { warn: (line) => warnings.push(line) } });
  return { cache, warnings, cached: (options = {}) => singleFlight({ cache, scope: 'shared', ...options }) };
}

/** The bodies of `/p` for each set of headers, one after the other. */
async function bodies(cache, listener, ...asks: Record<string, string>[]) {
  const get = await serve(listener);
  const found: string[] = [];
  for (const headers of asks) found.push((await get('/p', headers).finally(() => landed(cache))).body);
  return found;
}

const [ann, bob, guest] = [{ login: 'ann' }, { login: 'bob' }, {}];

describe.each(versions)('%s', (_, express) => {
  test('authentication after the middleware is not skipped', async () => {
    const { cache, cached } = await open();
    const auth = (req, res, next) => {
      if (!req.headers.authorization) return res.status(401).send('who?');
      req.user = req.headers.authorization;
      next();
    };
    const app = express().use(cached());
    app.get('/p', auth, (req, res) => res.send(`orders of ${req.user}`));
    const seen = await bodies(cache, app, { authorization: 'ann' }, guest, { authorization: 'bob' });
    expect(seen).toEqual(['orders of ann', 'who?', 'orders of bob']);
  });

  test.each([
    ['req.auth', (req, _res, name) => Object.assign(req, { auth: { name } }), (req) => req.auth?.name],
    ['req.session', (req, _res, name) => Object.assign(req, { session: { name } }), (req) => req.session?.name],
    ['req.cookies', (req, _res, name) => Object.assign(req, { cookies: { name } }), (req) => req.cookies?.name],
    [
      "'user' in req",
      (req, _res, user) => Object.assign(req, { user }),
      (req) => ('user' in req ? req.user : undefined),
    ],
    ['res.locals.user', (_req, res, user) => Object.assign(res.locals, { user }), (_req, res) => res.locals.user],
    ['all locals', (_req, res, user) => Object.assign(res.locals, { user }), (_req, res) => ({ ...res.locals }).user],
    ['req.rawHeaders', () => {}, (req) => req.rawHeaders.find((_value, at, all) => all[at - 1] === 'login')],
    ['req.headersDistinct', () => {}, (req) => req.headersDistinct.login?.[0]],
  ])('a page that reads %s greets each by their own name, in a mounted app too', async (_name, signIn, read) => {
    for (const asks of [
      [ann, bob, guest],
      [guest, ann, bob],
    ]) {
      const { cache, cached } = await open();
      await cache.clear();
      const app = express().use((req, res, next) => {
        if (req.get('login')) signIn(req, res, req.get('login'));
        next();
      });
      app.use(
        cached(),
        express().get('/p', (req, res) => res.send(`hello ${read(req, res)}`)),
      );
      expect(await bodies(cache, app, ...asks)).toEqual(asks.map(({ login }) => `hello ${login}`));
    }
  });

  test.each(['json', 'send', 'setHeader', 'writeHead', 'end'])(
    'reads in an earlier hook on res.%s do not count',
    async (name) => {
      const { cache, cached } = await open();
      const logged = new Set();
      const app = express().use((req, res, next) => {
        const hook = res[name];
        req.user = req.get('login');
        res[name] = (...args) => logged.add(`${req.user} ${{ ...req.headers }.login}`) && hook.apply(res, args);
        next();
      });
      let runs = 0;
      app.get('/p', cached(), (_req, res) => res.json(++runs));
      expect([await bodies(cache, app, ann, bob), [...logged]]).toEqual([
        ['1', '1'],
        ['ann ann', 'bob bob'],
      ]);
    },
  );

  test('a watched request still works as it did: accessors, getters that throw, and assignments', async () => {
    const { cache, cached } = await open();
    const app = express().use((req, res, next) => {
      const refuse = () => {
        throw new Error('Not signed in');
      };
      Object.defineProperty(req, 'auth', { get: refuse, configurable: true });
      Object.defineProperty(req, 'session', {
        get: () => null,
        set: (to) => res.set('X-Session', to),
        configurable: true,
      });
      next();
    });
    app.get('/p', cached(), (req, res) => {
      req.session = 'ended';
      req.headers = { own: 'header' };
      res.send(`${res.get('X-Session')} ${req.get('own')} ${'user' in req} ${req instanceof IncomingMessage}`);
    });
    expect(await bodies(cache, app, guest)).toEqual(['ended header false true']);
  });

  test("an empty session's id, and the client's address, are not shared", async () => {
    const { cache, cached } = await open();
    const app = express().set('trust proxy', true);
    app.use((req, _res, next) => next(void Object.assign(req, { sessionID: req.get('cookie') })));
    app.get('/p', cached(), (req, res) => res.send(req.get('ask') === 'ip' ? req.ip : req.sessionID));
    expect(await bodies(cache, app, { cookie: 'a' }, { cookie: 'b' })).toEqual(['a', 'b']);
    const from = (ip) => ({ ask: 'ip', 'x-forwarded-for': ip });
    expect(await bodies(cache, app, from('10.0.0.1'), from('10.0.0.2'))).toEqual(['10.0.0.1', '10.0.0.2']);
  });

  test.each(['route', 'app.use', 'frontCache'])('an ordinary app keeps one entry for 100 users (%s)', async (where) => {
    const { cache, cached, warnings } = await open();
    const app = express().use(morgan('combined', { stream: nowhere }), pinoHttp({}, nowhere), helmet(), cors());
    app.use(compression(), session({ secret: 'test', resave: false, saveUninitialized: false }));
    app.get('/login', (req, res) => res.json(Object.assign(req.session, { name: req.query.name }).name));
    app.use((req, res, next) => {
      req.user = res.locals.user = { id: req.session.name, token: req.get('authorization') };
      next();
    });
    if (where === 'app.use') app.use(cached());
    let runs = 0;
    app.get('/p', where === 'route' ? cached() : [], (req, res) => {
      req.log.info('building');
      res.set('Cache-Control', 'public, max-age=60').send(`${++runs} ${'page '.repeat(400)}`);
    });
    const front = () => frontCache({ cache, allowCookie: true, allowAuthorization: true }, app);
    const [plain, get] = [await serve(app), await serve(where === 'frontCache' ? front() : app)];
    for (let user = 0; user < 100; user++) {
      const [cookie] = (await plain(`/login?name=${user}`)).headers['set-cookie'][0].split(';');
      const own = {
        authorization: `Bearer ${user}`,
        'user-agent': `browser ${user}`,
        'x-request-id': `request ${user}`,
      };
      await get('/p', { ...own, cookie, 'accept-encoding': 'gzip' });
    }
    expect([runs, warnings]).toEqual([1, []]);
  });

  describe('a staff router and a public one answer one URL', () => {
    const staffOnly = (req, _res, next) => next(req.get('login') ? undefined : 'router');
    const say = (text) => (_req, res) => res.send(text);
    const shop = (forStaff, forAll) =>
      express()
        .use(express.Router().use(staffOnly, forStaff).get('/p', say('staff')))
        .use(express.Router().use(forAll).get('/p', say('public')));

    test.each([
      ['one middleware', (one) => shop(one, one)],
      ['one that is wrapped', (one) => shop(...[0, 1].map(() => (req, res, next) => one(req, res, next)))],
      [
        'routers that the app calls itself',
        (one) => {
          const [staff, all] = ['staff', 'public'].map((text) => express.Router().use(one).get('/p', say(text)));
          return express().use((req, res, next) => (req.get('login') ? staff : all)(req, res, next));
        },
      ],
      [
        'routes with the same source',
        (one) => {
          const only = (who) => (req, _res, next) => next(who(req) ? undefined : 'route');
          const app = express().get(
            '/p',
            only((req) => req.get('login')),
            one,
            say('staff'),
          );
          return app.get('/p', only(Boolean), one, say('public'));
        },
      ],
    ])('with %s, it is uncached in every process', async (_name, build) => {
      const [here, there] = [await open(), await open()];
      expect(await bodies(here.cache, build(here.cached()), ann)).toEqual(['staff']);
      expect(await bodies(there.cache, build(there.cached()), guest, ann, guest)).toEqual([
        'public',
        'staff',
        'public',
      ]);
      expect(there.warnings).toEqual([expect.stringContaining('a name of its own')]);
    });

    test('two apps with the same source keep apart', async () => {
      const { cache, cached } = await open();
      for (const middlewares of [[cached(), cached()], Array(2).fill(cached({ name: 'one' }))]) {
        const [staff, all] = ['staff', 'public'].map((text, at) => express().get('/p', middlewares[at], say(text)));
        expect([await bodies(cache, staff, ann), await bodies(cache, all, guest)]).toEqual([['staff'], ['public']]);
      }
    });

    test('a release that makes its middlewares in another order finds the right entries', async () => {
      const [old, next] = [await open(), await open()];
      await bodies(old.cache, shop(old.cached(), old.cached()), ann, guest);
      const [forAll, forStaff] = [next.cached(), next.cached()];
      expect(await bodies(next.cache, shop(forStaff, forAll), guest, ann)).toEqual(['public', 'staff']);
      expect(next.cache.stats().loads.success).toBe(0);
    });

    test('one middleware is cached in routers under different paths', async () => {
      const { cache, cached } = await open();
      const one = cached();
      const app = express();
      for (const path of ['/p', '/q']) app.use(path, express.Router().use(one).get('/', say(path)));
      expect(await bodies(cache, app, guest, guest)).toEqual(['/p', '/p']);
      expect(cache.stats().calls.memory).toBe(1);
    });
  });

  const fail = (req, _res, next) => next(new Error(req.get('login')));
  const excuse = (error, _req, res, _next) => res.set('Cache-Control', 'public, max-age=60').send(error.message);
  const failUnseen = (req, res, next) => fail({ get: () => req.socket.remotePort }, res, next);
  test.each([
    ['later middleware', (cached) => express().use(cached(), failUnseen, excuse)],
    ['a route with its own error handler', (cached) => express().get('/p', cached(), failUnseen, excuse)],
    [
      'an app behind frontCache',
      (_cached, cache) => frontCache({ cache }, express().get('/p', failUnseen).use(excuse)),
    ],
  ])("an error handler's 200 is not stored after an error in %s", async (_name, build) => {
    const { cache, cached } = await open();
    expect(new Set(await bodies(cache, build(cached, cache), guest, guest)).size).toBe(2);
  });

  describe('frontCache', () => {
    const open200 = (res, body) => res.set('Cache-Control', 'public, max-age=60').send(body);

    test.each(['x-api-key', 'apikey', 'x-auth-token', 'x-access-token', 'ocp-apim-subscription-key'])(
      'takes %s for a credential',
      async (name) => {
        const { cache } = await open();
        const app = express().use((req, res) => (req.get(name) ? open200(res, 'paid') : res.status(401).send('pay')));
        const get = await serve(frontCache({ cache }, app));
        expect((await get('/', { [name]: 'k' })).cache).toBe('fwd=bypass; detail=authorization');
        expect((await get('/')).body).toBe('pay');
      },
    );

    test("varies on a header that the app's middleware reads, behind a logger that lists them all", async () => {
      const { cache } = await open();
      const app = express().use(pinoHttp({}, nowhere), (req, _res, next) => {
        req.tenant = req.get('login');
        next();
      });
      let runs = 0;
      app.get('/p', (req, res) => open200(res, `${req.tenant} ${++runs}`));
      expect(await bodies(cache, frontCache({ cache }, app), ann, bob, ann)).toEqual(['ann 1', 'bob 2', 'ann 1']);
    });

    test.each([false, true])('keeps no page that greets its user (with singleFlight: %s)', async (isNested) => {
      const { cache, cached } = await open();
      const app = express().use((req, _res, next) => next(void Object.assign(req, { user: req.get('cookie') })));
      app.get('/p', isNested ? cached() : [], (req, res) => open200(res, `hello ${req.user}`));
      const asks = [guest, { cookie: 'ann' }, { cookie: 'bob' }, guest];
      const seen = await bodies(cache, frontCache({ cache, allowCookie: true }, app), ...asks);
      expect(seen).toEqual(asks.map(({ cookie }) => `hello ${cookie}`));
    });

    test('varies on what a route further in varies on, when that is a hit', async () => {
      const { cache, cached } = await open();
      const app = express().get('/p', cached(), (req, res) => open200(res, req.get('login')));
      await bodies(cache, app, ann, bob);
      expect(await bodies(cache, frontCache({ cache }, app), ann, bob)).toEqual(['ann', 'bob']);
    });
  });
});

test("version 0.1 and this one never serve each other's responses, and a purge from either reaches both", async () => {
  const [{ createCache }, release] = [await importRelease(), await importRelease('adapters/express/index')];
  const oldCache = createCache({ redis: suite.server.url, namespace: suite.namespace, storeTimeoutMs: 10_000 });
  const { cache } = await open();
  await oldCache.ready();
  let runs = 0;
  const [old, main] = await Promise.all(
    [
      [release.singleFlight, oldCache],
      [singleFlight, cache],
    ].map(async ([middleware, own]) => {
      const app = versions[0][1]().get('/p', middleware({ cache: own, scope: 'shared' }), (_req, res) =>
        res.json(++runs),
      );
      const get = await serve(app);
      return async () => (await get('/p?a=1').finally(() => landed(own))).body;
    }),
  );
  expect([await old(), await main(), await old(), await main()]).toEqual(['1', '2', '1', '2']);
  await release.purge(oldCache, '/p?a=1');
  await expect.poll(main).toBe('3');
  expect(await old()).toBe('4');
  await purge(cache, '/p');
  await expect.poll(old).toBe('5');
  await oldCache.close();
});
