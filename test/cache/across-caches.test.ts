// needs: redis
// What the database is spared, and what entries depend on, when more than one process is involved.
import { createLocks } from 'herdgate/lock';
import { describe, test, vi } from 'vitest';
import { isHealthy } from '../faults/health.js';
import { isSubscriber, PATIENT, startScene } from '../faults/scene.js';
import { gatedLoader } from '../support/gate.js';
import { importRelease } from '../support/release.js';
import { until } from '../support/server.js';

const never = () => new Promise<never>(() => {});
const rowOf = (cache, value) => cache.getOrRebuild('row', () => value);
const pageOf = (cache, value) => cache.getOrRebuild('page', () => rowOf(cache, value));
const isContended = (server) => until(async () => String(await server.call('get', 'hg:{app:k}:c')).endsWith('|1'));

describe.concurrent('nested entries', () => {
  test('a process that has only read the page loses it to a write in a third', async (context) => {
    const { open } = await startScene(context);
    const [builder, reader, writer] = [
      await open(PATIENT),
      await open(PATIENT),
      await open({ ...PATIENT, memory: false }),
    ];
    await pageOf(builder.cache, 'old');
    context.expect(await reader.cache.getOrRebuild('page', never)).toBe('old');
    await writer.cache.refresh('row', () => 'refreshed');
    await context.expect.poll(() => builder.cache.get('row')).toBe('refreshed');
    context.expect([await builder.cache.get('page'), await writer.cache.get('page')]).toEqual(['old', 'old']);
    await writer.cache.invalidate('row');
    context.expect(await writer.cache.get('page')).toBeUndefined();
    await context.expect.poll(() => reader.cache.get('page')).toBeUndefined();
  });

  test('a page that is built from a memory copy whose notice is still on its way is not stored', async (context) => {
    const { open } = await startScene(context);
    const [builder, writer] = [await open(PATIENT), await open(PATIENT)];
    await rowOf(builder.cache, 'old');
    const subscriber = builder.subscriber();
    subscriber.hold();
    await writer.cache.invalidate('row');
    // The stamps are secured before the notice arrives.
    const securing = builder.holdReplyTo('{app:row}:d');
    const page = pageOf(builder.cache, 'new');
    (await securing).resume();
    setTimeout(subscriber.resume, 50);
    context.expect(await page).toBe('old');
    context.expect(await writer.cache.get('page')).toBeUndefined();
    context.expect(await pageOf(builder.cache, 'new')).toBe('new');
  });

  test('without pub/sub a page is shared from its second load on, and never from an old memory copy', async (context) => {
    const { server, open, create } = await startScene(context);
    await server.call('acl', 'setuser', 'deaf', 'on', '>secret', '~*', '+@all', '-subscribe');
    const { cache } = await create({ ...PATIENT, outageTtlMs: 60_000 }, { username: 'deaf', password: 'secret' });
    const other = await open({ ...PATIENT, memory: false });
    await rowOf(cache, 'old');
    await other.cache.invalidate('row');
    context.expect(await pageOf(cache, 'new')).toBe('new');
    context.expect(await other.cache.get('page')).toBeUndefined();
    await cache.invalidate('page');
    await pageOf(cache, 'unused');
    context.expect(await other.cache.get('page')).toBe('new');
  });

  test('a page of 500 rows is stored and keeps hitting under a stream of writes to other rows', async (context) => {
    const { open } = await startScene(context);
    const [{ cache }, reader, writer] = [await open(PATIENT), await open(PATIENT), await open(PATIENT)];
    const writeOthers = (round) =>
      writer.cache.invalidate(Array.from({ length: 500 }, (_, at) => `row:x${round}.${at}`));
    const build = vi.fn(async () => {
      const rows = await Promise.all(Array.from({ length: 500 }, (_, at) => cache.getOrRebuild(`row:${at}`, () => at)));
      await writeOthers('during');
      return rows.length;
    });
    for (let round = 0; round < 10; round++) {
      for (const each of [cache, reader.cache]) context.expect(await each.getOrRebuild('page', build)).toBe(500);
      await writeOthers(round);
    }
    context.expect(build).toHaveBeenCalledTimes(1);
    context.expect(reader.cache.stats().calls).toMatchObject({ redis: 1, memory: 9 });
  });

  test('the release reads such an entry', async (context) => {
    const { server, open } = await startScene(context);
    await pageOf((await open(PATIENT)).cache, 'built');
    const released = (await importRelease()).createCache({ redis: server.url, namespace: 'app', ...PATIENT });
    context.onTestFinished(() => released.close());
    context.expect(await released.get('page')).toBe('built');
  });

  test('an entry without dependencies takes three commands, and has an empty last field', async (context) => {
    const { server, open } = await startScene(context);
    const { cache, proxy } = await open(PATIENT);
    const sent = [];
    proxy.onData = (direction, chunk) => direction === 'request' && chunk.includes('{app:k}') && sent.push(chunk);
    await cache.getOrRebuild('k', () => 1);
    context
      .expect([sent.length, await server.call('get', 'hg:{app:k}:e')])
      .toEqual([3, context.expect.stringMatching(/\|\nj1$/)]);
  });

  test('under a lock a read sees a write whose notice is on its way, and waits for no earlier load', async (context) => {
    const { open } = await startScene(context);
    const [reader, writer] = [await open({ ...PATIENT, staleMs: 60_000 }), await open(PATIENT)];
    const locks = createLocks();
    context.onTestFinished(() => locks.close());
    for (let read = 0; read < 3; read++) await rowOf(reader.cache, 'old');
    reader.subscriber().hold();
    await writer.cache.invalidate('row', { keepStale: true });
    const earlier = gatedLoader();
    writer.cache.getOrRebuild('row', earlier.load).catch(() => {});
    await earlier.started;
    context.expect(await rowOf(reader.cache, 'unused')).toBe('old');
    context.expect(await locks.withLock('row', () => rowOf(reader.cache, 'new'))).toBe('new');
  });
});

describe('waiting', () => {
  test('a waiter is woken, and does not have to poll', async (context) => {
    const { server, open } = await startScene(context);
    const [holder, waiter] = [await open(PATIENT), await open(PATIENT)];
    const loader = gatedLoader();
    const held = holder.cache.getOrRebuild('k', loader.load);
    await loader.started;
    // The waiter's polls never come due, so only a wake-up can end its wait.
    const { Sleeper } = await import('../../src/base/lease/sleeper.js');
    const { sleep } = Sleeper.prototype;
    const spy = vi.spyOn(Sleeper.prototype, 'sleep').mockImplementation(function () {
      return sleep.call(this, 600_000);
    });
    context.onTestFinished(() => spy.mockRestore());
    const waiting = waiter.cache.getOrRebuild('k', never, { waitMs: 10_000 });
    await isContended(server);
    await until(() => spy.mock.calls.length > 0);
    loader.finish('row');
    context.expect(await Promise.all([held, waiting])).toEqual(['row', 'row']);
  });

  test('a value that is stored between the read and the claim is served', async (context) => {
    const { open } = await startScene(context);
    const [late, other] = [await open(PATIENT), await open(PATIENT)];
    const reading = late.holdReplyTo('{app:k}:e');
    const result = late.cache.getOrRebuild('k', () => 'loaded again');
    const connection = await reading;
    await other.cache.getOrRebuild('k', () => 'theirs');
    connection.resume();
    context.expect(await result).toBe('theirs');
  });

  test("another process's 401 is no reason for a fallback", async (context) => {
    const { server, open } = await startScene(context);
    const [holder, waiter] = [await open(PATIENT), await open(PATIENT)];
    const loader = gatedLoader();
    holder.cache.getOrRebuild('k', loader.load).catch(() => {});
    await loader.started;
    const waiting = waiter.cache.getOrRebuild('k', () => 'own', { fallback: () => 'degraded' });
    await isContended(server);
    loader.fail({ status: 401 });
    context.expect(await waiting).toBe('own');
  });

  test('a queued load whose value appears in Redis is served', async (context) => {
    const { open } = await startScene(context);
    const [busy, other] = [await open({ ...PATIENT, maxConcurrentLoads: 1 }), await open(PATIENT)];
    const blocker = gatedLoader();
    busy.cache.getOrRebuild('blocker', blocker.load).catch(() => {});
    await blocker.started;
    const queued = busy.cache.getOrRebuild('k', never);
    await until(() => busy.cache.stats().gate.queued === 1);
    await rowOf(other.cache, 0);
    await other.cache.getOrRebuild('k', () => 'theirs');
    context.expect(await queued).toBe('theirs');
  });
});

describe('a slow Redis', () => {
  test('gives old values where they are allowed, its reply to those who queue, and writes wait for it', async (context) => {
    const { server, open } = await startScene(context);
    const options = { maxConcurrentLoads: 1, staleIfErrorMs: 60_000, storeTimeoutMs: 100 };
    const [{ cache, links }, other] = [await open(options), await open(PATIENT)];
    await other.cache.getOrRebuild('shared', () => 'in Redis');
    await cache.getOrRebuild('stale', () => 'old', { ttlMs: 1 });
    const blocker = gatedLoader();
    cache.getOrRebuild('blocker', blocker.load).catch(() => {});
    await blocker.started;
    await until(async () => (await cache.inspect('stale')).state === 'stale');
    server.freeze();
    const [queued, write] = [cache.getOrRebuild('shared', never), cache.invalidate('written')];
    context.expect(await cache.getOrRebuild('stale', never)).toBe('old');
    server.thaw();
    context.expect([await queued, await write, links]).toEqual(['in Redis', undefined, []]);
  });
});

describe.concurrent('the logger', () => {
  const listening = () => {
    const lines = [];
    return { lines, logger: { warn: (line) => lines.push(line) } };
  };

  test('says once that Redis is down, why, and that it is back', async (context) => {
    const { server, open } = await startScene(context);
    const { lines, logger } = listening();
    const { cache } = await open({ logger }, { port: server.port, retryStrategy: () => 20 });
    await server.kill();
    for (const key of ['secret 1', 'secret 2']) await cache.getOrRebuild(key, () => 'secret');
    await server.start();
    await until(() => isHealthy(cache));
    context
      .expect(lines)
      .toEqual([
        context.expect.stringMatching(/^herdgate \(cache app\): Redis is unavailable/),
        'herdgate (cache app): Redis is available again',
      ]);
    context.expect(lines.join()).not.toContain('secret');
  });

  test('says that a breaker opened, that a lease was lost, and that Redis is full', async (context) => {
    const { server, open } = await startScene(context);
    const { lines, logger } = listening();
    const { cache } = await open({ ...PATIENT, logger, leaseMs: 150, breaker: { volumeThreshold: 1 } });
    await cache.getOrRebuild('secret', never, { name: 'rows', loadTimeoutMs: 1 }).catch(() => {});
    await cache.getOrRebuild('secret 2', () => server.call('flushall').then(() => until(() => lines.length === 2)));
    await server.call('config', 'set', 'maxmemory', 1);
    await cache.getOrRebuild('secret 3', () => 1);
    context.expect(lines.join('\n')).toMatch(/"rows" failed.*\n.*lost its lease.*\n.*(OOM|full)/);
    context.expect(lines.join()).not.toContain('secret');
  });

  test('close() waits out a short outage, and reports the writes that it could not replay', async (context) => {
    const { server, open, makeReadOnly, makeWritable } = await startScene(context);
    const { lines, logger } = listening();
    const [first, second] = [await open({ ...PATIENT, logger }), await open({ ...PATIENT, logger })];
    await first.cache.set('k', 'old');
    await makeReadOnly();
    for (const { cache } of [first, second]) await cache.invalidate('k').catch(() => {});
    await first.cache.close();
    context.expect(lines.join()).toContain('closed with 1 writes that Redis never confirmed');
    lines.length = 0;
    let attempts = 0;
    second.proxy.onData = (_, chunk, connection) => {
      if (!isSubscriber(connection) && chunk.includes('{app:k}:e') && ++attempts === 3) makeWritable();
    };
    await second.cache.close();
    context.expect([await server.call('exists', 'hg:{app:k}:e'), lines]).toEqual([0, []]);
  });
});
