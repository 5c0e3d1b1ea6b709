export type { FallbackResponse, ResponseSummary } from '../http/api.js';
export { purge } from '../http/purge.js';
export { type FetchHandler, type SingleFlightOptions, singleFlight } from './single-flight.js';
