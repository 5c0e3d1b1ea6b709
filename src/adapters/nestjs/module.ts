import {
  type ConfigurableModuleAsyncOptions,
  ConfigurableModuleBuilder,
  type DynamicModule,
  type OnApplicationShutdown,
  type OnModuleInit,
  type Provider,
} from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModuleRef, ModulesContainer } from '@nestjs/core';
import { marksOf } from '../../base/decorator.js';
import { describe, UsageError } from '../../base/errors.js';
import { invalidOption } from '../../base/options.js';
import type { Cache, CacheOptions } from '../../cache-aside/api.js';
import { createCache, internalsOf } from '../../cache-aside/cache.js';
import type { LocksOptions } from '../../rebuild-lock/core/options.js';
import { createLocks, type Locks } from '../../rebuild-lock/locks.js';
import { redisStore } from '../../rebuild-lock/stores/redis/index.js';
import { CHECKS, type StartUpCheck } from './decorators.js';
import { HOST, Host } from './host.js';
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

function isLocks(locks: Options['locks']): locks is Locks {
  return typeof (locks as Locks | undefined)?.withLock === 'function';
}

function cacheFrom(options: Options): Cache {
  if (typeof options !== 'object' || options === null) {
    throw new UsageError(
      'INVALID_OPTION',
      `The options of SingleFlightModule must be an object, but are ${describe(options)}`,
    );
  }
  const { cache, locks: _, ...cacheOptions } = options;
  if (cache === undefined) return createCache(cacheOptions);
  const [extra] = Object.keys(cacheOptions);
  if (extra)
    throw new UsageError('INVALID_OPTION', `Option ${extra} has no effect beside cache. Give it to createCache()`);
  internalsOf(cache);
  return cache;
}

/** Locks in memory beside a cache in Redis would exclude nobody in other processes. */
function locksFrom({ locks, cache, ...cacheOptions }: Options): Locks {
  if (isLocks(locks)) return locks;
  if (typeof (locks ?? {}) !== 'object')
    throw invalidOption('locks', 'the options or the result of createLocks()', locks);
  const { redis, namespace } = cache ? internalsOf(cache).core.config : cacheOptions;
  return createLocks({
    ...locks,
    namespace: locks?.namespace ?? namespace,
    store: locks?.store ?? (redis ? redisStore(redis) : undefined),
  });
}

/** Checks the app's decorated methods at start-up, and closes what the module opened at shutdown. */
class Lifecycle implements OnModuleInit, OnApplicationShutdown {
  readonly #options: Options;
  readonly #host: Host;
  readonly #modules: ModulesContainer;

  constructor(options: Options, host: Host, modules: ModulesContainer) {
    this.#options = options;
    this.#host = host;
    this.#modules = modules;
  }

  onModuleInit(): void {
    const modules = [...this.#modules.values()];
    if (modules.filter(({ providers }) => providers.has(HOST)).length > 1) {
      throw new UsageError(
        'INVALID_OPTION',
        'SingleFlightModule is imported twice. It is global: import it in the root module only',
      );
    }
    const wrappers = modules.flatMap((module) =>
      [module.providers, module.controllers, module.injectables, module.middlewares].flatMap((members) => [
        ...members.values(),
      ]),
    );
    for (const wrapper of wrappers) {
      const isSingleton = wrapper.isDependencyTreeStatic() && !wrapper.isTransient;
      const self: unknown = wrapper.instance;
      if (wrapper.isAlias || typeof self !== 'object' || self === null) continue;
      const checks = marksOf<StartUpCheck>(self, CHECKS);
      if (isSingleton && checks.length > 0) this.#host.adopt(self);
      for (const check of checks) check({ self, isSingleton, host: this.#host });
    }
  }

  /** Nest calls it after the server has stopped, so requests under way still have the cache. */
  async onApplicationShutdown(): Promise<void> {
    const host = this.#host;
    host.isClosed = true;
    // Work under a lock may still use the cache.
    if (!isLocks(this.#options.locks)) await host.locks.close();
    if (this.#options.cache === undefined) await host.cache.close();
  }
}

/** `awaited` are the tokens that a decorated class waits for. */
function define({ imports = [], providers = [] }: DynamicModule, awaited: symbol[]): DynamicModule {
  const own: Provider[] = [
    { provide: SINGLE_FLIGHT_CACHE, useFactory: cacheFrom, inject: [OPTIONS] },
    { provide: SINGLE_FLIGHT_LOCKS, useFactory: locksFrom, inject: [OPTIONS, SINGLE_FLIGHT_CACHE] },
    { provide: HOST, useFactory: (moduleRef: ModuleRef) => new Host(moduleRef), inject: [ModuleRef, ...awaited] },
    {
      provide: Lifecycle,
      useFactory: (...parts: ConstructorParameters<typeof Lifecycle>) => new Lifecycle(...parts),
      inject: [OPTIONS, HOST, ModulesContainer],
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
