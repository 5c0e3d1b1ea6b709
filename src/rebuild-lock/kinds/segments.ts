import { UsageError } from '../../base/errors.js';
import { applyOptions, type Checks, checkFunction, invalidOption, wholeNumber } from '../../base/options.js';
import type { Lease } from '../core/held-lease.js';
import type { LockManager } from '../core/manager.js';
import { checkName } from '../core/names.js';
import { type Terms, WAIT_CHECKS, type WaitOptions } from '../core/options.js';
import type { Waiter } from '../core/waiter.js';

/** Options of `withSegment`. */
export interface SegmentOptions extends WaitOptions {
  /** Segments to leave out, such as those known to be empty: their numbers, or a test. Read once, at the call. */
  skip?: Iterable<number> | ((segment: number) => boolean) | undefined;
}

type SegmentTerms = Terms & { skip: (segment: number) => boolean };

const checkCount = wholeNumber(1, 1024);

const CHECKS: Partial<Checks<SegmentTerms>> = {
  ...WAIT_CHECKS,
  skip(value, name) {
    if (typeof value === 'function') return value as SegmentTerms['skip'];
    if (typeof value !== 'object' || value === null || !(Symbol.iterator in value)) {
      throw invalidOption(name, 'an array or Set of segment numbers, or a function', value);
    }
    const skipped = new Set(Array.from(value as Iterable<unknown>, Number));
    return (segment) => skipped.has(segment);
  },
};

export async function withSegment<T>(
  manager: LockManager,
  defaults: Terms,
  key: string,
  count: number,
  work: (segment: number, lease: Lease) => T,
  options: SegmentOptions | undefined,
): Promise<Awaited<T>> {
  checkName(key, 'lock name', manager.monitor.log);
  checkFunction(work, 'callback');
  const total = checkCount(count, 'segments');
  const terms = applyOptions<SegmentTerms>({ ...defaults, kind: 'segment', skip: () => false }, options, CHECKS);
  // A random start spreads callers over the segments.
  const start = Math.floor(Math.random() * total);
  const keys = Array.from({ length: total }, (_, step) => (start + step) % total)
    .filter((segment) => !terms.skip(segment))
    .map((segment) => `${key}#${segment}`);
  if (keys.length === 0)
    throw new UsageError('INVALID_OPTION', `Option skip leaves none of ${total} segments`, { key });

  const acquiring = manager.acquire([key], terms, (since) => search(manager, keys, terms, since));
  return manager.run(acquiring, terms, (lease) => work(Number(lease.keys[0]?.slice(key.length + 1)), lease));
}

/** Tries the segments one by one, which costs one request while most are free. Then it waits for all at once. */
async function search(manager: LockManager, keys: string[], terms: Terms, since: number): Promise<Waiter> {
  const waits = terms.waitMs > 0;
  // A transaction that took a new segment for each call would soon keep them all.
  const { kept } = manager;
  if (kept && keys.some((key) => kept.isIdle(key))) return manager.queue(keys, terms, since);
  let waiter: Waiter | undefined;
  for (const key of keys) {
    if (waits && manager.isInUse(key)) continue;
    waiter = manager.try(key, terms, since);
    // A caller that waits is not failed by an error here: the wait below asks again until its deadline.
    if (await (waits ? waiter.result.catch(() => undefined) : waiter.result)) return waiter;
    if (waits && (!waiter.contended || manager.clock.now() - since >= terms.waitMs)) break;
  }
  return waits ? manager.queue(keys, terms, since) : (waiter as Waiter);
}
