import { StoreUnavailableError } from '../base/errors.js';

/**
 * Quotes a client's error, with a copy of it as the cause. The original must not get out: ioredis hangs the failed
 * command on it, with the password if that was AUTH, and Redis quotes keys and arguments in some of its messages.
 */
export function unavailable(what: string, original: Error, advice?: string): StoreUnavailableError {
  // A host name with several addresses fails with an AggregateError, which has no message of its own.
  const {
    name = 'Error',
    message,
    code,
  } = ((original as AggregateError).errors?.[0] ?? original) as NodeJS.ErrnoException;
  // node-redis's Sentinel client emits some errors as plain text.
  const text = String(message ?? original)
    .replace(/,? with args beginning with.*/s, '')
    .replace(/the '.*' (key|channel)/s, 'a $1');
  const cause = Object.assign(new Error(text), { name }, code === undefined ? {} : { code });
  return new StoreUnavailableError(`${what}: ${text}${advice ? ` (${advice})` : ''}`, { cause });
}

/** Whether Redis failed a command with one of these error codes. */
export function hasCode(error: unknown, codes: RegExp): boolean {
  const { cause } = error as Error;
  return cause instanceof Error && codes.test(cause.message);
}
