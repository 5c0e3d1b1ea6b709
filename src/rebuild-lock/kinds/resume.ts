import { applyOptions } from '../../base/options.js';
import type { Lease } from '../core/held-lease.js';
import type { LockManager } from '../core/manager.js';
import { HOLD_CHECKS, type ResumeOptions, type Terms } from '../core/options.js';
import { claimTokenOf, readToken } from '../core/resume-token.js';
import { LockLostError } from '../errors.js';

/** The keys are taken in order, so of two callers with one token, the one that misses the first key touches no other. */
export async function resume(
  manager: LockManager,
  defaults: Terms,
  token: string,
  options: ResumeOptions | undefined,
): Promise<Lease> {
  const { keys, permits, leaseMs } = readToken(token);
  const claimToken = claimTokenOf(token);
  const kind = permits === 1 ? 'mutex' : Number.isFinite(permits) ? 'semaphore' : 'read';
  const terms = applyOptions<Terms>({ ...defaults, kind, permits, leaseMs, waitMs: 0 }, options, HOLD_CHECKS);
  const lease = await manager.acquire(keys, terms, (_, key) => manager.resume(key, terms, claimToken));
  if (typeof lease !== 'string') return lease;
  throw new LockLostError('its token was resumed before, has expired, or was not made by these locks', { key: lease });
}
