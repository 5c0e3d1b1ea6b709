export type { ContendedKey } from './base/contention.js';
export { ClosedError, HerdgateError, StoreUnavailableError, UsageError } from './base/errors.js';
export type {
  BatchLoader,
  BreakerOptions,
  Cache,
  CacheOptions,
  CallOptions,
  ClearOptions,
  GetOptions,
  InvalidateOptions,
  Loader,
  LoaderContext,
  ManyOptions,
  MemoryOptions,
  Scope,
  SetOptions,
  Tags,
  WrapOptions,
  Wrapped,
} from './cache-aside/api.js';
export { createCache } from './cache-aside/cache.js';
export { Invalidates, type InvalidatesOptions } from './cache-aside/decorator/invalidates.js';
export { SingleFlight, type SingleFlightOptions } from './cache-aside/decorator/single-flight.js';
export {
  CircuitOpenError,
  LoadTimeoutError,
  OverloadedError,
  RebuildFailedError,
  UnsupportedValueError,
  WaitTimeoutError,
} from './cache-aside/errors.js';
export type {
  BreakerState,
  CacheEvents,
  CacheStats,
  LoadOutcome,
  ResultInfo,
  Source,
  WaitOutcome,
} from './cache-aside/events.js';
export type { TypeCodec, ValueType } from './cache-aside/values/kinds.js';
export type { RedisClient, RedisSource } from './rebuild-lock/redis-link/client.js';
