// Finds at start-up what would otherwise fail, or mix two users' data, on a later request.

import {
  PATH_METADATA,
  RESPONSE_PASSTHROUGH_METADATA,
  ROUTE_ARGS_METADATA,
  SSE_METADATA,
} from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import type { ModulesContainer } from '@nestjs/core';
import { marksOf, misuse } from '../../base/decorator.js';
import { UsageError } from '../../base/errors.js';
import { type CachedMethod, cachedMethods } from '../../cache-aside/decorator/single-flight.js';
import { CHECKS, type StartUpCheck } from './decorators.js';
import { HOST, type Host } from './host.js';

const { REQUEST, RESPONSE, NEXT, SESSION } = RouteParamtypes;
const RESOLVER_METADATA = 'graphql:resolver_type';

/** GraphQL numbers its parameters with HTTP's types. */
const GRAPHQL_CONTEXT = RESPONSE;
const GRAPHQL_INFO = NEXT;

/** Binds and checks every decorated method of the app. */
export function startUp(container: ModulesContainer, host: Host): void {
  const modules = [...container.values()];
  if (modules.filter(({ providers }) => providers.has(HOST)).length > 1) {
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
    if (isSingleton && checks.length > 0) host.adopt(self);
    for (const check of checks) check({ self, isSingleton, host });
  }
}

function checkScoped(self: object, { method, hasKey }: CachedMethod): void {
  if (hasKey) return;
  const cause = 'its class is request-scoped or transient, or depends on a request-scoped provider';
  const fix = 'Give a `key` that tells them apart, as in `key(id) { return [this.request.user.id, id]; }`';
  throw misuse(self, method, `${cause}, so its instances would get each other's results. ${fix}`);
}

/** Throws if the way in which Nest calls this handler makes its results unsafe to share. */
function checkHandler(self: object, { method, hasKey }: CachedMethod): void {
  const handler = Reflect.get(self, method.property);
  const ofClass = (key: string): unknown => Reflect.getMetadata(key, self.constructor, method.property);
  const parameters = Object.entries((ofClass(ROUTE_ARGS_METADATA) ?? {}) as Record<string, { data?: unknown }>);
  const takesWhole = (type: RouteParamtypes): boolean =>
    parameters.some(([key, { data }]) => key.startsWith(`${type}:`) && data === undefined);
  const demandKey = (type: RouteParamtypes, decorator: string): void => {
    if (hasKey || !takesWhole(type)) return;
    const fix =
      'Give a `key` with all that the result depends on, the user included, or take only those values as parameters';
    throw misuse(self, method, `it takes ${decorator}, which cannot be part of a key. ${fix}`);
  };

  if (Reflect.hasMetadata(PATH_METADATA, handler)) {
    if (Reflect.getMetadata(SSE_METADATA, handler)) throw misuse(self, method, 'an @Sse() stream cannot be shared');
    if ((takesWhole(RESPONSE) || takesWhole(NEXT)) && !ofClass(RESPONSE_PASSTHROUGH_METADATA)) {
      const fix = 'Return the data, or put the decorator on the provider that loads it';
      throw misuse(
        self,
        method,
        `with @Res() or @Next() it answers by itself, so a hit would never be answered. ${fix}`,
      );
    }
    demandKey(REQUEST, '@Req()');
    demandKey(RESPONSE, '@Res()');
    demandKey(SESSION, '@Session()');
  } else if (Reflect.hasMetadata(RESOLVER_METADATA, handler)) {
    demandKey(GRAPHQL_CONTEXT, '@Context()');
    demandKey(GRAPHQL_INFO, '@Info()');
  }
}
