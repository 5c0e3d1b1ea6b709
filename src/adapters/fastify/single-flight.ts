import type { FastifyReply, FastifyRequest } from 'fastify';
import { unsupportedPeer } from '../../base/errors.js';
import type { RouteOptions } from '../http/api.js';
import { Mount } from '../http/mount.js';
import { checkRouteOptions } from '../http/options.js';
import { serve } from '../http/request-flow.js';
import { FastifyPort } from './port.js';
import { type Done, tapOf } from './tap.js';

/** Options of `singleFlight`. */
export interface SingleFlightOptions<Req = FastifyRequest> extends RouteOptions<Req> {}

/** The hooks that cache a route. `preHandler` has to be the route's last. */
export interface CachedRoute {
  preHandler(request: unknown, reply: unknown, done: (error?: Error) => void): void;
  preSerialization(request: unknown, reply: unknown, payload: unknown, done: Done): void;
  onSend(request: unknown, reply: unknown, payload: unknown, done: Done): void;
  onError(request: unknown, reply: unknown, error: unknown, done: () => void): void;
}

/**
 * Options for a Fastify route, with which its handler runs once for all GET requests to a URL, in all processes, and its
 * response is stored. The app's own hooks run for every request, so authenticate in them.
 * Throws `UsageError` for an option that is missing, unknown or makes no sense.
 */
export function singleFlight<Req = FastifyRequest>(options: SingleFlightOptions<Req>): CachedRoute {
  const given = checkRouteOptions(options);
  const mounts = new WeakMap<object, Mount>();

  function mountOf(request: FastifyRequest): Mount {
    const { config, url, method, handler } = request.routeOptions ?? {};
    if (config === undefined) throw unsupportedPeer('herdgate/fastify', 'fastify', '5');
    let mount = mounts.get(config);
    if (mount === undefined) {
      // Fastify binds a handler, which hides its source. It refuses two routes for one URL unless they have constraints.
      const place = { name: `GET ${url}`, description: ['fastify', url, handler.name] };
      mount = new Mount(given, place).register([config], String(method));
      mounts.set(config, mount);
    }
    return mount;
  }

  return {
    preHandler(request: FastifyRequest, reply: FastifyReply, done) {
      const { method } = request;
      if (method !== 'GET' && method !== 'HEAD') return done();
      const port = new FastifyPort(request, reply, done);
      serve(mountOf(request), port);
    },
    preSerialization(_request, reply: FastifyReply, payload, done) {
      const tap = tapOf(reply);
      if (tap) tap.onObject(payload, done);
      else done(null, payload);
    },
    onSend(_request, reply: FastifyReply, payload, done) {
      const tap = tapOf(reply);
      if (tap) tap.onSend(payload, done);
      else done(null, payload);
    },
    onError(_request, reply: FastifyReply, error, done) {
      tapOf(reply)?.onError(error);
      done();
    },
  };
}
