// needs: redis
import { StoreUnavailableError } from 'herdgate';
import { describe, test } from 'vitest';
import { gatedLoader } from '../support/gate.js';
import { until } from '../support/server.js';
import { isHealthy } from './health.js';
import { PATIENT, startScene } from './scene.js';

const tagged = { tags: ['tag'] };

describe.concurrent('a write that Redis did not confirm', () => {
  test.for([
    { name: 'invalidate', write: (cache) => cache.invalidate('k'), local: undefined },
    { name: 'invalidateTags', write: (cache) => cache.invalidateTags('tag'), local: undefined },
    { name: 'clear', write: (cache) => cache.clear(), local: undefined },
    { name: 'set', write: (cache) => cache.set('k', 'set'), local: 'set' },
  ])('rejects, holds locally and is replayed: $name', async ({ write, local }, context) => {
    const { open, makeReadOnly, makeWritable } = await startScene(context);
    const [writer, other] = [await open(PATIENT), await open(PATIENT)];
    for (const { cache } of [writer, other]) await cache.getOrRebuild('k', () => 'old', tagged);
    await makeReadOnly();
    await context.expect(write(writer.cache)).rejects.toThrow(StoreUnavailableError);
    context.expect(await writer.cache.get('k')).toBe(local);
    context.expect(writer.cache.stats().redis.unconfirmedWrites).toBe(1);
    await makeWritable();
    await until(() => isHealthy(writer.cache));
    context.expect(await writer.cache.get('k')).not.toBe('old');
    await context.expect.poll(() => other.cache.get('k')).toBeUndefined();
  });

  test('is replayed before the process reads from Redis again', async (context) => {
    const { open } = await startScene(context);
    const { cache, proxy } = await open({ memory: false });
    await cache.set('k', 'old');
    proxy.blackHole();
    await cache.get('trips the breaker');
    await context.expect(cache.invalidate('k')).rejects.toThrow(StoreUnavailableError);
    const readOnReturn = new Promise((resolve) =>
      cache.on('link', ({ state }) => state === 'up' && resolve(cache.get('k'))),
    );
    proxy.heal();
    context.expect(await readOnReturn).toBeUndefined();
  });

  test('is not undone by a read that was queued when it failed', async (context) => {
    const { open, makeReadOnly } = await startScene(context);
    const { cache, holdReplyTo } = await open(PATIENT);
    await cache.set('k', 'old');
    await makeReadOnly();
    const holding = holdReplyTo('{app:k}:e');
    const write = cache.invalidate('k').catch(() => 'rejected');
    const connection = await holding;
    // Reads past the batcher's limit wait in its queue, so the last one goes out after the write has failed.
    const reads = Array.from({ length: 2000 }, (_, index) => cache.get(`other${index}`));
    reads.push(cache.getOrRebuild('k', () => 'new'));
    connection.resume();
    context.expect(await write).toBe('rejected');
    await Promise.all(reads);
    context.expect(await cache.getOrRebuild('k', () => 'new')).toBe('new');
  });

  test('becomes one clear when there are too many', async (context) => {
    const { open } = await startScene(context);
    const [writer, other] = [await open(), await open(PATIENT)];
    for (const key of ['k0', 'bystander']) await other.cache.set(key, 'old');
    writer.proxy.blackHole();
    await writer.cache.get('trips the breaker');
    const keys = Array.from({ length: 10_001 }, (_, index) => `k${index}`);
    await context.expect(writer.cache.invalidate(keys)).rejects.toThrow(StoreUnavailableError);
    context.expect(writer.cache.stats().redis.unconfirmedWrites).toBe(1);
    writer.proxy.heal();
    await context.expect.poll(() => other.cache.get('k0')).toBeUndefined();
    await until(() => isHealthy(writer.cache));
    await context.expect.poll(() => other.cache.get('bystander')).toBeUndefined();
  });

  test('is delivered by close(), if Redis is back by then', async (context) => {
    const { server, open, makeReadOnly, makeWritable } = await startScene(context);
    const { cache } = await open(PATIENT);
    await cache.set('k', 'old');
    await makeReadOnly();
    await context.expect(cache.invalidate('k')).rejects.toThrow(StoreUnavailableError);
    await makeWritable();
    await cache.close();
    context.expect(await server.call('exists', 'hg:{app:k}:e')).toBe(0);
  });

  test('cannot bring its value back when the network delivers it long after', async (context) => {
    const { server, open } = await startScene(context);
    const { cache, proxy } = await open({}, 'url');
    let abandoned: { resume(): void };
    proxy.onData = (_, chunk, connection) => {
      if (!chunk.includes('"old"')) return;
      proxy.onData = undefined;
      abandoned = connection;
      connection.hold();
    };
    await context.expect(cache.set('k', 'old')).rejects.toThrow(StoreUnavailableError);
    await until(() => isHealthy(cache));
    await cache.invalidate('k');
    abandoned.resume();
    await until(() => !proxy.connections.has(abandoned));
    context.expect(await server.call('get', 'hg:{app:k}:e')).toBeNull();
  });
});

describe.concurrent('a confirmed write', () => {
  test('of a tag, between the check of the stamps and the commit, keeps the value out of memory', async (context) => {
    const { open } = await startScene(context);
    const [loader, writer] = [await open(PATIENT), await open(PATIENT)];
    await loader.cache.set('witness', 1, tagged);
    const slow = gatedLoader();
    const early = loader.cache.getOrRebuild('k', slow.load, tagged);
    await slow.started;
    const holding = loader.holdReplyTo('tag}:t');
    slow.finish('old');
    const connection = await holding;
    // The notice overtakes the held reply. A key's notice shows in the size of memory, and follows the tag's.
    await writer.cache.invalidateTags('tag');
    await writer.cache.invalidate('witness');
    await until(() => loader.cache.stats().memory.entries === 0);
    connection.resume();
    await early;
    context.expect(await loader.cache.getOrRebuild('k', () => 'new', tagged)).toBe('new');
  });

  test('is still stored when a slow network held it up', async (context) => {
    const { open } = await startScene(context);
    const [writer, other] = [await open(PATIENT), await open(PATIENT)];
    writer.proxy.onData = (_, chunk, connection) => {
      if (!chunk.includes('"slow"')) return;
      writer.proxy.onData = undefined;
      connection.hold();
      setTimeout(connection.resume, 2200);
    };
    await writer.cache.set('k', 'slow');
    context.expect(await other.cache.get('k')).toBe('slow');
  });

  test('removes on a full Redis, where a set is refused', async (context) => {
    const { server, open } = await startScene(context);
    const [writer, other] = [await open(PATIENT), await open({ ...PATIENT, memory: false })];
    for (const key of ['key', 'tagged', 'set']) await writer.cache.set(key, 'old', { tags: [key] });
    await server.call('config', 'set', 'maxmemory', 1);
    await writer.cache.invalidate('key');
    await writer.cache.invalidateTags('tagged');
    context.expect([await other.cache.get('key'), await other.cache.get('tagged')]).toEqual([undefined, undefined]);
    await context.expect(writer.cache.set('set', 'new')).rejects.toThrow(StoreUnavailableError);
    await context.expect.poll(() => other.cache.get('set')).toBeUndefined();
  });

  test('of a tag holds when Redis evicts the stamp that recorded it', async (context) => {
    const { server, open } = await startScene(context);
    const { cache } = await open({ ...PATIENT, memory: false });
    await cache.set('k', 'old', tagged);
    await cache.invalidateTags('tag', { keepStale: true });
    context.expect(await server.call('del', 'hg:{app:tag}:t')).toBe(1);
    await cache.set('recreates the stamp', 1, tagged);
    context.expect(await cache.get('k')).toBeUndefined();
  });
});
