// The ways in which Nest calls a handler that make its results unsafe to share.
import {
  PATH_METADATA,
  RESPONSE_PASSTHROUGH_METADATA,
  ROUTE_ARGS_METADATA,
  SSE_METADATA,
} from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import { misuse } from '../../base/decorator.js';
import type { CachedMethod } from '../../cache-aside/calls/decorator/single-flight.js';

const { REQUEST, RESPONSE, NEXT, HEADERS, SESSION, FILES } = RouteParamtypes;

/** The other transports number their parameters with HTTP's types. */
const GRAPHQL = { [RESPONSE]: '@Context()', [NEXT]: '@Info()' };

/** By the metadata that marks a handler: the parameters that hold a whole request or connection. */
const UNKEYABLE: Record<string, Record<number, string>> = {
  [PATH_METADATA]: { [REQUEST]: '@Req()', [RESPONSE]: '@Res()', [SESSION]: '@Session()' },
  'graphql:resolver_type': GRAPHQL,
  'graphql:resolve_property': GRAPHQL,
  'graphql:resolve_reference': GRAPHQL,
  'microservices:pattern': { [HEADERS]: '@Ctx()', [FILES]: 'a gRPC call' },
  'websockets:message_mapping': { [REQUEST]: '@ConnectedSocket()' },
};

/** Throws if the method is a handler that cannot be cached as it is. */
export function checkHandler(self: object, { method, hasKey }: CachedMethod): void {
  const handler = Reflect.get(self, method.property);
  const ofClass = (key: string): unknown => Reflect.getMetadata(key, self.constructor, method.property);
  const parameters = Object.entries((ofClass(ROUTE_ARGS_METADATA) ?? {}) as Record<string, { data?: unknown }>);
  const takesWhole = (type: number | string): boolean =>
    parameters.some(([key, { data }]) => key.startsWith(`${type}:`) && data === undefined);

  if (Reflect.hasMetadata(PATH_METADATA, handler)) {
    if (Reflect.getMetadata(SSE_METADATA, handler)) throw misuse(self, method, 'an @Sse() stream cannot be shared');
    if ((takesWhole(RESPONSE) || takesWhole(NEXT)) && !ofClass(RESPONSE_PASSTHROUGH_METADATA)) {
      const problem = 'with @Res() or @Next() it answers by itself, so a hit would never be answered';
      throw misuse(self, method, `${problem}. Return the data, or put the decorator on the provider that loads it`);
    }
  }
  const unkeyable = Object.entries(UNKEYABLE)
    .flatMap(([marker, types]) => (Reflect.hasMetadata(marker, handler) ? Object.entries(types) : []))
    .find(([type]) => takesWhole(type));
  if (hasKey || !unkeyable) return;
  const fix =
    'Give a `key` with all that the result depends on, the user included, or take only those values as parameters';
  throw misuse(self, method, `it takes ${unkeyable[1]}, which cannot be part of a key. ${fix}`);
}
