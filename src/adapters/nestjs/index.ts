export type { InvalidatesOptions } from '../../cache-aside/calls/decorator/invalidates.js';
export {
  Invalidates,
  Locked,
  type NestLockedOptions as LockedOptions,
  type NestSingleFlightOptions as SingleFlightOptions,
  SingleFlight,
} from './decorators.js';
export { SingleFlightModule, type SingleFlightModuleOptions } from './module.js';
export { type NestRunOnceOptions as RunOnceOptions, RunOnce } from './run-once.js';
export { InjectCache, InjectLocks, SINGLE_FLIGHT_CACHE, SINGLE_FLIGHT_LOCKS } from './tokens.js';
export { InTransaction } from './transactions.js';
export { toHttpException } from './unavailable.js';
