// No request gets what was made for another, on any framework and with no option set.
import { describe, expect, test } from 'vitest';
import { times } from '../express/support.js';
import { gate } from '../support/gate.js';
import { frameworks } from './frameworks.js';
import { useSites } from './site.js';

describe.each(frameworks)('%s', (_, build, purge) => {
  const site = useSites(build);

  test('a header that the handler reads is varied on, also when it is missing', async () => {
    const { bodies, runs } = await site((visit) => ({ body: `for ${visit.header('X-Tenant-Id')}` }));
    expect(await bodies('x-tenant-id', [undefined, 'a', 'b', 'a', undefined, 'b'])).toEqual(
      ['undefined', 'a', 'b', 'a', 'undefined', 'b'].map((name) => `for ${name}`),
    );
    expect(runs()).toBe(3);
  });

  test('so is one that is read late, or only for some values of another', async () => {
    const { ask } = await site((visit) => ({
      body: (async function* () {
        yield 'for ';
        yield visit.header('x-plan') === 'paid' ? `${visit.header('x-account')}` : 'all';
      })(),
    }));
    const asks = [
      ['free', 'a', 'all'],
      ['paid', 'a', 'a'],
      ['paid', 'b', 'b'],
      ['free', 'b', 'all'],
    ];
    for (const [plan, account, expected] of [...asks, ...asks]) {
      expect((await ask('/', { 'x-plan': plan, 'x-account': account })).body).toBe(`for ${expected}`);
    }
  });

  test("waiters do not get the leader's variant or user", async () => {
    const hold = gate();
    const { get } = await site(async (visit) => {
      await hold.opened;
      return { body: `${visit.header('x-tenant-id')} ${visit.user()?.id}` };
    });
    const headersOf = (at) => ({ 'x-tenant-id': `t${at % 2}`, ...(at % 3 ? { 'x-login': `u${at}` } : {}) });
    const herd = times(12, async (at) => (await get('/', headersOf(at))).body);
    await get.arrived(12);
    hold.open();
    expect(await herd).toEqual(await times(12, async (at) => `t${at % 2} ${headersOf(at)['x-login']}`));
  });

  test('a shared page that reads the user is shared among guests only, and the log says why once', async () => {
    const { bodies, warnings } = await site((visit, run) => ({ body: `${visit.user()?.id ?? 'guest'} ${run}` }));
    const seen = await bodies('x-login', ['ann', 'bob', undefined, 'ann']);
    expect(seen).toEqual(['ann 1', 'bob 2', 'guest 3', 'ann 4']);
    expect(warnings).toEqual([expect.stringMatching(/read who the user is.*scope: /)]);

    const guestFirst = await site((visit, run) => ({ body: `${visit.user()?.id ?? 'guest'} ${run}` }));
    expect(await guestFirst.bodies('x-login', [undefined, 'ann', undefined])).toEqual(['guest 1', 'ann 2', 'guest 1']);
  });

  test('a scope that is wider than a user keeps users apart if the handler reads who they are', async () => {
    const scope = (visit) => visit.user()?.team;
    const personal = await site((visit, run) => ({ body: `${visit.user().id} ${run}` }), { scope });
    expect(await personal.bodies('x-login', ['ann', 'bob', 'ann', 'bob'])).toEqual([
      'ann 1',
      'bob 2',
      'ann 1',
      'bob 2',
    ]);
    const common = await site((_visit, run) => ({ body: `team ${run}` }), { scope });
    expect(await common.bodies('x-login', ['ann', 'bob'])).toEqual(['team 1', 'team 1']);
  });

  test('reads of earlier middleware, of conditions and of trace ids do not count', async () => {
    const before = (visit) => ({ 'X-Seen': String(Object.keys(visit.allHeaders()).length) });
    const handler = (visit) => {
      for (const name of ['x-request-id', 'traceparent', 'if-none-match', 'connection']) visit.header(name);
      return { body: 'page' };
    };
    const { ask, runs, warnings } = await site(handler, {}, { before });
    for (const id of ['request-1', 'request-2']) {
      await ask('/', { 'x-login': id, 'x-request-id': id, traceparent: id, 'if-none-match': id });
    }
    expect([runs(), warnings]).toEqual([1, []]);
  });

  test("a request's id is not replayed, from the body or from a header", async () => {
    const quoting = await site((visit) => ({ body: `id ${visit.header('x-request-id')}` }));
    expect(await quoting.bodies('x-request-id', ['request-1', 'request-2'])).toEqual(['id request-1', 'id request-2']);
    const { ask } = await site(() => ({ headers: { 'X-Request-Id': 'request-1', 'RateLimit-Remaining': '9' } }));
    await ask('/');
    const { cache, headers } = await ask('/');
    expect([cache, headers['x-request-id'], headers['ratelimit-remaining']]).toEqual(['hit', undefined, undefined]);
  });

  test("an earlier middleware's headers stay each request's own", async () => {
    const before = (visit) => ({ 'X-For': visit.user().id });
    const { ask, runs } = await site(() => ({ body: 'page' }), {}, { before });
    for (const name of ['ann', 'bob']) expect((await ask('/', { 'x-login': name })).headers['x-for']).toBe(name);
    expect(runs()).toBe(1);
  });

  test('a run that lists all headers is uncached', async () => {
    const { bodies, warnings } = await site((visit) => ({ body: `${visit.allHeaders()['x-secret']}` }));
    expect(await bodies('x-secret', [undefined, 'a', 'b'])).toEqual(['undefined', 'a', 'b']);
    expect(warnings).toEqual([expect.stringContaining('listed all request headers')]);
  });

  test.each([
    ['nobody declared', {}, 32],
    ['Vary names', { Vary: 'X-Device' }, 40],
  ])('of 40 variants that %s, the right number is kept', async (_name, headers, kept) => {
    const { bodies, cache, warnings } = await site((visit) => ({ headers, body: visit.header('x-device') }));
    const devices = Array.from({ length: 40 }, (_, at) => `device ${at}`);
    expect(await bodies('x-device', devices)).toEqual(devices);
    expect([cache.stats().memory.entries, warnings.length]).toEqual([kept, kept < 40 ? 1 : 0]);
  });

  test.each([
    ['scope', (visit) => `user:${visit.user().sub}`],
    ['scope', (visit) => String(visit.user())],
    ['tags', (visit) => `user:${visit.user().sub}`],
    ['tags', (visit) => [`user:${visit.user()}`]],
  ])('a %s that has lost its meaning is uncached', async (option, value) => {
    const { bodies, warnings } = await site((_visit, run) => ({ body: `${run}` }), { [option]: value });
    expect(await bodies('x-login', ['ann', 'bob'])).toEqual(['1', '2']);
    expect(warnings).toEqual([expect.stringContaining('"undefined" or "[object Object]"')]);
  });

  test("so is a response under the cache's own scope, if that has", async () => {
    const cacheOptions = { scope: () => `${{}}` };
    const { bodies } = await site((_visit, run) => ({ body: `${run}` }), {}, { cacheOptions });
    expect(await bodies('x-login', ['ann', 'bob'])).toEqual(['1', '2']);
  });

  test.each([undefined, 404, 429])('a 200 that follows an error with status %s is not stored', async (status) => {
    const handler = (_visit, run) => Promise.reject(Object.assign(new Error(`secret ${run}`), { status }));
    const { bodies } = await site(handler, {}, { errorStatus: 200 });
    expect(await bodies('x-login', ['ann', 'bob'])).toEqual(['secret 1', 'secret 2']);
  });

  test.each([408, 429, 503])('a %d is a failure, which the old copy replaces', async (status) => {
    const handler = (_visit, run) => {
      if (run === 2) throw Object.assign(new Error('busy'), { status });
      return run === 1 ? { body: 'old' } : { status, body: 'busy' };
    };
    const { ask, cache } = await site(handler, { staleIfErrorMs: 60_000 });
    await ask('/');
    await purge(cache, '/', { keepStale: true });
    for (const _way of ['thrown', 'sent']) expect(await ask('/')).toMatchObject({ status: 200, body: 'old' });
  });
});
