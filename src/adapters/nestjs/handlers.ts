// What Nest's metadata says about a decorated method, read at start-up.

import {
  PATH_METADATA,
  RESPONSE_PASSTHROUGH_METADATA,
  ROUTE_ARGS_METADATA,
  SSE_METADATA,
} from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import { type Method, misuse } from '../../base/decorator.js';

const { REQUEST, RESPONSE, NEXT, SESSION } = RouteParamtypes;
const RESOLVER_METADATA = 'graphql:resolver_type';

/** GraphQL numbers its parameters with HTTP's types. */
const GRAPHQL_CONTEXT = RESPONSE;
const GRAPHQL_INFO = NEXT;

/** Throws if the way in which Nest calls this handler makes its results unsafe to share. */
export function checkHandler(self: object, method: Method, hasKey: boolean): void {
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
