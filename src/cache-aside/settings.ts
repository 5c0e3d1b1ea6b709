import { UsageError } from '../base/errors.js';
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
import { checkRedis, isRedisClient, type RedisSource } from '../rebuild-lock/redis-link/client.js';
import type { BreakerOptions, MemoryOptions, Scope } from './api.js';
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
}

export interface Settings extends CallValues {
  /** `wrap` only. */
  key: ((...args: unknown[]) => unknown) | undefined;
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
  maxConcurrentLoads: number | undefined;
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

export const getChecks = { scope, bypass: predicate } satisfies Partial<Checks<Settings>>;

export const setChecks = {
  ...getChecks,
  ttlMs: (value, name) => (typeof value === 'function' ? (value as () => number) : lifetime(value, name)),
  jitter: numberIn(0, 1, 'a share of the TTL'),
  staleMs: lifetime,
  staleIfErrorMs: lifetime,
  tags: checkTags,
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

export const wrapChecks: Partial<Checks<Settings>> = { ...manyChecks, key: callback };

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
  maxConcurrentLoads: wholeNumber(1),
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
  key: undefined,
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
    maxConcurrentLoads,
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
  return { redis, namespace: namespace ?? 'default', memory, breaker, types, maxConcurrentLoads, ...timing, defaults };
}

/** A call's settings: its options over the cache's defaults. */
export function resolveCall(defaults: Settings, options: unknown, checks: Partial<Checks<Settings>>): Settings {
  return options === undefined ? defaults : applyOptions({ ...defaults }, options, checks);
}
