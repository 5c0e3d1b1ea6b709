// Where a request's response is kept.
import { isBypassed } from '../../cache-aside/calls/bypass.js';
import { scopePrefix } from '../../cache-aside/keys.js';
import { names } from './headers.js';
import { entryId, hasLostText } from './keys.js';
import type { Mount } from './mount.js';
import { unfit } from './policy.js';
import type { Port } from './port.js';
import { withoutIgnored } from './query.js';
import { variantOf } from './stored.js';

export interface Target {
  id: string;
  /** Without the ignored parameters. */
  url: string;
  /** The scopes, as prefixes of ids, in which `invalidateTags` reaches the response. */
  scopes: readonly string[];
}

export const UNSCOPED: readonly string[] = [''];

/** The request's place in the cache, or the reason why it has none. */
export function locate(mount: Mount, port: Port): Target | string {
  const { scope, engine, options } = mount;
  const { defaults } = engine.config;
  const reason = mount.isAmbiguous ? 'ambiguous' : unfit(port.headers);
  if (reason !== undefined) return reason;
  if (options.bypass?.(...port.args)) return 'bypass';
  const url = options.ignoreQuery ? withoutIgnored(port.url, options.ignoreQuery) : port.url;
  // `frontCache` runs outside the app's async context, which the cache's own scope and bypass go by.
  if (scope === undefined) return { id: entryId(mount.id, `${port.address}\n${url}`), url, scopes: UNSCOPED };
  if (isBypassed(mount.settings)) return 'bypass';

  const tenantId = defaults.scope === 'shared' ? undefined : tenantOf(defaults.scope);
  const ownerId = scope === 'shared' ? undefined : scope(...port.args);
  if (isLost(tenantId) || isLost(ownerId)) return 'lost-scope';
  // A public page has no tenant. A user's id without the tenant's could be another tenant's user.
  if (scope !== 'shared' && (isMissing(ownerId) || (defaults.scope !== 'shared' && isMissing(tenantId)))) {
    return 'no-scope';
  }
  const tenant = prefixOf(tenantId);
  const owner = prefixOf(ownerId);
  const vary = port.earlierHeader('vary');
  const variant = vary === undefined ? '' : variantOf(names(vary), (name) => port.headers[name]);
  const scopes = tenant || owner ? [...new Set(['', tenant, owner])] : UNSCOPED;
  return { id: entryId(mount.id, `${tenant}\n${owner}\n${port.address}\n${url}\n${variant}`), url, scopes };
}

function tenantOf(scope: () => unknown): unknown {
  try {
    return scope();
  } catch {
    return undefined;
  }
}

function prefixOf(id: unknown): string {
  return isMissing(id) ? '' : scopePrefix(() => id as string);
}

function isMissing(id: unknown): boolean {
  return id === undefined || id === null || id === '';
}

function isLost(id: unknown): boolean {
  return typeof id === 'string' && hasLostText(id);
}
