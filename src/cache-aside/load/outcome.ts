// What a loader's error says: about the key, about the source, or only about the caller whose loader it was.
import { isNotFound } from '../values/not-found.js';

/**
 * - `answer`: the source answered, as with "not found". Every caller gets it, and the old value is dropped.
 * - `failure`: the source is in trouble. Callers degrade, and the key backs off.
 * - `denied`: the winner's credentials were refused. Other callers have their own.
 * - `aborted`: the winner's request was given up.
 */
export type ErrorKind = 'answer' | 'failure' | 'denied' | 'aborted';

interface HttpError {
  name?: unknown;
  code?: unknown;
  status?: unknown;
  statusCode?: unknown;
  cause?: unknown;
  response?: HttpError;
  output?: HttpError;
  $metadata?: { httpStatusCode?: unknown };
}

const DENIED = [401, 403, 407];
/** These ask the client to come back later, and say nothing about the key. */
const TRY_LATER = [408, 425, 429];
const MAX_CAUSES = 4;

/** `isFailure` decides between an answer and a failure. It cannot make the winner's own error everyone's. */
export function kindOf(error: unknown, isFailure?: (error: unknown) => boolean): ErrorKind {
  try {
    const chain = chainOf(error);
    if (chain.some(isAbort)) return 'aborted';
    if (chain.flatMap(statusesOf).some((status) => DENIED.includes(status))) return 'denied';
    return (isFailure ? isFailure(error) : !isAnswer(error)) ? 'failure' : 'answer';
  } catch {
    // Callers need to see the loader's error, not one from `isFailure` or from a getter.
    return 'failure';
  }
}

/** Whether the source understood the request and turned it down, as with a 404, so that nothing was changed. */
export function isAnswer(error: unknown): boolean {
  if (isNotFound(error)) return true;
  const statuses = statusesOf(error);
  const isBusy = chainOf(error)
    .flatMap(statusesOf)
    .some((status) => TRY_LATER.includes(status));
  return statuses.length > 0 && !isBusy && statuses.every((status) => status < 500);
}

/** The HTTP error status that an error carries. */
export function statusOf(error: unknown): number | undefined {
  return statusesOf(error)[0];
}

/** Where http-errors, Nest, axios, got, Boom and the AWS SDK keep the status. */
function statusesOf(error: unknown): number[] {
  const { status, statusCode, response, output, $metadata } = (error ?? {}) as HttpError;
  return [status, statusCode, response?.status, response?.statusCode, output?.statusCode, $metadata?.httpStatusCode]
    .map((found) => (typeof found === 'string' ? Number(found) : found))
    .filter((found): found is number => typeof found === 'number' && found >= 400 && found < 600);
}

/** What fetch, Node's own modules and axios reject with. */
function isAbort({ name, code }: HttpError): boolean {
  return name === 'AbortError' || code === 'ABORT_ERR' || code === 'ERR_CANCELED';
}

/** The error and its causes. */
function chainOf(error: unknown): HttpError[] {
  const chain: HttpError[] = [];
  for (let link = error as HttpError | undefined; link && chain.length <= MAX_CAUSES; link = link.cause as HttpError) {
    chain.push(link);
  }
  return chain;
}
