import type { ConfigurableModuleAsyncOptions, DynamicModule, Provider } from '@nestjs/common';
import * as nest from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModuleRef, ModulesContainer } from '@nestjs/core';
import * as rxjs from 'rxjs';
import { systemClock } from '../../base/clock.js';
import { describe, UsageError, unsupportedPeer } from '../../base/errors.js';
import { invalidOption, milliseconds } from '../../base/options.js';
import type { Cache, CacheOptions } from '../../cache-aside/api.js';
import { createCache, internalsOf } from '../../cache-aside/cache.js';
import { isStore, type LocksOptions } from '../../rebuild-lock/core/options.js';
import { createLocks, type Locks } from '../../rebuild-lock/locks.js';
import { standbyStore } from '../../rebuild-lock/stores/memory/unasked.js';
import { redisStore } from '../../rebuild-lock/stores/redis/index.js';
import { APP_SERVICES, AppServices, runUnbound } from './app-services.js';
import { endModules, Lifecycle, Opened } from './lifecycle.js';
import { SINGLE_FLIGHT_CACHE, SINGLE_FLIGHT_LOCKS } from './tokens.js';
import { joinClsTransactions } from './transactions.js';
import { UnavailableFilter } from './unavailable.js';

/** Options of `SingleFlightModule`: those of `createCache`, or a cache, and the locks. */
export interface SingleFlightModuleOptions extends CacheOptions {
  /** A cache of your own, in place of the options that create one. You close it. */
  cache?: Cache;
  /** Options of `createLocks`, which default to the cache's Redis and namespace. Or locks of your own, which you close. */
  locks?: LocksOptions | Locks;
  /** How long shutdown waits for loads and for work under a lock, before the app's own hooks run. Default 10 000. */
  shutdownGraceMs?: number;
}

type Options = SingleFlightModuleOptions;

const OPTIONS = Symbol('SingleFlightModule options');

/** Builds the providers of the options. Throws if Nest or rxjs lacks what the adapter uses. */
function optionsModule(): nest.ConfigurableModuleCls<Options, 'register', 'createSingleFlightOptions'> {
  const keepsCause = new nest.HttpException('', 503, { cause: new Error() }).cause !== undefined;
  if (!nest.ConfigurableModuleBuilder || !keepsCause) throw unsupportedPeer('herdgate/nestjs', '@nestjs/common', '10');
  if (!rxjs.mergeMap) throw unsupportedPeer('herdgate/nestjs', 'rxjs', '7.2');
  return new nest.ConfigurableModuleBuilder<Options>({ optionsInjectionToken: OPTIONS })
    .setFactoryMethodName('createSingleFlightOptions')
    .build().ConfigurableModuleClass;
}

/** Writes wherever the app has told Nest to, also after a later `useLogger`. */
const nestLogger = (): nest.Logger => new nest.Logger('SingleFlightModule');

function cacheFrom(options: Options, opened: Opened): Cache {
  if (typeof options !== 'object' || options === null) {
    const message = `The options of SingleFlightModule must be an object, but are ${describe(options)}`;
    throw new UsageError('INVALID_OPTION', message);
  }
  const { cache, locks: _, shutdownGraceMs: __, ...cacheOptions } = options;
  if (cache === undefined) {
    opened.cache = createCache({ ...cacheOptions, logger: cacheOptions.logger ?? nestLogger() });
    return opened.cache;
  }
  const [extra] = Object.keys(cacheOptions);
  if (extra) {
    throw new UsageError('INVALID_OPTION', `Option ${extra} has no effect beside cache. Give it to createCache()`);
  }
  internalsOf(cache);
  return cache;
}

/** Locks in memory beside a cache in Redis would exclude nobody in other processes. */
function locksFrom({ locks = {}, cache, ...cacheOptions }: Options, opened: Opened): Locks {
  if (typeof locks !== 'object' || locks === null || isStore(locks)) {
    throw invalidOption('locks', 'the options or the result of createLocks(), as in { store }', locks);
  }
  if ('withLock' in locks) return locks;
  const { redis, namespace, logger = nestLogger() } = cache ? internalsOf(cache).engine.config : cacheOptions;
  const defaults = { namespace: locks.namespace ?? namespace, logger: locks.logger ?? logger };
  // A `store` that is there but undefined is left for `createLocks` to judge.
  const store = locks.store ?? (redis ? redisStore(redis) : 'store' in locks ? undefined : standbyStore());
  opened.locks = createLocks({ ...locks, ...defaults, store });
  return opened.locks;
}

function lifecycleFrom(options: Options, modules: ModulesContainer, services: AppServices, opened: Opened): Lifecycle {
  const graceMs = milliseconds()(options?.shutdownGraceMs ?? 10_000, 'shutdownGraceMs');
  return new Lifecycle(modules, services, opened, systemClock, graceMs);
}

/** `awaited` are the tokens that a decorated class waits for. */
function define({ imports = [], providers = [] }: DynamicModule, awaited: symbol[]): DynamicModule {
  const own: Provider[] = [
    Opened,
    { provide: SINGLE_FLIGHT_CACHE, useFactory: cacheFrom, inject: [OPTIONS, Opened] },
    // After the cache, which has checked the options by then.
    { provide: SINGLE_FLIGHT_LOCKS, useFactory: locksFrom, inject: [OPTIONS, Opened, SINGLE_FLIGHT_CACHE] },
    {
      provide: APP_SERVICES,
      useFactory: (moduleRef: ModuleRef) => new AppServices(moduleRef),
      inject: [ModuleRef, ...awaited],
    },
    { provide: joinClsTransactions, useFactory: joinClsTransactions, inject: [ModulesContainer] },
    { provide: Lifecycle, useFactory: lifecycleFrom, inject: [OPTIONS, ModulesContainer, APP_SERVICES, Opened] },
    {
      // Added before any filter of the app's, which Nest therefore tries first. An APP_FILTER could overrule those.
      provide: UnavailableFilter,
      useFactory: (config: ApplicationConfig | undefined, adapterHost: HttpAdapterHost) =>
        // In older versions, an app without a server has no config.
        config?.addGlobalFilter(new UnavailableFilter(adapterHost)),
      inject: [ApplicationConfig, HttpAdapterHost],
    },
  ];
  const exports = [SINGLE_FLIGHT_CACHE, SINGLE_FLIGHT_LOCKS, APP_SERVICES, Lifecycle];
  return {
    module: SingleFlightModule,
    global: true,
    imports: [...imports, ...endModules()],
    providers: [...providers, ...own],
    exports,
  };
}

/** Gives one Nest app its cache and locks, and binds its decorated methods to them. Import it once: it is global. */
// biome-ignore lint/complexity/noStaticOnlyClass: a Nest module is a class
export class SingleFlightModule {
  /** Without `redis`, the cache and the locks serve one process. */
  static forRoot(options: SingleFlightModuleOptions = {}): DynamicModule {
    return define(optionsModule().register(options), [SINGLE_FLIGHT_CACHE, SINGLE_FLIGHT_LOCKS]);
  }

  /** Takes `useFactory`, or with `useClass` or `useExisting` a provider that has `createSingleFlightOptions()`. */
  static forRootAsync(
    options: ConfigurableModuleAsyncOptions<SingleFlightModuleOptions, 'createSingleFlightOptions'>,
  ): DynamicModule {
    return define(optionsModule().registerAsync(options), []);
  }

  /**
   * For unit tests: the decorated methods of an instance that no module has bound, such as `new Service(mock)`, just
   * run, with no cache and no lock. Returns a function that undoes it.
   */
  static runUnbound(): () => void {
    return runUnbound();
  }
}
