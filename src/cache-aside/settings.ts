import { UsageError } from '../base/errors.js';
import { checkLogger, type Logger } from '../base/logger.js';
import {
  abortSignal,
  applyOptions,
  type Check,
  type Checks,
  callback,
  flag,
  invalidOption,
  label,
  milliseconds,
  numberIn,
  predicate,
  refuseUnset,
  wholeNumber,
} from '../base/options.js';
import { checkRedis, isRedisClient, type RedisSource } from '../redis/client.js';
import type { BreakerOptions, MemoryOptions } from './api.js';
import type { Scope } from './call-api.js';
import type { ResultInfo } from './events.js';
import { checkTags } from './keys.js';
import { checkTypes, type Kind } from './values/kinds.js';

/** A call's options, checked and with every default filled in. */
interface CallValues {
  ttlMs: number | ((value: unknown) => number);
  jitter: number;
  earlyRefresh: boolean;
  staleMs: number;
  staleIfErrorMs: number;
  waitMs: number | undefined;
  softTimeoutMs: number | undefined;
  fallback: ((error: unknown) => unknown) | undefined;
  isFailure: ((error: unknown) => boolean) | undefined;
  loadTimeoutMs: number;
  name: string;
  scope: Scope;
  bypass: (() => boolean) | undefined;
  signal: AbortSignal | undefined;
  tags: readonly string[] | ((...args: unknown[]) => unknown);
  onResult: ((result: ResultInfo) => void) | undefined;
  resultTags: ((value: unknown) => unknown) | undefined;
  storeIf: ((value: unknown) => boolean) | undefined;
  version: string | undefined;
  track: boolean;
}

type StaleTimes = Pick<CallValues, 'staleMs' | 'staleIfErrorMs'>;

export interface Settings extends CallValues {
  /** Gives one value stale times of its own, in place of the two options. */
  staleTimes: ((value: unknown) => StaleTimes) | undefined;
  shareValues: boolean;
  /** The loader can only run while its caller waits, as an HTTP handler does. There is then no background rebuild. */
  foreground: boolean;
}

interface CacheValues {
  redis: RedisSource | undefined;
  namespace: string | undefined;
  memory: Required<MemoryOptions> | undefined;
  types: Map<object, Kind>;
  shareValues: boolean;
  leaseMs: number;
  storeTimeoutMs: number;
  outageTtlMs: number;
  breaker: Required<BreakerOptions> | undefined;
  maxConcurrentLoads: 'adaptive' | number;
  maxFleetLoads: number | undefined;
  waitUntil: ((work: Promise<unknown>) => void) | undefined;
  logger: Logger | false | undefined;
}

export interface CacheSettings extends Omit<CacheValues, 'shareValues'> {
  namespace: string;
  defaults: Settings;
}

export interface InvalidateSettings {
  keepStale: boolean;
  holdMs: number;
  scope: Scope;
}

/** Ten years. Every Redis key expires. */
export const lifetime: Check<number> = milliseconds(0, 315_360_000_000);

function scope(value: unknown, name: string): Scope {
  if (value === 'shared' || typeof value === 'function') return value as Scope;
  throw invalidOption(name, "a function, as in `() => tenantId`, or 'shared'", value);
}

function loadLimit(value: unknown, name: string): 'adaptive' | number {
  if (value === 'adaptive') return value;
  if (value === Number.POSITIVE_INFINITY || value === 'Infinity') return Number.POSITIVE_INFINITY;
  if (Number.isNaN(Number(value))) throw invalidOption(name, "'adaptive', a whole number or Infinity", value);
  return wholeNumber(1)(value, name);
}

/** A platform's `waitUntil` throws outside a request, as at start-up. The work goes on all the same. */
function shielded(value: unknown, name: string): (work: Promise<unknown>) => void {
  const waitUntil = callback<(work: Promise<unknown>) => void>(value, name);
  return (work) => {
    try {
      waitUntil(work);
    } catch {}
  };
}

function version(value: unknown, name: string): string {
  return label(Number.isFinite(value) ? String(value) : value, name);
}

export const getChecks = { scope, bypass: predicate, version, track: flag } satisfies Partial<Checks<Settings>>;

export const setChecks = {
  ...getChecks,
  ttlMs: (value, name) => (typeof value === 'function' ? (value as () => number) : lifetime(value, name)),
  jitter: numberIn(0, 1, 'a share of the TTL'),
  staleMs: lifetime,
  staleIfErrorMs: lifetime,
  tags: checkTags,
  resultTags: callback,
  storeIf: predicate,
} satisfies Partial<Checks<Settings>>;

export const callChecks: Checks<CallValues> = {
  ...setChecks,
  earlyRefresh: flag,
  waitMs: milliseconds(),
  softTimeoutMs: milliseconds(),
  fallback: callback,
  isFailure: predicate,
  loadTimeoutMs: milliseconds(1),
  name: label,
  signal: abortSignal,
  onResult: callback,
};

export const manyChecks: Checks<CallValues> = {
  ...callChecks,
  tags: (value) => (typeof value === 'function' ? (value as () => unknown) : checkTags(value)),
};

export const clearChecks: Checks<Omit<InvalidateSettings, 'scope'>> = { keepStale: flag, holdMs: milliseconds() };
export const invalidateChecks: Checks<InvalidateSettings> = { ...clearChecks, scope };

const MEMORY = { maxEntries: 100_000, maxBytes: 64 * 1024 * 1024 };
const BREAKER = { errorThresholdPercentage: 50, volumeThreshold: 10, windowMs: 10_000, resetTimeoutMs: 5000 };

/** A part that has options of its own, and that `false` turns off. */
function part<T extends object>(defaults: T, checks: Checks<T>): Check<T | undefined> {
  return (value, name) => {
    if (typeof value === 'object' && value !== null) return applyOptions({ ...defaults }, value, checks);
    if (typeof value === 'boolean') return value ? defaults : undefined;
    throw invalidOption(name, `false or { ${Object.keys(checks).join(', ')} }`, value);
  };
}

const cacheChecks: Checks<CacheValues & CallValues> = {
  redis: checkRedis,
  namespace: label,
  memory: part(MEMORY, { maxEntries: wholeNumber(1, 10_000_000), maxBytes: wholeNumber(1024) }),
  types: checkTypes,
  shareValues: flag,
  leaseMs: milliseconds(50),
  storeTimeoutMs: milliseconds(10),
  outageTtlMs: lifetime,
  breaker: part(BREAKER, {
    errorThresholdPercentage: numberIn(0, 99),
    volumeThreshold: wholeNumber(1),
    windowMs: milliseconds(100),
    resetTimeoutMs: milliseconds(1),
  }),
  maxConcurrentLoads: loadLimit,
  maxFleetLoads: wholeNumber(1),
  waitUntil: shielded,
  logger: checkLogger,
  ...callChecks,
};

const DEFAULTS: Settings = {
  ttlMs: 60_000,
  jitter: 0.1,
  earlyRefresh: true,
  staleMs: 0,
  staleIfErrorMs: 0,
  waitMs: undefined,
  softTimeoutMs: undefined,
  fallback: undefined,
  isFailure: undefined,
  loadTimeoutMs: 30_000,
  name: 'default',
  scope: 'shared',
  bypass: undefined,
  signal: undefined,
  tags: [],
  onResult: undefined,
  resultTags: undefined,
  storeIf: undefined,
  version: undefined,
  track: true,
  staleTimes: undefined,
  shareValues: false,
  foreground: false,
};

export function resolveCache(options: unknown): CacheSettings {
  if (isRedisClient(options)) {
    throw new UsageError('INVALID_OPTION', 'Pass the client as an option: createCache({ redis, namespace })');
  }
  const given = applyOptions<Partial<CacheValues & CallValues>>({}, options, cacheChecks);
  const {
    redis,
    namespace,
    memory = 'memory' in given ? undefined : MEMORY,
    breaker = 'breaker' in given ? undefined : BREAKER,
    types = new Map(),
    leaseMs = 3000,
    storeTimeoutMs = 250,
    outageTtlMs = 5000,
    maxConcurrentLoads = 'adaptive',
    maxFleetLoads,
    waitUntil,
    logger,
    ...callDefaults
  } = given;
  if (redis && !namespace) {
    throw new UsageError('INVALID_OPTION', 'Option namespace is required with redis, so that apps do not share keys');
  }
  refuseUnset(options, 'redis');
  if (!redis && !memory) {
    const message = 'With memory: false and no redis there is nowhere to store. To only share loads, use ttlMs: 0';
    throw new UsageError('INVALID_OPTION', message);
  }
  const defaults = { ...DEFAULTS, ...callDefaults };
  const timing = { leaseMs, storeTimeoutMs, outageTtlMs };
  return {
    redis,
    namespace: namespace ?? 'default',
    memory,
    breaker,
    types,
    maxConcurrentLoads,
    maxFleetLoads,
    waitUntil,
    logger,
    ...timing,
    defaults,
  };
}

/** A call's settings: its options over the cache's defaults. */
export function resolveCall(defaults: Settings, options: unknown, checks: Partial<Checks<Settings>>): Settings {
  return options === undefined ? defaults : applyOptions({ ...defaults }, options, checks);
}

/** A caller's whole wait for others' loads and for a slot. */
export function waitMsOf({ waitMs, loadTimeoutMs }: Settings, leaseMs: number): number {
  return waitMs ?? loadTimeoutMs + leaseMs;
}

/** How stale an entry may be for a caller with these settings. */
export function staleTimesOf(settings: Settings, entry: { take(share: boolean): unknown }): StaleTimes {
  return settings.staleTimes?.(entry.take(settings.shareValues)) ?? settings;
}
