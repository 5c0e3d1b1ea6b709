// Finds at start-up what would otherwise fail, or mix two users' data, on a later request.

import type { ModulesContainer } from '@nestjs/core';
import { type Method, marksOf, misuse } from '../../base/decorator.js';
import { describe, UsageError } from '../../base/errors.js';
import type { Cache } from '../../cache-aside/api.js';
import { internalsOf } from '../../cache-aside/cache.js';
import { type CachedMethod, cachedMethods } from '../../cache-aside/calls/decorator/single-flight.js';
import { nearMiss } from '../../cache-aside/calls/near-miss.js';
import { APP_SERVICES, type AppServices } from './app-services.js';
import { CHECKS, type Provider, type StartUpCheck } from './decorators.js';
import { checkHandler } from './handlers.js';

/** Binds and checks every decorated method of the app. Returns the check that has to wait until all modules have started. */
export function startUp(container: ModulesContainer, services: AppServices): () => void {
  const modules = [...container.values()];
  if (modules.filter(({ providers }) => providers.has(APP_SERVICES)).length > 1) {
    const message = 'SingleFlightModule is imported twice. It is global: import it in the root module only';
    throw new UsageError('INVALID_OPTION', message);
  }
  const wrappers = modules
    .flatMap(({ providers, controllers, injectables, middlewares }) => [
      providers,
      controllers,
      injectables,
      middlewares,
    ])
    .flatMap((members) => [...members.values()]);
  const lateChecks: (() => void)[] = [];
  for (const wrapper of wrappers) {
    const self: unknown = wrapper.instance;
    if (wrapper.isAlias || typeof self !== 'object' || self === null) continue;
    const isSingleton = wrapper.isDependencyTreeStatic() && !wrapper.isTransient;
    // These include the methods that have the decorator from 'herdgate'.
    for (const cached of cachedMethods(self)) {
      checkHandler(self, cached);
      if (!isSingleton) checkScoped(self, cached);
    }
    const checks = marksOf<StartUpCheck>(self, CHECKS);
    if (isSingleton && checks.length > 0) services.adopt(self);
    const expectName: Provider['expectName'] = (cache, name, method) =>
      lateChecks.push(() => checkName(cache, name, self, method));
    for (const check of checks) check({ self, isSingleton, services, expectName });
  }
  return () => {
    for (const check of lateChecks) check();
  };
}

/** An unknown name that is like none of the app's may be that of another service, or of a lazily loaded module. */
function checkName(cache: Cache, name: string, self: object, method: Method): void {
  const { engine, wrappers } = internalsOf(cache);
  const { names } = wrappers;
  if (names.includes(name)) return;
  const className = /^[A-Z][^.]*\./.exec(name)?.[0];
  const meant = nearMiss(name, names) ?? names.find((known) => className && known.startsWith(className));
  const problem = `\`calls\` has ${describe(name)}, but nothing in this app is cached under that name`;
  if (meant) {
    const fix = "If it is another service's, call `cache.invalidateCall` in the method";
    throw misuse(self, method, `${problem}. Did you mean ${describe(meant)}? ${fix}`);
  }
  const { message } = misuse(self, method, `${problem}. Unless it is cached elsewhere or later, correct it`);
  engine.log.once(message, message);
}

function checkScoped(self: object, { method, allowsInstances }: CachedMethod): void {
  if (allowsInstances) return;
  const cause = 'its class is request-scoped or transient, or depends on a request-scoped provider';
  const fix =
    'Give a `key` that tells them apart, as in `key(id) { return [this.request.user.id, id]; }`, or `sameData: true` if they hold the same data';
  throw misuse(self, method, `${cause}, so its instances would get each other's results. ${fix}`);
}
