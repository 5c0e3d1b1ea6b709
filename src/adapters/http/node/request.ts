// What every adapter on Node's own server does with a request.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Http2ServerResponse } from 'node:http2';
import type { Reads } from '../reads.js';
import { CONDITIONS } from '../reply.js';
import { intercept, watchHeaders } from '../watch.js';

/** Whether the response can no longer reach its client. */
export function isGone(res: ServerResponse): boolean {
  return res.destroyed ?? (res as unknown as Http2ServerResponse).stream.destroyed;
}

/** Watches the headers in each of their forms. */
export function watchMessage(reads: Reads, req: IncomingMessage, res: ServerResponse): void {
  const { headers } = req;
  // A 304 would be of no use to the others. The conditions are applied to the full response, and loggers see them.
  for (const name of CONDITIONS) delete headers[name];
  res.prependOnceListener('finish', () => {
    for (const name of CONDITIONS) if (name in reads.headers) headers[name] = reads.headers[name] as string;
  });
  if (req.headersDistinct) watchHeaders(reads, req, 'headersDistinct');
  watchHeaders(reads, req);
  intercept(reads, req, 'rawHeaders', (list) => {
    reads.noteListing();
    return list;
  });
}
