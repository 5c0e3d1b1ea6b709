export type { FallbackResponse, HttpOptions, ResponseSummary } from '../http/api.js';
export { purge } from '../http/purge.js';
export type { FrontCacheOptions, Middleware, SingleFlightOptions } from './api.js';
export { frontCache } from './front-cache.js';
export { singleFlight } from './single-flight.js';
