import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import type { Http2ServerRequest } from 'node:http2';
import { ignore } from '../../base/errors.js';
import { checkFunction, flag, milliseconds } from '../../base/options.js';
import type { Engine } from '../../cache-aside/engine.js';
import { AT_ONCE } from '../../cache-aside/writes.js';
import { CREDENTIAL, type RequestHeaders, text } from '../http/headers.js';
import { forwarding, purgeTags } from '../http/keys.js';
import { Mount } from '../http/mount.js';
import { beforeHead, originOf } from '../http/node/head.js';
import { NodePort } from '../http/node/port.js';
import type { Listener } from '../http/node/tap.js';
import { checkOptions } from '../http/options.js';
import { LONGEST_MS } from '../http/policy.js';
import type { Reply, Run } from '../http/port.js';
import { pass, serve } from '../http/request-flow.js';
import { onAssign } from '../http/watch.js';
import type { FrontCacheOptions } from './api.js';
import { describeApp } from './places.js';
import { type Route, routerOf, watchErrors } from './router.js';
import { watchIdentity } from './watch.js';

const ownChecks = { allowCookie: flag, allowAuthorization: flag, ttlMs: milliseconds(0, LONGEST_MS) };
/** The apps of each cache, in the order in which they got a `frontCache`. */
const apps = new WeakMap<Engine, unknown[]>();

/**
 * A request listener for `http.createServer` that stands before `app` as a CDN would. It stores the responses that are
 * marked `Cache-Control: public` with a lifetime, and serves them without entering `app`, so that no middleware runs.
 * Throws `UsageError` for an option that is missing, unknown or makes no sense.
 */
export function frontCache(options: FrontCacheOptions, app: RequestListener): RequestListener {
  const { allowCookie, allowAuthorization, ...given } = checkOptions(options, ownChecks);
  checkFunction(app, 'app');
  const engine = given.cache;
  const known = [...new Set(apps.get(engine)).add(app)];
  apps.set(engine, known);
  let mount: Mount | undefined;

  /** At the first request, when the app has its routes. */
  function settle(): Mount {
    const description = [String(app), describeApp(app), allowCookie, allowAuthorization];
    const place = { name: 'frontCache', description, rank: known.indexOf(app) };
    watchErrors(routerOf(app));
    return new Mount({ ttlMs: LONGEST_MS, staleMs: 0, staleIfErrorMs: 0, ...given }, place).register([app]);
  }

  return (req, res) => {
    const { method, headers } = req;
    if (method !== 'GET' && method !== 'HEAD') {
      if (method !== 'OPTIONS' && method !== 'TRACE') purgeOnSuccess(engine, req, res);
      return app(req, res);
    }
    mount ??= settle();
    const port = new FrontPort(req, res, (error) => {
      // There is no error handler out here, and a mistake in an option should not take the site down.
      if (error !== undefined) process.emitWarning(error instanceof Error ? error : String(error));
      app(req, res);
    });
    if (!allowAuthorization && hasCredential(headers)) pass(mount, port, 'authorization');
    else if (!allowCookie && headers.cookie !== undefined) pass(mount, port, 'cookie');
    // HTTP/2 has no header that must announce a body.
    else if ((req as { stream?: Http2ServerRequest['stream'] }).stream?.endAfterHeaders === false)
      pass(mount, port, 'request-body');
    else serve(mount, port);
  };
}

function hasCredential(headers: RequestHeaders): boolean {
  for (const name in headers) if (CREDENTIAL.test(name)) return true;
  return false;
}

class FrontPort extends NodePort {
  readonly url = this.req.url ?? '/';
  readonly address = `${originOf(this.req)}\n${forwarding(this.headers)}`;
  readonly canReplace = true;

  /** Nothing else has touched the response, so the head can go in one step. */
  protected override write({ status, message, headers, body }: Reply): void {
    const flat: (string | readonly string[])[] = [];
    for (const pair of headers) flat.push(pair[0], pair[1]);
    const reason = this.req.httpVersionMajor < 2 ? message : undefined;
    this.res.writeHead(status, reason, flat as string[]).end(body);
  }

  /** An Express route is the handler. What the app has run before it is earlier middleware, hooks included. */
  protected watch(run: Run): Listener {
    const { req, res } = this;
    let hasEntered = false;
    onAssign(run.reads, req, 'route', (route: Route | undefined) => {
      if (hasEntered || !Array.isArray(route?.stack)) return;
      hasEntered = true;
      watchErrors(route);
      watchIdentity(run.reads, req, res);
      for (const name of ['writeHead', 'write', 'end'] as const) {
        const hook = res[name] as (...args: unknown[]) => never;
        res[name] = (...args: unknown[]) => run.aside(() => hook.apply(res, args));
      }
      const { end } = res;
      res.end = (...args: unknown[]) => {
        // A session's hook goes on to read after it has returned.
        run.reads.stop();
        return end.apply(res, args as never);
      };
    });
    return run;
  }
}

/** A write that succeeds outdates its URL, and those on its own host that it points to (RFC 9111, section 4.4). */
function purgeOnSuccess(engine: Engine, req: IncomingMessage, res: ServerResponse): void {
  const { url = '/', headers } = req;
  // Behind a proxy that ends TLS, the scheme of a link is not that of the request.
  const hosts = [headers[':authority'] ?? headers.host, headers['x-forwarded-host']].map((host) => text(host));
  const isOwn = ({ protocol, host }: URL): boolean =>
    host === 'own.invalid' || hosts.some((own) => URL.parse(`${protocol}//${own}`)?.host === host);
  beforeHead(res, () => {
    if (res.statusCode >= 400) return;
    const links = ['location', 'content-location'].map((name) => text(res.getHeader(name))).filter(Boolean);
    const others = links.flatMap((link) => URL.parse(link, `http://own.invalid${url}`) ?? []).filter(isOwn);
    const tags = new Set([url, ...others.map(String)].flatMap((each) => purgeTags(each, true)));
    // A purge that Redis did not confirm holds in this process, and is replayed for the others.
    engine.invalidate('tag', [...tags], AT_ONCE, url).catch(ignore);
  });
}
