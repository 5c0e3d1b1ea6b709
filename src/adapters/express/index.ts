export type { FallbackResponse, FrontCacheOptions, HttpOptions, Middleware, SingleFlightOptions } from './api.js';
export { frontCache } from './front-cache.js';
export { purge } from './purge.js';
export { singleFlight } from './single-flight.js';
