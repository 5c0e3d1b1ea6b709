import {
  type ConfigurableModuleAsyncOptions,
  ConfigurableModuleBuilder,
  type DynamicModule,
  type OnApplicationShutdown,
  type OnModuleInit,
  type Provider,
} from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModuleRef, ModulesContainer } from '@nestjs/core';
import { describe, UsageError } from '../../base/errors.js';
import { invalidOption } from '../../base/options.js';
import type { Cache, CacheOptions } from '../../cache-aside/api.js';
import { createCache, internalsOf } from '../../cache-aside/cache.js';
import { isStore, type LocksOptions } from '../../rebuild-lock/core/options.js';
import { createLocks, type Locks } from '../../rebuild-lock/locks.js';
import { redisStore } from '../../rebuild-lock/stores/redis/index.js';
import { HOST, Host } from './host.js';
import { startUp } from './start-up.js';
import { SINGLE_FLIGHT_CACHE, SINGLE_FLIGHT_LOCKS } from './tokens.js';
import { UnavailableFilter } from './unavailable.js';

/** Options of `SingleFlightModule`: those of `createCache`, or a cache, and the locks. */
export interface SingleFlightModuleOptions extends CacheOptions {
  /** A cache of your own, in place of the options that create one. You close it. */
  cache?: Cache;
  /** Options of `createLocks`, which default to the cache's Redis and namespace. Or locks of your own, which you close. */
  locks?: LocksOptions | Locks;
}

type Options = SingleFlightModuleOptions;

const { ConfigurableModuleClass: Builder, MODULE_OPTIONS_TOKEN: OPTIONS } = new ConfigurableModuleBuilder<Options>()
  .setFactoryMethodName('createSingleFlightOptions')
  .build();

/** Closes what the module opened, and nothing that the app or a test supplied. */
class Opened implements OnApplicationShutdown {
  readonly #resources: (Cache | Locks)[] = [];

  add<Resource extends Cache | Locks>(resource: Resource): Resource {
    this.#resources.push(resource);
    return resource;
  }

  /** Nest calls it after the server has stopped, so requests under way still have the cache. */
  async onApplicationShutdown(): Promise<void> {
    // The locks go first: work under a lock may still use the cache.
    for (const resource of this.#resources.toReversed()) await resource.close();
  }
}

function cacheFrom(options: Options, opened: Opened): Cache {
  if (typeof options !== 'object' || options === null) {
    const message = `The options of SingleFlightModule must be an object, but are ${describe(options)}`;
    throw new UsageError('INVALID_OPTION', message);
  }
  const { cache, locks: _, ...cacheOptions } = options;
  if (cache === undefined) return opened.add(createCache(cacheOptions));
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
  const { redis, namespace } = cache ? internalsOf(cache).core.config : cacheOptions;
  const onRedis = redis && !locks.store ? { store: redisStore(redis) } : {};
  return opened.add(createLocks({ ...locks, namespace: locks.namespace ?? namespace, ...onRedis }));
}

/** `awaited` are the tokens that a decorated class waits for. */
function define({ imports = [], providers = [] }: DynamicModule, awaited: symbol[]): DynamicModule {
  const own: Provider[] = [
    Opened,
    { provide: SINGLE_FLIGHT_CACHE, useFactory: cacheFrom, inject: [OPTIONS, Opened] },
    // After the cache, which has checked the options by then.
    { provide: SINGLE_FLIGHT_LOCKS, useFactory: locksFrom, inject: [OPTIONS, Opened, SINGLE_FLIGHT_CACHE] },
    { provide: HOST, useFactory: (moduleRef: ModuleRef) => new Host(moduleRef), inject: [ModuleRef, ...awaited] },
    {
      provide: startUp,
      useFactory: (modules: ModulesContainer, host: Host): OnModuleInit => ({
        onModuleInit: () => startUp(modules, host),
      }),
      inject: [ModulesContainer, HOST],
    },
    {
      // Added before any filter of the app's, which Nest therefore tries first. An APP_FILTER could overrule those.
      provide: UnavailableFilter,
      useFactory: (config: ApplicationConfig, adapterHost: HttpAdapterHost) =>
        config.addGlobalFilter(new UnavailableFilter(adapterHost)),
      inject: [ApplicationConfig, HttpAdapterHost],
    },
  ];
  const exports = [SINGLE_FLIGHT_CACHE, SINGLE_FLIGHT_LOCKS, HOST];
  return { module: SingleFlightModule, global: true, imports, providers: [...providers, ...own], exports };
}

/** Gives one Nest app its cache and locks, and binds its decorated methods to them. Import it once: it is global. */
// biome-ignore lint/complexity/noStaticOnlyClass: a Nest module is a class
export class SingleFlightModule {
  /** Without `redis`, the cache and the locks serve one process. */
  static forRoot(options: SingleFlightModuleOptions = {}): DynamicModule {
    return define(Builder.register(options), [SINGLE_FLIGHT_CACHE, SINGLE_FLIGHT_LOCKS]);
  }

  /** Takes `useFactory`, or with `useClass` or `useExisting` a provider that has `createSingleFlightOptions()`. */
  static forRootAsync(
    options: ConfigurableModuleAsyncOptions<SingleFlightModuleOptions, 'createSingleFlightOptions'>,
  ): DynamicModule {
    return define(Builder.registerAsync(options), []);
  }
}
