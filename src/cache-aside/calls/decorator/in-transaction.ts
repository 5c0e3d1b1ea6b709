import { type Decorator, type Method, methodDecorator } from '../../../base/decorator.js';
import { UsageError } from '../../../base/errors.js';
import { transactional } from '../../../base/transaction.js';

type Run = (self: unknown, args: unknown[]) => Promise<unknown>;

/** Runs a method inside `transactional`. */
export function inTransaction({ original }: Method): Run {
  return (self, args) => transactional(() => original.apply(self, args));
}

/** Without its parentheses the decorator is given the method, and would leave it undecorated. */
export function refuseArguments(given: unknown[]): void {
  if (given.length > 0) throw new UsageError('INVALID_OPTION', 'Write @InTransaction(), with empty parentheses');
}

/**
 * Runs a method that opens and commits a database transaction inside `transactional`. If another decorator opens the
 * transaction, this one goes above it.
 */
export function InTransaction(...none: []): Decorator {
  refuseArguments(none);
  return methodDecorator('@InTransaction', undefined, (method) => ({ call: inTransaction(method) }));
}
