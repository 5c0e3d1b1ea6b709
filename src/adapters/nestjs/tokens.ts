import { Inject } from '@nestjs/common';

/** The injection token of the app's `Cache`. */
export const SINGLE_FLIGHT_CACHE: symbol = Symbol.for('herdgate.nestjs.cache');
/** The injection token of the app's `Locks`. */
export const SINGLE_FLIGHT_LOCKS: symbol = Symbol.for('herdgate.nestjs.locks');

/** Injects the app's `Cache`. */
export function InjectCache(): PropertyDecorator & ParameterDecorator {
  return Inject(SINGLE_FLIGHT_CACHE);
}

/** Injects the app's `Locks`. */
export function InjectLocks(): PropertyDecorator & ParameterDecorator {
  return Inject(SINGLE_FLIGHT_LOCKS);
}
