// needs: redis
// biome-ignore-all lint/suspicious/noTemplateCurlyInString: the strings are source code
import { AsyncLocalStorage } from 'node:async_hooks';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { readsBeyondArguments } from '../../src/cache-aside/calls/source.js';
import { useCaches } from '../support/caches.js';
import { gatedLoader } from '../support/gate.js';
import { inTurn, recorder } from './support.js';

const suite = useCaches();
afterEach(() => void vi.unstubAllEnvs());

/** Wraps as a constructor does: the same code each time, around another tenant. */
function repositories(cache, optionsOf = (_tenant) => ({})) {
  let runs = 0;
  return (tenant) => cache.wrap('order', (id) => `${tenant}:${id}#${++runs}`, optionsOf(tenant));
}

describe('one name, different data', () => {
  test.each([
    ['no key', () => ({})],
    ['a key of the arguments alone', () => ({ key: (id) => id })],
    ['a key with a fixed text', () => ({ key: (id) => `order:${id}` })],
  ])('a second closure with %s is refused, and the first goes on', async (_, optionsOf) => {
    const open = repositories(await suite.open(), optionsOf);
    const first = open('a');
    expect(() => open('b')).toThrow(/second copy.*`key`.*`sameData: true`/);
    expect([await first(1), await first(1)]).toEqual(['a:1#1', 'a:1#1']);
  });

  test('so are two bound methods, while the same function may be wrapped again', async () => {
    const cache = await suite.open();
    const find = () => 1;
    cache.wrap('bound', find.bind({}));
    expect(() => cache.wrap('bound', find.bind({}))).toThrow(/second copy/);
    expect(() => cache.wrap('bound', repositories.bind({}), { key: () => [cache] })).toThrow(/Another function/);
    cache.wrap('same', find);
    expect(await cache.wrap('same', find)()).toBe(1);
  });

  test.each([
    ['key', (tenant) => ({ key: (id) => [tenant, id] })],
    ['scope', (tenant) => ({ scope: () => tenant })],
  ])('a %s keeps them apart, and invalidateCall reaches them all', async (_, optionsOf) => {
    const cache = await suite.open();
    const open = repositories(cache, optionsOf);
    const [a, b] = [open('a'), open('b')];
    expect([await a(1), await b(1), await open('a')(1)]).toEqual(['a:1#1', 'b:1#2', 'a:1#1']);
    await a.invalidate(1);
    expect([await a(1), await b(1)]).toEqual(['a:1#3', 'b:1#2']);
    await cache.invalidateCall('order', 1);
    expect([await a(1), await b(1)]).toEqual(['a:1#4', 'b:1#5']);
  });

  test('sameData lets them share', async () => {
    const open = repositories(await suite.open(), () => ({ sameData: true }));
    expect([await open('a')(1), await open('b')(1)]).toEqual(['a:1#1', 'a:1#1']);
  });

  test("under the cache's scope, each scope belongs to the first closure that uses it", async () => {
    const [tenant, { logger, lines }] = [new AsyncLocalStorage(), recorder()];
    const open = repositories(await suite.open({ scope: () => tenant.getStore(), logger }));
    const call = (scope, find) => () => tenant.run(scope, find, 1);
    const a = open('a');
    expect(await inTurn(call('x', a), call('x', a))).toEqual(['a:1#1', 'a:1#1']);
    const b = open('b');
    expect(await inTurn(call('y', b), call('y', b))).toEqual(['b:1#2', 'b:1#2']);
    expect(lines).toEqual([]);
    expect(await inTurn(call('x', b), call('y', a), call('x', a))).toEqual(['b:1#3', 'a:1#4', 'a:1#1']);
    expect(lines).toEqual([expect.stringMatching(/"order" is not cached.*`sameData: true`/)]);
  });

  test('a function that reads `this` is refused on a second object, unless its key reads it too', async () => {
    const cache = await suite.open();
    function load() {
      return this.tenant;
    }
    const methods = {
      blind: cache.wrap('blind', load),
      keyed: cache.wrap('keyed', load, { key: load }),
      arrow: cache.wrap('arrow', () => 'this and that'),
    };
    const [a, b] = ['a', 'b'].map((tenant) => ({ tenant, ...methods }));
    expect([await a.blind(), await a.keyed(), await b.keyed()]).toEqual(['a', 'a', 'b']);
    await expect(b.blind()).rejects.toThrow(/second object.*`key`/);
    expect(await a.arrow()).toBe(await b.arrow());
  });
});

describe('hot reload', () => {
  test('an edited function replaces the old one and its results, also those still loading', async () => {
    vi.stubEnv('NODE_ENV', 'development');
    const { logger, lines } = recorder();
    const [cache, slow] = [await suite.open({ logger }), gatedLoader()];
    const old = cache.wrap('page', (id) => (id === 2 ? slow.load() : 'old'));
    expect(await old(1)).toBe('old');
    const loading = old(2);
    await slow.started;
    let runs = 0;
    const edited = cache.wrap('page', () => `new#${++runs}`);
    const first = edited(1);
    slow.finish('old');
    expect([await first, await loading]).toEqual(['new#1', 'old']);
    expect([await old(1), await edited(1), await edited(2)]).toEqual(['old', 'new#1', 'new#2']);
    expect(lines).toEqual([expect.stringContaining('defined again'), expect.stringContaining('has replaced it')]);
  });

  test("an unedited one is replaced too, and two tenants' closures still never mix", async () => {
    vi.stubEnv('NODE_ENV', 'development');
    const open = repositories(await suite.open({ logger: false }));
    const a = open('a');
    await a(1);
    const b = open('b');
    expect([await b(1), await a(1), await b(1)]).toEqual(['b:1#2', 'a:1#3', 'b:1#2']);
  });
});

test.each([
  ['(id) => id', false],
  ['id=>id', false],
  ['function (q, page = 1) { return [q.id, page]; }', false],
  ['({ key({ id, page }) { const both = { id: id, at: page }; return both; } }).key', false],
  ['({ id }) => `order:${id}:tenant`', false],
  ['(q) => JSON.stringify(q) /* tenant */ + "tenant"', false],
  ['(q) => (0, util.hash)(q.ids.map((x) => x.id)) ?? undefined', false],
  ['(id) => PREFIX + normalise(id)', false],
  ['(...args) => args', false],
  ['String', false],
  ['(id) => [tenant, id]', true],
  ['e=>[t,e]', true],
  ['(id) => `${tenant}:${id}`', true],
  ['(id) => ({ tenant, id })', true],
  ['(id) => ({ t: tenant, id })', true],
  ['(id) => [...parts, id]', true],
  ['(id) => hash(tenant, id)', true],
  ['(id) => (id ? tenant : 0)', true],
  ['(id) => this.keyOf(id)', true],
  ['(id) => _this.keyOf(id)', true],
  ['(id) => [context.getStore().tenant, id]', true],
  ['(id) => [cls.get("tenant"), id]', true],
  ['function (id) { if (tenant) { return [tenant, id]; } return id; }', true],
  ['(id) => { if (tenant) { return [tenant, id]; } return id; }', true],
  ['(() => {}).bind(null)', true],
])('%s reads beyond its arguments: %s', (source, expected) => {
  expect(readsBeyondArguments(new Function(`return ${source}`)())).toBe(expected);
});

test("cache-manager's `await cache.wrap(key, fn)` is noticed, and the advice works", async () => {
  const { logger, lines } = recorder();
  const cache = await suite.open({ logger });
  const habit = async (...ttl) => await cache.wrap('user:secret', () => 'value', ...ttl);
  await Promise.resolve(cache.wrap('from a factory', (id) => id));
  expect(lines).toEqual([]);
  expect(await habit()).toBeTypeOf('function');
  expect(lines).toEqual([expect.stringMatching(/^(?!.*secret).*was awaited.*cache.getOrRebuild\(key, fn/)]);
  await expect(habit()).rejects.toThrow(/cache.getOrRebuild\(key, fn/);
  await expect(habit(5000)).rejects.toThrow(/cache.getOrRebuild\(key, fn, { ttlMs }\)/);
  expect(await cache.getOrRebuild('user:secret', () => 'value', { ttlMs: 5000 })).toBe('value');
});
