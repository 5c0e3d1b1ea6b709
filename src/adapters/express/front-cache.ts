import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import { ignore } from '../../base/errors.js';
import { checkFunction, flag, milliseconds } from '../../base/options.js';
import type { Core } from '../../cache-aside/core.js';
import type { FrontCacheOptions } from './api.js';
import { Exchange, markBypass, unfit } from './exchange.js';
import { applyHead, text } from './headers.js';
import { entryId, forwarding, origin, urlTags } from './ids.js';
import { checkOptions, configure } from './options.js';
import { frontRule, LONGEST_MS } from './policy.js';
import { nextRank } from './site.js';

const UNSCOPED = [''];
const ownChecks = { allowCookie: flag, allowAuthorization: flag, ttlMs: milliseconds(0, LONGEST_MS) };

/**
 * A request listener for `http.createServer` that stands before `app` as a CDN would. It stores the responses that are
 * marked `Cache-Control: public` with a lifetime, and serves them without entering `app`, so that no middleware runs.
 * Throws `UsageError` for an option that is missing, unknown or makes no sense.
 */
export function frontCache(options: FrontCacheOptions, app: RequestListener): RequestListener {
  const { allowCookie, allowAuthorization, ...given } = checkOptions(options, ownChecks);
  checkFunction(app, 'app');
  const own = { ttlMs: LONGEST_MS, staleMs: 0, staleIfErrorMs: 0, name: 'frontCache' };
  const config = configure({ ...own, ...given }, frontRule, true);
  const site = String(nextRank(config.core));

  function exemption(req: IncomingMessage): string | undefined {
    if (req.headers.authorization !== undefined && !allowAuthorization) return 'authorization';
    if (req.headers.cookie !== undefined && !allowCookie) return 'cookie';
    return unfit(req.headers) ?? (config.bypass?.(req) ? 'bypass' : undefined);
  }

  return (req, res) => {
    const { method, url = '/' } = req;
    if (method !== 'GET' && method !== 'HEAD') {
      if (method !== 'OPTIONS' && method !== 'TRACE') purgeOnSuccess(config.core, req, res);
      return app(req, res);
    }
    const next = (error?: unknown): void => {
      // There is no error handler out here, and a mistake in an option should not take the site down.
      if (error !== undefined) process.emitWarning(error instanceof Error ? error : String(error));
      app(req, res);
    };
    let reason: string | undefined;
    try {
      reason = exemption(req);
    } catch (error) {
      return next(error);
    }
    if (reason !== undefined) {
      markBypass(res, reason);
      return next();
    }
    const id = entryId(site, `${origin(req, req.headers.host)}\n${url}\n${forwarding(req.headers)}`);
    new Exchange(config, req, res, { id, url, scopes: UNSCOPED, isWrapped: false }, next).start();
  };
}

/** A write that succeeds outdates its URL, and those that it points to (RFC 9111, section 4.4). */
function purgeOnSuccess(core: Core, req: IncomingMessage, res: ServerResponse): void {
  const { url = '/' } = req;
  const base = `http://host${url}`;
  const { writeHead } = res;
  res.writeHead = (...args: unknown[]) => {
    applyHead(res, args);
    if (res.statusCode < 400) {
      const links = ['location', 'content-location'].map((name) => text(res.getHeader(name)));
      const others = links.filter((link) => link && URL.canParse(link, base)).map((link) => new URL(link, base).href);
      const tags = new Set([url, ...others].map((each) => urlTags(each)[1]));
      // A purge that Redis did not confirm holds in this process, and is replayed for the others.
      core.writes.invalidate('tag', [...tags], { keepStale: false, holdMs: 0 }, url).catch(ignore);
    }
    return writeHead.call(res, res.statusCode);
  };
}
