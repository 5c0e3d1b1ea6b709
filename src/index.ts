export type { ContendedKey } from './base/contention.js';
export { ClosedError, HerdgateError, StoreUnavailableError, UsageError } from './base/errors.js';
export type { Logger } from './base/logger.js';
export { transactional } from './base/transaction.js';
export type { BreakerOptions, Cache, CacheOptions, MemoryOptions } from './cache-aside/api.js';
export { createCache } from './cache-aside/cache.js';
export type {
  BatchLoader,
  CallOptions,
  ClearOptions,
  GetOptions,
  Inspection,
  InvalidateOptions,
  Loader,
  LoaderContext,
  ManyOptions,
  Scope,
  SetOptions,
  Tags,
} from './cache-aside/call-api.js';
export { cachedMethod } from './cache-aside/calls/decorator/cached-method.js';
export { InTransaction } from './cache-aside/calls/decorator/in-transaction.js';
export { Invalidates, type InvalidatesOptions } from './cache-aside/calls/decorator/invalidates.js';
export { SingleFlight, type SingleFlightOptions } from './cache-aside/calls/decorator/single-flight.js';
export type { CachedCalls, ManyLoader, WrapManyOptions, WrapOptions, Wrapped } from './cache-aside/calls/wrap-api.js';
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
export type { RedisClient, RedisSource } from './redis/client.js';
