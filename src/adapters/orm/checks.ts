import { describe, UsageError } from '../../base/errors.js';
import { UnsupportedValueError } from '../../cache-aside/errors.js';

/** Refuses an argument that lacks a member of the ORM's object. */
export function assertHas(argument: unknown, member: string, helper: string, expected: string): void {
  if (member in Object(argument)) return;
  throw new UsageError('INVALID_ARGUMENT', `${helper} takes ${expected}, but was given ${describe(argument)}`);
}

/** While an entry is decoded, this makes it a miss. */
export function unknownModel(name: string): never {
  throw new UnsupportedValueError(`The entry holds the model ${describe(name)}, which this process has not defined`);
}
