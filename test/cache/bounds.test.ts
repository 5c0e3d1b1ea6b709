// needs: redis
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, onTestFinished, test, vi } from 'vitest';
import { useCaches } from '../support/caches.js';

const suite = useCaches();

/** Runs a module in a process of its own, which has to end by itself. Returns what it printed. */
async function script(code: string) {
  const source = `import { createCache } from 'herdgate';\n${code}`;
  // While V8 optimises in the background, a reading of the heap can be off by half a megabyte.
  const v8 = ['--expose-gc', '--no-concurrent-recompilation'];
  const flags = [...v8, '--import', 'tsx', '--input-type=module', '--eval', source];
  return (await promisify(execFile)(process.execPath, flags, { timeout: 55_000 })).stdout.trim();
}

const HEAP = 'const heap = () => (gc(), process.memoryUsage().heapUsed);';

test('memory stays within its bound over a million distinct keys', async () => {
  const output = await script(`${HEAP}
    const cache = createCache({ memory: { maxBytes: 16e6 } });
    const before = heap();
    for (let id = 0; id < 1e6; id++) await cache.getOrRebuild('product:' + id, () => ({ id, name: 'Product ' + id }));
    console.log(JSON.stringify({ grown: heap() - before, ...cache.stats().memory }));`);
  const { grown, bytes, entries } = JSON.parse(output);
  expect(entries).toBeGreaterThan(10_000);
  expect(bytes).toBeLessThanOrEqual(16e6);
  expect(grown).toBeLessThan(1.2 * 16e6);
});

test('the estimate of the heap is within 2x, for values that are read once or often', async () => {
  const output = await script(`${HEAP}
    const shapes = {
      small: [5000, (id) => id],
      rows: [300, (id) => Array.from({ length: 50 }, (_, row) => ({ id: row, name: 'Product ' + id + row, at: new Date(), price: 1.5 }))],
      text: [300, (id) => String(id).padEnd(20000, 'x')],
      wideText: [300, (id) => String(id).padEnd(20000, '字')],
      numbers: [300, (id) => Array.from({ length: 2000 }, (_, at) => at % 10)],
      lookup: [100, (id) => Object.fromEntries(Array.from({ length: 500 }, (_, at) => ['sku-' + id + '-' + at, at]))],
    };
    const ratios = {};
    const caches = [];
    for (const [name, [count, make]] of Object.entries(shapes)) for (const reads of [1, 3]) {
      const cache = createCache();
      caches.push(cache);
      const before = heap();
      for (let id = 0; id < count; id++) for (let read = 0; read < reads; read++) await cache.getOrRebuild('key:' + id, () => make(id));
      ratios[name + reads] = (heap() - before) / cache.stats().memory.bytes;
    }
    console.log(JSON.stringify(ratios));`);
  expect(Object.entries(JSON.parse(output)).filter(([, ratio]) => ratio < 0.5 || ratio > 2)).toEqual([]);
});

test('a full memory tier takes at most 1.2 times maxBytes, whatever the text and wherever it came from', async () => {
  const output = await script(`${HEAP}
    const maxBytes = 4e6;
    const cut = (text, length) => (text + '字').padEnd(20_000, 'x').slice(0, length);
    const kinds = {
      // The first rounds also pay for the code that V8 compiles.
      warmUp: (id) => ['key:' + id, 'x'.repeat(2000), 'tag'],
      chinese: (id) => ['key:' + id, String(id).padEnd(1500, '字')],
      emoji: (id) => ['key:' + id, { title: (id + '😀').padEnd(1500, 'x') }],
      wideKeys: (id) => [String(id).padEnd(400, '字'), 'x'.repeat(500), String(id).padEnd(200, 'я')],
      slices: (id) => [cut('key:' + id, 40), cut(id, 1500), cut('tag:' + id, 40)],
    };
    const ratios = {};
    const caches = [];
    for (const [namespace, make] of Object.entries(kinds)) {
      for (const [from, reads, shareValues] of [['loader', 1, false], ['redis', 1, false], ['redis', 3, false], ['redis', 1, true]]) {
        const options = { redis: '${suite.server.url}', storeTimeoutMs: 10_000, memory: { maxBytes } };
        const cache = createCache({ ...options, namespace, shareValues });
        await cache.ready();
        caches.push(cache);
        async function read(id) {
          const [key, value, tags] = make(id);
          for (let count = 0; count < reads; count++) await cache.getOrRebuild(key, () => value, { tags });
        }
        const before = heap();
        for (let id = 0; id < 2500; id += 100) await Promise.all(Array.from({ length: 100 }, (_, at) => read(id + at)));
        if (namespace !== 'warmUp') ratios[[namespace, from, reads, shareValues]] = (heap() - before) / maxBytes;
      }
    }
    await Promise.all(caches.map((cache) => cache.close()));
    console.log(JSON.stringify(ratios));`);
  expect(Object.entries(JSON.parse(output)).filter(([, ratio]) => ratio < 0.6 || ratio > 1.2)).toEqual([]);
});

test('the errors of 10,000 failed keys take little heap, and none after clear()', async () => {
  const output = await script(`${HEAP}
    const cache = createCache({ logger: false });
    const fail = (id) => Promise.reject(Object.assign(new Error('down'), { body: Buffer.alloc(30_000, id).toString('latin1') }));
    const before = heap();
    for (let id = 0; id < 10_000; id++) await cache.getOrRebuild('key:' + id, () => fail(id)).catch(() => {});
    // A WeakRef holds on to its target until the event loop turns.
    await new Promise(setImmediate);
    const kept = heap() - before;
    await cache.clear();
    console.log(JSON.stringify([kept, heap() - before, cache.stats().loads.failure]));`);
  const [kept, afterClear, failures] = JSON.parse(output);
  expect(failures).toBe(10_000);
  expect(kept).toBeLessThan(16e6);
  expect(afterClear).toBeLessThan(4e6);
});

test('holdMs on 70,000 keys stops the storing of those alone', async () => {
  const cache = await suite.open({ redis: undefined });
  await cache.invalidate(
    Array.from({ length: 70_000 }, (_, id) => `held${id}`),
    { holdMs: 60_000 },
  );
  const isStored = async (key) => (await cache.getOrRebuild(key, () => 1)) === (await cache.get(key));
  const stored = (prefix) => Promise.all(Array.from({ length: 100 }, (_, at) => isStored(`${prefix}${at * 700}`)));
  expect([await stored('held'), await stored('other')]).toEqual([Array(100).fill(false), Array(100).fill(true)]);
});

test('get() keeps what it read while other keys are being written', async () => {
  await (await suite.open()).set('key', 'value');
  const reader = await suite.open();
  const reading = reader.get('key');
  await Promise.all(Array.from({ length: 100 }, (_, id) => reader.invalidate(`other${id}`)));
  expect([await reading, reader.stats().memory.entries]).toEqual(['value', 1]);
});

test("a shared hit goes on in its caller's async context, and keeps no caller's context alive", async () => {
  const output = await script(`
    import { AsyncLocalStorage } from 'node:async_hooks';
    import { setImmediate } from 'node:timers/promises';
    const [cache, context, requests] = [createCache({ shareValues: true }), new AsyncLocalStorage(), []];
    await cache.set('key', { id: 1 });
    for (let id = 0; id < 4; id++) {
      await context.run({ id }, async () => {
        await cache.getOrRebuild('key', () => null);
        requests.push([context.getStore().id, new WeakRef(context.getStore())]);
      });
    }
    await setImmediate();
    gc();
    console.log(JSON.stringify(requests.map(([id, request]) => [id, request.deref()])), cache.stats().calls.memory);
  `);
  expect(output).toBe('[[0,null],[1,null],[2,null],[3,null]] 4');
});

test('maxEntries evicts an entry that was not read again', async () => {
  const cache = await suite.open({ redis: undefined, memory: { maxEntries: 2 } });
  for (const key of ['a', 'b', 'a', 'c']) await cache.getOrRebuild(key, () => key);
  expect(await Promise.all(['a', 'b', 'c'].map((key) => cache.get(key)))).toEqual(['a', undefined, 'c']);
});

test('a hot key outlives any number of cold ones', async () => {
  const cache = await suite.open({ redis: undefined, memory: { maxEntries: 100 } });
  let loads = 0;
  for (let i = 0; i < 2000; i++) {
    if (i % 50 === 0) await cache.getOrRebuild('hot', () => ++loads);
    await cache.set(`cold${i}`, i);
  }
  expect(loads).toBe(1);
});

/** Reads keys from a cache with room for 100, and gives the number of loads that each list of them took. */
async function loadsOf(options, ...lists: string[][]) {
  const cache = await suite.open({ redis: undefined, memory: { maxEntries: 100 }, ...options });
  const loads = lists.map(() => 0);
  for (const [at, keys] of lists.entries()) for (const key of keys) await cache.getOrRebuild(key, () => ++loads[at]);
  return loads;
}
const keys = (prefix, length, times = 1) =>
  Array.from({ length: length * times }, (_, at) => `${prefix}${at % length}`);

test('a scan does not evict the keys in use', async () => {
  expect(await loadsOf({}, keys('hot', 80, 3), keys('scan', 1000), keys('hot', 80))).toEqual([80, 1000, 0]);
});

test('keys that are no longer read make room for those that are', async () => {
  const loads = await loadsOf({}, keys('old', 95, 5), keys('new', 80, 8), keys('new', 80));
  expect(loads.at(-1)).toBe(0);
});

test('expired keys make room for values that are read once, long after they were set', async () => {
  vi.useFakeTimers({ toFake: ['Date'] });
  onTestFinished(vi.useRealTimers);
  const cache = await suite.open({ redis: undefined, memory: { maxEntries: 100 } });
  for (const key of [...keys('hot', 90, 3), ...keys('scan', 100)])
    await cache.getOrRebuild(key, () => 1, { ttlMs: 60_000 });
  vi.setSystemTime(Date.now() + 61_000);
  for (const key of keys('once', 1000)) await cache.set(key, 1);
  expect(await cache.get('once950')).toBe(1);
});

test.each([
  ['set', (cache) => cache.set('key', 'new')],
  ['invalidate', (cache) => cache.invalidate('key')],
  ['keepStale', (cache) => cache.invalidate('key', { keepStale: true })],
  ['invalidateTags', (cache) => cache.invalidateTags('tag')],
  ['clear', (cache) => cache.clear({ keepStale: true })],
])('%s reaches a much-read key, also one that was just evicted', async (_name, write) => {
  for (const others of [0, 1]) {
    const cache = await suite.open({ redis: undefined, memory: { maxEntries: 1000 } });
    const read = (value) => cache.getOrRebuild('key', () => value, { tags: 'tag' });
    for (let i = 0; i < 999; i++) await cache.set(`cold${i}`, i);
    for (let i = 0; i < 4; i++) expect(await read('old')).toBe('old');
    for (let i = 0; i < 999; i++) await cache.get(`cold${i}`);
    if (others) await cache.set('one too many', 0);
    await write(cache);
    expect(await read('new')).toBe('new');
  }
});

test('a tag whose mark was pushed out by others stays invalidated', async () => {
  const cache = await suite.open({ redis: undefined });
  await cache.set('k', 'old', { tags: 'first' });
  await cache.set('untagged', 'kept');
  await cache.invalidateTags(['first', ...Array.from({ length: 100_000 }, (_, i) => `tag${i}`)]);
  expect([await cache.get('k'), await cache.get('untagged')]).toEqual([undefined, 'kept']);
});

test('a script exits by itself, but not before a waiting caller has its answer', async () => {
  const output = await script(`
    const cache = createCache({ staleMs: 1e6, isFailure: () => true });
    const hang = () => new Promise(() => {});
    await cache.set('stale', 1);
    await cache.invalidate('stale', { keepStale: true });
    await cache.getOrRebuild('stale', hang, { loadTimeoutMs: 1e6 });
    console.log(await cache.getOrRebuild('k', hang, { loadTimeoutMs: 100 }).catch((error) => error.code));`);
  expect(output).toBe('LOAD_TIMEOUT');
});

test.each([
  ['the cache is closed', 'url', 'await cache.close()'],
  ['its own client is closed', 'redis', 'await redis.quit()'],
])('a script with Redis exits once %s', async (_, source, ending) => {
  const output = await script(`
    import { Redis } from 'ioredis';
    const url = '${suite.server.url}';
    const redis = new Redis(url, { lazyConnect: true });
    const cache = createCache({ redis: ${source}, namespace: 'script', storeTimeoutMs: 10_000 });
    await cache.ready();
    console.log(await cache.getOrRebuild('k', () => 'done'));
    ${ending};`);
  expect(output).toBe('done');
});

test('100 000 callers on one key make one load, and 30 000 cold keys at once are no outage', async () => {
  const cache = await suite.open({ storeTimeoutMs: 1000 });
  await Promise.all(Array.from({ length: 100_000 }, () => cache.getOrRebuild('hot', async () => ({ id: 1 }))));
  expect(cache.stats().loads.success).toBe(1);
  const values = await Promise.all(Array.from({ length: 30_000 }, (_, id) => cache.getOrRebuild(`k${id}`, () => id)));
  expect(values.every((value, id) => value === id)).toBe(true);
  expect(cache.stats()).toMatchObject({ storeErrors: 0, refusedCommits: 0 });
});
