import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable, Module } from '@nestjs/common';
import { LazyModuleLoader, NestFactory } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { ClosedError, createCache } from 'herdgate';
import { createLocks, memoryStore } from 'herdgate/lock';
import {
  InjectCache,
  InjectLocks,
  Locked,
  SINGLE_FLIGHT_CACHE,
  SINGLE_FLIGHT_LOCKS,
  SingleFlight,
  SingleFlightModule,
} from 'herdgate/nestjs';
import { expect, onTestFinished, test } from 'vitest';
import { startRedis } from '../support/redis.js';
import { startApp } from './apps.js';

@Injectable()
class Counter {
  runs = 0;
  @SingleFlight()
  async next() {
    return ++this.runs;
  }
  @Locked({ key: 'counter', waitMs: 0 })
  async locked(work) {
    return work();
  }
}

const twice = async (counter) => [await counter.next(), await counter.next()];

export function moduleBehaviour() {
  test('two apps in one process stay apart, and closing one leaves the other', async () => {
    const [first, second] = [await startApp({ providers: [Counter] }), await startApp({ providers: [Counter] })];
    second.app.get(Counter).runs = 10;
    expect(await twice(first.app.get(Counter))).toEqual([1, 1]);
    const cache = first.app.get(SINGLE_FLIGHT_CACHE);
    const locks = first.app.get(SINGLE_FLIGHT_LOCKS);
    await first.app.close();
    await expect(cache.get('a')).rejects.toThrow(ClosedError);
    await expect(locks.acquire('a')).rejects.toThrow(ClosedError);
    expect(await twice(second.app.get(Counter))).toEqual([11, 11]);
  });

  test('with redis, apps share results and locks, and leave no connection behind', async () => {
    const server = await startRedis();
    onTestFinished(() => server.stop());
    const options = { redis: server.url, namespace: 'shop', storeTimeoutMs: 10_000 };
    const apps = [await startApp({ options, providers: [Counter] }), await startApp({ options, providers: [Counter] })];
    const [first, second] = apps.map(({ app }) => app.get(Counter));
    expect([await first.next(), await second.next(), second.runs]).toEqual([1, 1, 0]);
    await expect(first.locked(() => second.locked(() => {}))).rejects.toMatchObject({
      status: 503,
      cause: { code: 'LOCK_TIMEOUT' },
    });
    await Promise.all(apps.map(({ app }) => app.close()));
    await expect.poll(async () => (await server.call('client', 'list')).trim().split('\n').length).toBe(1);
  });

  test("the app's own cache and locks are injected, and stay open", async () => {
    const [cache, locks] = [createCache(), createLocks()];
    @Injectable()
    class User {
      @InjectLocks() locks;
      constructor(@InjectCache() readonly cache) {}
    }
    const { app } = await startApp({ options: { cache, locks }, providers: [User] });
    expect(app.get(User).cache).toBe(cache);
    expect(app.get(User).locks).toBe(locks);
    await app.close();
    expect([await cache.getOrRebuild('a', () => 1), await locks.withLock('a', () => 2)]).toEqual([1, 2]);
  });

  test('forRootAsync takes a factory whose dependency has decorated methods, or a class', async () => {
    @Module({ providers: [Counter], exports: [Counter] })
    class Settings {}
    const useFactory = async (counter) => {
      await expect(counter.next()).rejects.toThrow(/before SingleFlightModule had its options/);
      return { namespace: 'factory' };
    };
    const byFactory = SingleFlightModule.forRootAsync({ imports: [Settings], inject: [Counter], useFactory });
    const first = await startApp({ imports: [byFactory] });
    expect(await twice(first.app.get(Counter))).toEqual([1, 1]);

    class Options {
      createSingleFlightOptions = () => ({ namespace: 'class' });
    }
    const second = await startApp({ imports: [SingleFlightModule.forRootAsync({ useClass: Options })] });
    expect([first, second].map(({ app }) => app.get(SINGLE_FLIGHT_LOCKS).namespace)).toEqual(['factory', 'class']);
  });

  test('a method works in an async factory, in onModuleInit and in a lazily loaded module', async () => {
    @Injectable()
    class WarmUp {
      @Inject(Counter) counter;
      async onModuleInit() {
        this.seen = await this.counter.next();
      }
    }
    @Injectable()
    class Late extends Counter {}
    @Module({ providers: [Late] })
    class LateModule {}
    const early = { provide: 'early', useFactory: (counter) => counter.next(), inject: [Counter] };
    const { app } = await startApp({ providers: [early, WarmUp, Counter] });
    expect([app.get('early'), app.get(WarmUp).seen]).toEqual([1, 1]);
    const late = await app.get(LazyModuleLoader).load(() => LateModule);
    expect(await twice(late.get(Late))).toEqual([1, 1]);
  });

  test('useValue, useFactory, useExisting and proxied providers are bound', async () => {
    class Made extends Counter {}
    class Proxied extends Counter {}
    const value = new Counter();
    const providers = [
      { provide: 'value', useValue: value },
      { provide: 'alias', useExisting: 'value' },
      { provide: 'made', useFactory: () => new Made() },
      { provide: 'proxied', useFactory: () => new Proxy(new Proxied(), {}) },
    ];
    const { app } = await startApp({ providers });
    for (const { provide } of providers) expect(await twice(app.get(provide))).toEqual([1, 1]);
    expect({ ...value }).toEqual({ runs: 1 });
    await expect(startApp({ providers })).rejects.toThrow(/provider of two running apps/);
    await app.close();
    await startApp({ providers });
    expect(await twice(value)).toEqual([2, 2]);
  });

  test('a testing module binds on compile, and its cache can be overridden', async () => {
    const cache = createCache();
    const testing = await Test.createTestingModule({ imports: [SingleFlightModule.forRoot()], providers: [Counter] })
      .overrideProvider(SINGLE_FLIGHT_CACHE)
      .useValue(cache)
      .compile();
    expect(await twice(testing.get(Counter))).toEqual([1, 1]);
    await testing.close();
    expect(cache.stats().memory.entries).toBe(1);
  });

  test('an app without a server works too', async () => {
    @Module({ imports: [SingleFlightModule.forRoot()], providers: [Counter] })
    class Worker {}
    const context = await NestFactory.createApplicationContext(Worker, { logger: false, abortOnError: false });
    onTestFinished(() => context.close());
    expect(await twice(context.get(Counter))).toEqual([1, 1]);
  });

  test('a method that no module has bound says so, and does not run', async () => {
    const bare = await Test.createTestingModule({ providers: [Counter] }).compile();
    const mocked = await Test.createTestingModule({ providers: [Counter] })
      .useMocker(() => ({ cache: {} }))
      .compile();
    for (const counter of [new Counter(), bare.get(Counter), mocked.get(Counter)]) {
      await expect(counter.next()).rejects.toThrow(/Counter\.next: no SingleFlightModule has bound/);
      await expect(counter.locked(() => counter.runs++)).rejects.toThrow(/no SingleFlightModule has bound/);
      expect(counter.runs).toBe(0);
    }
  });

  test('after runUnbound it just runs, and a bound one is still cached', async () => {
    await expect(new Counter().next()).rejects.toThrow('SingleFlightModule.runUnbound()');
    const undo = SingleFlightModule.runUnbound();
    onTestFinished(undo);
    const counter = new Counter();
    expect([await twice(counter), await counter.locked(() => counter.locked(() => 'ran'))]).toEqual([[1, 2], 'ran']);
    const { app } = await startApp({ providers: [Counter] });
    expect(await twice(app.get(Counter))).toEqual([1, 1]);
    undo();
    await expect(counter.next()).rejects.toThrow(/no SingleFlightModule has bound/);
  });

  test('the advice in the errors works', async () => {
    const eager = { provide: 'eager', useFactory: (counter) => counter.next(), inject: [Counter] };
    const imports = [SingleFlightModule.forRootAsync({ useFactory: () => sleep(20, {}) })];
    await expect(startApp({ imports, providers: [Counter, eager] })).rejects.toThrow(
      "inject herdgate's cache and locks",
    );
    const patient = { ...eager, inject: [Counter, SINGLE_FLIGHT_CACHE, SINGLE_FLIGHT_LOCKS] };
    expect((await startApp({ imports, providers: [Counter, patient] })).app.get('eager')).toBe(1);

    await expect(startApp({ options: { locks: memoryStore() } })).rejects.toThrow('as in { store }');
    const options = { cache: createCache({ ttlMs: 5000 }), locks: { store: memoryStore() } };
    const { app } = await startApp({ options, providers: [{ provide: Counter, useValue: new Counter() }] });
    expect(await app.get(Counter).locked(() => twice(app.get(Counter)))).toEqual([1, 1]);
  });

  test('bad options stop the app', async () => {
    await expect(startApp({ options: { ttl: 5 } })).rejects.toThrow(/Did you mean ttlMs/);
    await expect(startApp({ options: { cache: createCache(), ttlMs: 5 } })).rejects.toThrow(/no effect beside cache/);
    await expect(startApp({ options: { locks: { wait: 5 } } })).rejects.toThrow(/Did you mean waitMs/);
    await expect(startApp({ options: { locks: 'redis' } })).rejects.toThrow(/locks must be/);
    const imports = [SingleFlightModule.forRoot(), SingleFlightModule.forRoot({ ttlMs: 5 })];
    await expect(startApp({ imports })).rejects.toThrow(/imported twice/);
  });
}
