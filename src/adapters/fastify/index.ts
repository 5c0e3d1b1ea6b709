export type { FallbackResponse, ResponseSummary } from '../http/api.js';
export { purge } from '../http/purge.js';
export { type CachedRoute, type SingleFlightOptions, singleFlight } from './single-flight.js';
