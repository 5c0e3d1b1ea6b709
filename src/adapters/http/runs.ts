// How a cache finds the run of one further out: on the response, or where there is none yet, on the request.
import type { OuterRun } from './port.js';

// Registered, so that the CommonJS and ESM builds see each other's runs.
const RUN = Symbol.for('herdgate.run');

/** The innermost recording that is being made, if any. */
export function runOf(carrier: object | undefined): OuterRun | undefined {
  return (carrier as { [RUN]?: OuterRun } | undefined)?.[RUN];
}

export function setRun(carrier: object, run: OuterRun): void {
  Object.assign(carrier, { [RUN]: run });
}

/** For a new port, before it looks at the request: the outer run would take the cache's own reads for its handler's. */
export function takeOver(carrier: object | undefined): OuterRun | undefined {
  const outer = runOf(carrier);
  outer?.reads.stop();
  return outer;
}
