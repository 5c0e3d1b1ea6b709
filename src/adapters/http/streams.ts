import { ignore } from '../../base/errors.js';
import type { Run } from './port.js';

/** A body that comes in pieces. */
export interface Source {
  read(): Promise<{ done?: boolean; value?: Uint8Array | string }>;
  cancel(reason?: unknown): Promise<void>;
}

/**
 * A stream of what `source` gives, which `run` hears too. While others wait for the body it is read as fast as it comes,
 * whether this request's client takes it slowly or not at all.
 */
export function recorded(source: Source, run: Run): ReadableStream<Uint8Array> {
  let isCancelled = false;
  const pump = async (controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
    for (let isWanted = true; isWanted; ) {
      const { done, value = '' } = await source.read();
      if (done) {
        run.onEnd();
        if (!isCancelled) controller.close();
        return;
      }
      const chunk = typeof value === 'string' ? Buffer.from(value) : value;
      isWanted = run.onData(chunk);
      if (!isCancelled) controller.enqueue(chunk);
    }
  };
  return new ReadableStream({
    pull: (controller) =>
      pump(controller).catch((error) => {
        run.onError(error);
        throw error;
      }),
    cancel(reason) {
      isCancelled = true;
      // A cancelled source reports its end, which must not be taken for the end of the body while that is recorded.
      run.settled.then(() => source.cancel(reason)).catch(ignore);
    },
  });
}
