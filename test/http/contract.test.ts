// What every adapter does with an ordinary route.
import { describe, expect, test } from 'vitest';
import { times } from '../express/support.js';
import { gate } from '../support/gate.js';
import { type Answer, frameworks } from './frameworks.js';
import { useSites } from './site.js';

async function* pieces(...parts: (string | Promise<string>)[]) {
  for (const part of parts) yield part;
}

describe.each(frameworks)('%s', (_, build, purge) => {
  const site = useSites(build);
  const count = (_visit, run) => ({ body: `${run}` });

  test('a herd runs the handler once, and all get the same response', async () => {
    const hold = gate();
    const { get, ask, runs } = await site(() =>
      hold.opened.then(() => ({ headers: { Link: '</a>' }, body: { é: 7 } })),
    );
    const herd = times(10, () => get('/p'));
    await get.arrived(10);
    hold.open();
    const replies = [...(await herd), await ask('/p')];
    expect(runs()).toBe(1);
    expect(replies.map(({ cache }) => cache).sort()).toEqual([
      'fwd=miss',
      ...Array(9).fill('fwd=miss; collapsed'),
      'hit',
    ]);
    const own = { date: 0, age: 0, 'cache-status': 0 };
    for (const { body, headers } of replies) {
      expect({ ...headers, ...own, body }).toEqual({ ...replies[0].headers, ...own, link: '</a>', body: '{"é":7}' });
    }
  });

  test.each([
    ['bytes', () => ({ body: Buffer.from([0, 255, 128]) }), 200, '00ff80'],
    ['pieces', () => ({ body: pieces('a', 'é', 'b') }), 200, '61c3a962'],
    ['a 404', () => ({ status: 404, body: 'no' }), 404, '6e6f'],
    ['a 204', () => ({ status: 204 }), 204, ''],
    ['a 301', () => ({ status: 301, headers: { Location: '/new' } }), 301, ''],
  ])('it keeps %s', async (_name, handler, status, hex) => {
    const { ask } = await site(handler);
    const bytes = Buffer.from(hex, 'hex');
    expect(await ask('/')).toMatchObject({ status, bytes, cache: 'fwd=miss' });
    expect(await ask('/')).toMatchObject({ status, bytes, cache: 'hit' });
  });

  test.each([
    ['a 401', () => ({ status: 401 })],
    ['a thrown 403', () => Promise.reject(Object.assign(new Error('no'), { status: 403 }))],
    ['a cookie', () => ({ headers: { 'Set-Cookie': 'a=b' } })],
    ['no-store', () => ({ headers: { 'Cache-Control': 'no-store' } })],
    ['private', () => ({ headers: { 'Cache-Control': 'private' } })],
    ['a large body', () => ({ body: 'x'.repeat(101) })],
    ['a large body in pieces', () => ({ body: pieces(...Array(5).fill('x'.repeat(60))) })],
  ])('it does not share %s', async (_name, handler) => {
    const { ask, runs } = await site(handler, { maxBodyBytes: 100 });
    const { status, body } = await ask('/');
    expect(await ask('/')).toMatchObject({ status, body });
    expect(runs()).toBe(2);
  });

  test.each([
    ['whole', () => 'full'],
    ['in pieces', () => pieces('fu', 'll', '')],
  ])('a conditional request gets a 304, and fills the cache with a body that comes %s', async (_name, body) => {
    const { ask, runs } = await site((visit) => {
      return visit.header('if-none-match') ? { status: 304 } : { headers: { ETag: '"a"' }, body: body() };
    });
    expect(await ask('/', { 'if-none-match': '"a"' })).toMatchObject({ status: 304, body: '', cache: 'fwd=miss' });
    expect(await ask('/')).toMatchObject({ status: 200, body: 'full' });
    expect(await ask('/', { 'if-none-match': '"a"' })).toMatchObject({ status: 304, body: '', cache: 'hit' });
    expect(runs()).toBe(1);
  });

  test('HEAD and ranges are answered from the stored GET, and HEAD never stands in for it', async () => {
    const { ask } = await site(() => ({ headers: { 'Accept-Ranges': 'bytes' }, body: 'full' }));
    expect(await ask('/', {}, { method: 'HEAD' })).toMatchObject({ status: 200, body: '' });
    expect((await ask('/')).body).toBe('full');
    const head = { status: 200, body: '', cache: 'hit', headers: { 'content-length': '4' } };
    expect(await ask('/', {}, { method: 'HEAD' })).toMatchObject(head);
    expect(await ask('/', { range: 'bytes=1-2' })).toMatchObject({ status: 206, body: 'ul' });
  });

  test('other methods, bypassed requests and other hosts get a run of their own', async () => {
    const { ask } = await site(count, { bypass: (visit) => visit.header('x-skip') !== undefined });
    const replies = [await ask('/'), await ask('/', {}, { method: 'POST' }), await ask('/', { 'x-skip': '1' })];
    replies.push(await ask('/', { host: 'other.test' }), await ask('/'));
    expect(replies.map(({ body }) => body)).toEqual(['1', '2', '3', '4', '1']);
    expect(replies[2].cache).toBe('fwd=bypass; detail=bypass');
  });

  test('a scope keeps users apart, and tags and purges reach them', async () => {
    const { bodies, cache } = await site(count, { scope: (visit) => visit.user()?.id, tags: 'page' });
    const all = () => bodies('x-login', ['ann', 'bob', 'ann']);
    expect([await all(), await bodies('x-login', [undefined, undefined])]).toEqual([
      ['1', '2', '1'],
      ['3', '4'],
    ]);
    await cache.invalidateTags('page', { scope: () => 'bob' });
    expect(await all()).toEqual(['1', '5', '1']);
    await purge(cache, '/');
    expect(await all()).toEqual(['6', '7', '6']);
  });

  test("an option that throws is an error for the app's error handler", async () => {
    const { ask, runs } = await site(count, { scope: () => ({ id: 1 }) });
    expect(await ask('/')).toMatchObject({ status: 500, body: expect.stringContaining('scope function returned') });
    expect(runs()).toBe(0);
  });

  test('ignored parameters are out of the key and out of sight, and a purge that names one still works', async () => {
    const handler = (visit, run) => ({ body: [visit.url(), visit.query(), run] });
    const { ask, cache } = await site(handler, { ignoreQuery: ['gclid', 'utm_*'] });
    const json = async (url) => JSON.parse((await ask(url)).body);
    for (const url of ['/p?utm_source=a&page=2&gclid=1', '/p?page=2', '/p?page=2&utm%5Fid']) {
      expect(await json(url)).toEqual(['/p?page=2', { page: '2' }, 1]);
    }
    expect([await json('/p?gclid=2'), await json('/p')]).toEqual(Array(2).fill(['/p', {}, 2]));
    await purge(cache, '/p?page=2&gclid=9');
    expect((await json('/p?page=2'))[2]).toBe(3);
  });

  test('an event stream flows at once, and releases the waiters', async () => {
    const [more, heard] = [gate<string>(), gate<Buffer>()];
    const headers = { 'Content-Type': 'text/event-stream' };
    const { get } = await site((_visit, run) => ({ headers, body: run > 1 ? 'own' : pieces('first', more.opened) }));
    const leader = get('/', {}, { onData: heard.open });
    expect([String(await heard.opened), (await get('/')).body]).toEqual(['first', 'own']);
    more.open(' last');
    expect((await leader).body).toBe('first last');
  });

  test.each([
    ['throws', () => Promise.reject(new Error('down'))],
    ['answers 500', () => ({ status: 500, headers: { 'X-Failed': 'yes' }, body: { error: 'down' } })],
  ])('when the handler %s, the fallback takes its place and is not stored', async (_name, failure) => {
    const options = { fallback: () => ({ body: { items: [] } }) };
    const before = () => ({ 'X-Earlier': 'kept' });
    const { ask } = await site((_visit, run) => (run === 1 ? failure() : { body: 'new' }), options, { before });
    const reply = await ask('/');
    expect(reply).toMatchObject({ status: 200, body: '{"items":[]}', headers: { 'x-earlier': 'kept' } });
    expect([reply.headers['x-failed'], (await ask('/')).body]).toEqual([undefined, 'new']);
  });

  test.each([
    ['throws', () => Promise.reject(new Error('down'))],
    ['answers 500', () => ({ status: 500 })],
    ['answers 429', () => ({ status: 429 })],
  ])('after a handler %s, the waiters take turns, and from the third failure they back off', async (_name, failure) => {
    const turns = [gate(), gate(), gate()];
    const { get, ran, runs } = await site((_visit, run) => turns[run - 1]?.opened.then(failure) ?? { body: 'well' });
    const herd = times(10, () => get('/'));
    await get.arrived(10);
    for (const [at, turn] of turns.entries()) {
      await ran(at + 1);
      await get.closed(at);
      expect(runs()).toBe(at + 1);
      turn.open();
    }
    const refused = (await herd).filter(({ status, cache }) => status === 503 && cache === 'detail=rebuild-failed');
    expect([refused.length, runs()]).toEqual([7, 3]);
    await expect.poll(async () => (await get('/')).body).toBe('well');
  });

  test('a failure after a response that was not shareable does not let all waiters run', async () => {
    const failing = gate<Answer>();
    const answers = [{ headers: { 'Cache-Control': 'no-store' } }, failing.opened];
    const { get, ask, ran, runs, cache } = await site((_visit, run) => answers[run - 1] ?? { body: 'well' }, {
      staleIfErrorMs: 60_000,
    });
    await ask('/');
    await purge(cache, '/', { keepStale: true });
    const herd = times(5, () => get('/'));
    await Promise.all([ran(2), get.arrived(6)]);
    failing.open({ status: 500 });
    expect([(await herd).filter(({ body }) => body === 'well').length, runs()]).toEqual([4, 3]);
  });

  test('a write to what the handler read through the cache removes the page, unless the route says track: false', async () => {
    for (const track of [true, false]) {
      const rows = new Map([[7, 'old']]);
      const { ask, cache, runs } = await site(async () => ({ body: await findProduct(7) }), { track });
      const findProduct = cache.wrap('product', async (id: number) => rows.get(id));
      await ask('/');
      await findProduct.invalidate(8);
      expect([(await ask('/')).body, runs()]).toEqual(['old', 1]);
      rows.set(7, 'new');
      await findProduct.invalidate(7);
      expect((await ask('/')).body).toBe(track ? 'new' : 'old');
    }
  });

  test('the tags in Cache-Tag remove a response, for all users or for one, also during its run', async () => {
    const hold = gate();
    const handler = async (_visit, run) => {
      if (run === 6) await hold.opened;
      return { headers: { 'Cache-Tag': 'Post:1, author:7' }, body: `${run}` };
    };
    const { bodies, cache, ran } = await site(handler, { scope: (visit) => visit.user().id });
    const all = () => bodies('x-login', ['ann', 'bob']);
    await all();
    await cache.invalidateTags('author:7', { scope: () => 'bob' });
    expect(await all()).toEqual(['1', '3']);
    await cache.invalidateTags('Post:1');
    expect(await all()).toEqual(['4', '5']);
    const overtaken = bodies('x-login', ['eve', 'eve']);
    await ran(6);
    await cache.invalidateTags('author:7');
    hold.open();
    expect(await overtaken).toEqual(['6', '7']);
  });

  test("storeIf sees the response, and the cache's own storeIf and resultTags do not", async () => {
    const cacheOptions = { storeIf: () => false, resultTags: (row) => row.author.id };
    const handler = (_visit, run) => ({ headers: { 'X-Partial': `${run === 1}` }, body: `${run}` });
    const storeIf = ({ status, headers }) => status === 200 && headers['x-partial'] !== 'true';
    expect(await (await site(handler, { storeIf }, { cacheOptions })).bodies('a', ['', '', ''])).toEqual([
      '1',
      '2',
      '2',
    ]);
    expect(await (await site(handler, {}, { cacheOptions })).bodies('a', ['', ''])).toEqual(['1', '1']);
  });

  test('a handler that outlasts its clients and their lease still gets its response stored', async () => {
    const hold = gate();
    const handler = (_visit, run) => hold.opened.then(() => ({ body: `run ${run}` }));
    const { get, ask, ran, cache } = await site(handler, {}, { cacheOptions: { leaseMs: 50 } });
    for (let client = 1; client <= 3; client++) {
      const leave = new AbortController();
      const request = get('/', {}, { signal: leave.signal }).catch(() => 'left');
      await Promise.all([ran(1), get.arrived(client)]);
      leave.abort();
      await Promise.all([request, get.closed(client), new Promise((resolve) => setTimeout(resolve, 40))]);
    }
    hold.open();
    await expect.poll(() => cache.stats().memory.entries).toBe(1);
    expect(await ask('/')).toMatchObject({ body: 'run 1', cache: 'hit' });
  });

  test('a body that breaks off is not stored', async () => {
    const [more, heard] = [gate<string>(), gate<Buffer>()];
    const { get, ask } = await site((_visit, run) => ({ body: run > 1 ? 'whole' : pieces('half', more.opened) }));
    const leave = new AbortController();
    const leader = get('/', {}, { onData: heard.open, signal: leave.signal }).catch(() => 'left');
    await heard.opened;
    leave.abort();
    await Promise.all([leader, get.closed(1)]);
    more.open('');
    expect((await ask('/')).body).toBe('whole');
  });
});
