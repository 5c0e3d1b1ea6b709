import { StoreUnavailableError } from '../../base/errors.js';

/** Rejects if `work` takes longer than `ms`, saying what did not happen. Its timer does not keep the process alive. */
export function within<T>(ms: number, failure: string, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => reject(new StoreUnavailableError(`${failure} within ${Math.ceil(ms)} ms`));
    // After a blocked event loop the answer can be waiting in the socket, which is read before immediates run.
    const timer = setTimeout(() => setImmediate(giveUp), ms).unref();
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
