// What a fetch handler reads: of its `Request`, and of Hono's context if it has one.
import { LOCALS } from '../http/fields.js';
import type { Reads } from '../http/reads.js';
import { CONDITIONS } from '../http/reply.js';
import { intercept, observedLocals, watchFields } from '../http/watch.js';

/** The parts of Hono's context that hold something of one request's own. */
export interface HonoContext {
  req: { raw: Request };
  env?: { outgoing?: object };
  var: object;
  get(key: string): unknown;
  newResponse(body: null): Response;
}

export function honoContextOf(request: Request, [first]: unknown[]): HonoContext | undefined {
  return (first as Partial<HonoContext> | undefined)?.req?.raw === request ? (first as HonoContext) : undefined;
}

/** The request is watched in place, since a framework has its own ways to it. */
export function watchRequest(reads: Reads, request: Request, context: HonoContext | undefined): void {
  reads.enterHandler();
  // A 304 would be of no use to the others. The conditions are applied to the full response.
  const headers = new Headers(request.headers);
  for (const name of CONDITIONS) headers.delete(name);
  const view = observedHeaders(reads, headers);
  intercept(reads, request, 'headers', () => view);
  // The class's own method: Next gives out a proxy whose `clone` calls the request's, which would lead back here.
  const { clone } = Object.getPrototypeOf(request);
  intercept(reads, request, 'clone', () => {
    reads.noteListing();
    return clone;
  });
  watchFields(reads, request);
  if (context === undefined) return;
  intercept(reads, context, 'get', (get: HonoContext['get']) => (key: string) => {
    reads.noteField(LOCALS + key);
    return get.call(context, key);
  });
  // Hono builds `var` anew for each read.
  const variables = (): object => Reflect.get(Object.getPrototypeOf(context), 'var', context);
  intercept(reads, context, 'var', () => observedLocals(reads, variables()));
}

export function observedHeaders(reads: Reads, headers: Headers): Headers {
  return new Proxy(headers, {
    get(_, key) {
      const member = Reflect.get(headers, key);
      if (typeof member !== 'function' || key === 'constructor') return member;
      return (...args: unknown[]) => {
        if (key === 'get' || key === 'has') reads.noteHeader(String(args[0]).toLowerCase());
        else if (key !== 'set' && key !== 'append' && key !== 'delete') reads.noteListing();
        return member.apply(headers, args);
      };
    },
  });
}
