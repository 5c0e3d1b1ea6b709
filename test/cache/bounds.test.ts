// needs: redis
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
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
  expect(grown).toBeLessThan(2 * 16e6);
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

test('maxEntries evicts the least recently used', async () => {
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
