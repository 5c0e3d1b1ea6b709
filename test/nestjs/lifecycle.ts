import { Global, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Locked, SINGLE_FLIGHT_CACHE, SINGLE_FLIGHT_LOCKS, SingleFlight, SingleFlightModule } from 'herdgate/nestjs';
import { describe, expect, test } from 'vitest';
import { gate, gatedLoader } from '../support/gate.js';

/** Starts an app without a server, with the module before or after the others. */
export async function startContext(place, others, options = {}) {
  const module = SingleFlightModule.forRoot(options);
  @Module({ imports: place === 'first' ? [module, ...others] : [...others, module] })
  class Root {}
  return NestFactory.createApplicationContext(Root, { logger: false, abortOnError: false });
}

export function globalModule(...providers) {
  @Global()
  @Module({ providers, exports: providers })
  class Shared {}
  return Shared;
}

const HOOKS = [
  'onModuleInit',
  'onApplicationBootstrap',
  'onModuleDestroy',
  'beforeApplicationShutdown',
  'onApplicationShutdown',
];

export function lifecycleBehaviour() {
  describe.each(['first', 'last'])('imported %s', (place) => {
    test("every hook of a global module can use the cache, the locks and a factory's instance", async () => {
      class Settings {
        @Locked({ key: 'settings' })
        @SingleFlight()
        async read(hook) {
          return hook;
        }
      }
      const seen = [];
      const useFactory = (settings) =>
        Object.fromEntries(HOOKS.map((hook) => [hook, async () => seen.push(await settings.read(hook).catch(String))]));
      const hooks = { provide: 'hooks', useFactory, inject: [Settings] };
      const app = await startContext(place, [globalModule({ provide: Settings, useValue: new Settings() }, hooks)]);
      const cache = app.get(SINGLE_FLIGHT_CACHE);
      await app.close();
      expect(seen).toEqual(HOOKS);
      await expect(cache.get('a')).rejects.toThrow(/closed/);
    });

    test.each(['onModuleDestroy', 'onApplicationShutdown'])(
      'a job ends before a database that closes in %s',
      async (hook) => {
        const [order, started, finish] = [[], gate(), gate()];
        const app = await startContext(place, [
          globalModule({ provide: 'db', useValue: { [hook]: () => order.push('database') } }),
        ]);
        const job = app.get(SINGLE_FLIGHT_LOCKS).runOnce('report', 'today', async () => {
          started.open();
          await finish.opened;
          order.push('job');
        });
        await started.opened;
        const closing = app.close();
        await turns();
        finish.open();
        await Promise.all([job, closing]);
        expect(order).toEqual(['job', 'database']);
      },
    );

    test('so does a load, whose caller gets its value', async () => {
      const [order, loader] = [[], gatedLoader()];
      const app = await startContext(place, [
        globalModule({ provide: 'db', useValue: { onApplicationShutdown: () => order.push('database') } }),
      ]);
      const value = app.get(SINGLE_FLIGHT_CACHE).getOrRebuild('a', loader.load);
      await loader.started;
      const closing = app.close();
      await turns();
      order.push('load');
      loader.finish('value');
      await closing;
      expect([await value, order]).toEqual(['value', ['load', 'database']]);
    });
  });

  test('a lease that a hook releases does not hold shutdown up', async () => {
    const leader = { onModuleDestroy: () => lease.release() };
    const app = await startContext('first', [globalModule({ provide: 'leader', useValue: leader })], {
      shutdownGraceMs: 600_000,
    });
    const lease = await app.get(SINGLE_FLIGHT_LOCKS).acquire('leader');
    await expect(app.close()).resolves.toBeUndefined();
  });

  test('work that outlasts shutdownGraceMs is told to stop', async () => {
    const [app, started] = [await startContext('first', [], { shutdownGraceMs: 30 }), gate()];
    const work = app.get(SINGLE_FLIGHT_LOCKS).withLock('a', ({ signal }) => {
      started.open();
      return new Promise((resolve) => signal.addEventListener('abort', resolve));
    });
    const outcome = work.catch((error) => error.code);
    await started.opened;
    await app.close();
    expect(await outcome).toBe('LOCK_LOST');
    await expect(startContext('first', [], { shutdownGraceMs: -1 })).rejects.toThrow(/shutdownGraceMs must be/);
  });
}

/** Nest's shutdown does no I/O here, so unless something waits it is over after these turns of the event loop. */
async function turns() {
  for (let turn = 0; turn < 20; turn++) await new Promise(setImmediate);
}
