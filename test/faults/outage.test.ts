// needs: redis
import { setTimeout as sleep } from 'node:timers/promises';
import { ClosedError, StoreUnavailableError } from 'herdgate';
import { describe, test, vi } from 'vitest';
import { gatedLoader } from '../support/gate.js';
import { until } from '../support/server.js';
import { isHealthy } from './health.js';
import { elapsed, isSubscriber, PATIENT, startScene } from './scene.js';

vi.setConfig({ maxConcurrency: 10 });

const block = (ms: number) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

describe.concurrent('an outage', () => {
  test('costs the first read the timeout, and later reads nothing', async (context) => {
    const { server, open } = await startScene(context);
    const { cache, links } = await open();
    server.freeze();
    const waitedMs = await elapsed(() => cache.getOrRebuild('first', () => 1));
    context.expect(waitedMs).toBeGreaterThan(100);
    context.expect(waitedMs).toBeLessThan(2000);
    context.expect(await Promise.race([cache.getOrRebuild('later', () => 2), sleep(100, 'waited')])).toBe(2);
    await until(() => links.includes('commands down'));
    server.thaw();
    await until(() => isHealthy(cache));
    context.expect(links.filter((link) => link.startsWith('commands'))).toEqual(['commands down', 'commands up']);
  });

  test('from before the start fails ready() and no read', async (context) => {
    const { server, create } = await startScene(context);
    await server.kill();
    const { cache } = await create();
    context.expect(await cache.getOrRebuild('k', () => 1)).toBe(1);
    await context.expect(cache.ready()).rejects.toThrow(StoreUnavailableError);
    await server.start();
    await context.expect.poll(() => isHealthy(cache)).toBe(true);
  });

  test('frees the callers who wait for another process', async (context) => {
    const { server, open } = await startScene(context);
    const [holder, waiter] = [await open(), await open()];
    const slow = gatedLoader();
    const held = holder.cache.getOrRebuild('k', slow.load);
    await slow.started;
    const waiting = waiter.cache.getOrRebuild('k', () => 'own');
    await until(async () => String(await server.call('get', 'hg:{app:k}:c')).endsWith('|1'));
    server.freeze();
    context.expect(await waiting).toBe('own');
    slow.finish('slow');
    context.expect(await held).toBe('slow');
  });

  test('that fails two claims of a key at once starts one load', async (context) => {
    const { open, makeReadOnly } = await startScene(context);
    const { cache } = await open(PATIENT);
    await makeReadOnly();
    const loads = { running: 0, most: 0 };
    const load = async () => {
      loads.most = Math.max(loads.most, ++loads.running);
      await sleep(20);
      return loads.running--;
    };
    await Promise.all([cache.refresh('k', load), cache.refresh('k', load)]);
    context.expect(loads.most).toBe(1);
  });

  test('leaves no lease from a claim that Redis ran too late', async (context) => {
    const { server, open } = await startScene(context);
    const { cache, proxy } = await open({ leaseMs: 60_000 });
    proxy.onData = (_, chunk, connection) => chunk.includes('{app:k}:c') && connection.hold();
    context.expect(await cache.getOrRebuild('k', () => 'alone')).toBe('alone');
    proxy.onData = undefined;
    proxy.heal();
    await until(() => isHealthy(cache));
    await until(async () => (await server.call('exists', 'hg:{app:k}:c')) === 0, 10_000);
  });

  test('of the reply to a commit gives no expired value to a caller who came meanwhile', async (context) => {
    const { open } = await startScene(context);
    const { cache, holdReplyTo } = await open({ ...PATIENT, ttlMs: 50 });
    const holding = holdReplyTo('"old"');
    const early = cache.getOrRebuild('k', () => 'old');
    const connection = await holding;
    await sleep(60);
    const late = cache.getOrRebuild('k', () => 'new');
    connection.resume();
    context.expect([await early, await late]).toEqual(['old', 'new']);
  });

  test.for([{}, 'url'] as const)('does not hold up close(), on %j', async (client, context) => {
    const { server, open } = await startScene(context);
    const { cache } = await open({}, client);
    const stuck = gatedLoader();
    const calls = [cache.getOrRebuild('loading', stuck.load)];
    await stuck.started;
    server.freeze();
    calls.push(cache.getOrRebuild('reading', stuck.load), cache.set('k', 1), cache.invalidate('j'));
    const outcomes = Promise.all(calls.map((call) => call.catch((error) => error.constructor)));
    context.expect(await elapsed(() => cache.close())).toBeLessThan(3000);
    context.expect(await outcomes).toEqual([ClosedError, ClosedError, StoreUnavailableError, StoreUnavailableError]);
  });

  test('ends on a connection of its own, when the old ones stay dead', async (context) => {
    const { open } = await startScene(context);
    const { cache, proxy } = await open({}, 'url');
    const dead = new Set(proxy.connections);
    proxy.blackHole();
    await cache.getOrRebuild('k', () => 1);
    // The first replacement is swallowed as well, in the middle of its handshake.
    await until(() => [...proxy.connections].filter((connection) => !dead.has(connection)).length >= 2);
    const swallowed = [...proxy.connections];
    for (const connection of swallowed) connection.resume = () => {};
    proxy.heal();
    await context.expect.poll(() => isHealthy(cache)).toBe(true);
  });
});

describe.concurrent('a subscriber', () => {
  test.for(['cut', 'hold'] as const)(
    'misses an invalidation (%s): the old value is gone after it reconnects',
    async (fault, context) => {
      const { open } = await startScene(context);
      const [deaf, writer] = [await open({ ...PATIENT, outageTtlMs: 60_000 }), await open(PATIENT)];
      for (const key of ['key', 'tagged', 'untouched'])
        await deaf.cache.getOrRebuild(key, () => 'old', { tags: [key] });
      const subscriber = deaf.subscriber();
      subscriber.hold();
      const faultAt = performance.now();
      await writer.cache.invalidate('key');
      await writer.cache.invalidateTags('tagged');
      if (fault === 'cut') subscriber.cut();
      await until(() => deaf.links.includes('subscriber down'));
      context.expect(performance.now() - faultAt).toBeLessThan(3000);
      await until(() => isHealthy(deaf.cache));
      const values = await Promise.all(
        ['key', 'tagged', 'untouched'].map((key) => deaf.cache.getOrRebuild(key, () => 'new')),
      );
      context.expect(values).toEqual(['new', 'new', 'old']);
    },
  );

  test('that stays away leaves memory trusted for outageTtlMs, and no longer', async (context) => {
    const { open } = await startScene(context);
    const [deaf, writer] = [await open({ ...PATIENT, outageTtlMs: 2000 }), await open(PATIENT)];
    await deaf.cache.getOrRebuild('k', () => 'old');
    deaf.proxy.onData = (_, __, connection) => isSubscriber(connection) && connection.cut();
    deaf.subscriber().cut();
    await until(() => deaf.links.includes('subscriber down'));
    const lostAt = performance.now();
    await writer.cache.invalidate('k');
    context.expect(await deaf.cache.get('k')).toBe('old');
    await sleep(lostAt + 2005 - performance.now());
    context.expect(await deaf.cache.getOrRebuild('k', () => 'new')).toBe('new');
  });

  test('and a Redis that are both gone: a value loaded meanwhile lasts outageTtlMs', async (context) => {
    const { server, open } = await startScene(context);
    const { cache } = await open({ outageTtlMs: 1000 });
    await server.kill();
    await cache.getOrRebuild('k', () => 1);
    context.expect(await cache.getOrRebuild('k', () => 2)).toBe(1);
    await sleep(1005);
    context.expect(await cache.getOrRebuild('k', () => 3)).toBe(3);
  });

  test('that is back gives later callers no load that began while it was away', async (context) => {
    const { open } = await startScene(context);
    const [deaf, writer] = [await open(), await open(PATIENT)];
    deaf.proxy.blackHole();
    const slow = gatedLoader();
    const early = deaf.cache.getOrRebuild('k', slow.load);
    await slow.started;
    await writer.cache.invalidate('k');
    deaf.subscriber().cut();
    deaf.proxy.heal();
    await until(() => deaf.links.includes('subscriber up') && isHealthy(deaf.cache));
    const late = deaf.cache.getOrRebuild('k', () => 'new');
    slow.finish('old');
    context.expect([await early, await late]).toEqual(['old', 'new']);
  });
});

describe('no outage:', () => {
  test('an event loop that is blocked while a command is out', async (context) => {
    const { server, open } = await startScene(context);
    const { cache, links } = await open({ leaseMs: 300 }, { port: server.port });
    const read = cache.getOrRebuild('k', () => block(2200));
    await new Promise((resolve) => process.nextTick(resolve));
    block(600);
    await read;
    context.expect(links).toEqual([]);
    context.expect(cache.stats()).toMatchObject({ storeErrors: 0, refusedCommits: 0 });
  });

  test('a burst of 20 000 cold keys', async (context) => {
    const { server, open } = await startScene(context);
    const { cache, links } = await open({}, { port: server.port });
    await Promise.all(Array.from({ length: 20_000 }, (_, index) => cache.getOrRebuild(`k${index}`, () => index)));
    context.expect(links).toEqual([]);
    context.expect(cache.stats()).toMatchObject({ storeErrors: 0, refusedCommits: 0 });
  });

  test('a first connection that takes three times the timeout', async (context) => {
    const { create, open } = await startScene(context);
    await (await open()).cache.set('k', 'shared');
    const { cache, proxy } = await create({}, { lazyConnect: true });
    proxy.blackHole();
    const read = cache.getOrRebuild('k', () => 'own');
    await sleep(750);
    proxy.heal();
    context.expect(await read).toBe('shared');
    context.expect(cache.stats().storeErrors).toBe(0);
  });
});
