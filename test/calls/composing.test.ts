// needs: redis
import { expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { gatedLoader } from '../support/gate.js';

const suite = useCaches();

test('a write to an inner call removes what was built from it, unless it is not tracked', async () => {
  const cache = await suite.open();
  let role = 'admin';
  const user = cache.wrap('user', (_id) => ({ role }));
  const quietUser = cache.wrap('quiet', (_id) => ({ role }), { track: false });
  const mayDelete = cache.wrap('mayDelete', async (id) => (await user(id)).role === 'admin');
  const mayRead = cache.wrap('mayRead', async (id) => (await quietUser(id)).role === 'admin');
  expect([await mayDelete(1), await mayDelete('2'), await mayRead(1)]).toEqual([true, true, true]);
  role = 'guest';
  await Promise.all([user.invalidate(1), user.invalidate(2), quietUser.invalidate(1)]);
  expect([await mayDelete(1), await mayDelete('2'), await mayRead(1)]).toEqual([false, false, true]);
});

test('resultTags and storeIf see the value', async () => {
  const cache = await suite.open();
  let runs = 0;
  const post = cache.wrap('post', (slug) => ({ author: 7, isDraft: slug === 'draft', run: ++runs }), {
    resultTags: ({ author }) => `user:${author}`,
    storeIf: ({ isDraft }) => !isDraft,
  });
  const run = async (slug) => (await post(slug)).run;
  expect([await run('a'), await run('a'), await run('draft'), await run('draft')]).toEqual([1, 1, 2, 3]);
  await cache.invalidateTags('user:7');
  expect(await run('a')).toBe(4);
});

test('versions stand side by side, and an invalidation from either removes both', async () => {
  let runs = 0;
  const open = async (version) =>
    (await suite.open({ memory: false })).wrap('user', (_id) => `${version}#${++runs}`, { version });
  const finds = [await open(undefined), await open('v2'), await open('v3')];
  const read = async () => [await finds[0](1), await finds[1](1), await finds[2](1)];
  expect(await read()).toEqual(['undefined#1', 'v2#2', 'v3#3']);
  expect(await read()).toEqual(['undefined#1', 'v2#2', 'v3#3']);
  await finds[1].invalidate('1');
  expect(await read()).toEqual(['undefined#4', 'v2#5', 'v3#6']);
});

test('refresh rebuilds while readers keep hitting, and inspect loads nothing', async () => {
  const [cache, slow] = [await suite.open(), gatedLoader()];
  let load = () => 'old';
  const find = cache.wrap('find', (_query) => load(), { tags: 'rows', key: ({ b }) => ({ b, a: 1 }) });
  expect(await find.inspect({ b: 1 })).toMatchObject({ state: 'missing', isRebuilding: false });
  await find({ b: 1 });
  load = slow.load;
  const refreshed = find.refresh({ b: 1 });
  await slow.started;
  expect(await find({ b: 1 })).toBe('old');
  expect(await find.inspect({ b: 1 })).toMatchObject({ state: 'fresh', tags: ['rows'], isRebuilding: true });
  slow.finish('new');
  expect([await refreshed, await find({ b: 1 }), slow.calls]).toEqual(['new', 'new', 1]);
});

test('refresh stores nothing under a key that has lost its meaning', async () => {
  const cache = await suite.open({ logger: false });
  const find = cache.wrap('orders', (user) => user.sub, { key: (user) => [user.id] });
  expect([await find.refresh({ sub: 'ann' }), await find({ sub: 'bob' })]).toEqual(['ann', 'bob']);
});

test("an invalidation with no scope reaches every tenant's result in every spelling, and a tenant's only its own", async () => {
  const cache = await suite.open();
  let [runs, tenant] = [0, ''];
  const scoped = await suite.open({ scope: () => tenant, memory: false });
  const find = scoped.wrap('find', () => ++runs);
  const read = async () => {
    const results = [];
    for (tenant of ['a', 'b']) results.push(await find('7'), await find({ b: 1, a: 1 }));
    return results;
  };
  expect(await read()).toEqual([1, 2, 3, 4]);
  await Promise.all([find.invalidate(7), find.invalidate({ a: 1, b: 1 })]);
  expect(await read()).toEqual([1, 2, 5, 6]);
  await Promise.all([cache.invalidateCall('find', 7), cache.invalidateCall('find', { a: 1, b: 1 })]);
  expect(await read()).toEqual([7, 8, 9, 10]);
});
