import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Reads } from '../http/reads.js';
import { intercept, observedLocals, onAssign, watchFields, watchMissingFields } from '../http/watch.js';

/** Watches where Express middleware says who the user is: on the request, and in `res.locals`. */
export function watchIdentity(reads: Reads, req: IncomingMessage, res: ServerResponse): void {
  reads.enterHandler();
  watchFields(reads, req);
  let current: { of: object; view: object } | undefined;
  intercept(reads, res, 'locals', (locals: object | undefined) => {
    if (locals && current?.of !== locals && current?.view !== locals) {
      current = { of: locals, view: observedLocals(reads, locals) };
    }
    return locals && current?.view;
  });
  // A mounted app gives the request a new prototype, and reads of missing fields then go unseen. The router sets
  // `params` before it runs any handler of that app.
  let watched = Object.getPrototypeOf(req);
  onAssign(reads, req, 'params', () => {
    if (Object.getPrototypeOf(req) === watched) return;
    watchMissingFields(reads, req);
    watched = Object.getPrototypeOf(req);
  });
}
