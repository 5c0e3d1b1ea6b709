// From a `Response` to plain data, and back.
import type { OutgoingHttpHeaders } from 'node:http';
import { ignore } from '../../base/errors.js';
import type { Header, Reply } from '../http/port.js';
import type { Source } from '../http/streams.js';

export function plainHeaders(headers: Headers): OutgoingHttpHeaders {
  const plain: OutgoingHttpHeaders = Object.fromEntries(headers);
  if ('set-cookie' in plain) plain['set-cookie'] = headers.getSetCookie();
  return plain;
}

/** A body that was given at once, such as a string, is read as one piece and its end. Any other stays a stream. */
export async function peek({ body }: Response): Promise<{ whole?: Uint8Array; source?: Source }> {
  if (!body) return { whole: new Uint8Array() };
  const reader = body.getReader();
  const ahead = [reader.read(), reader.read()];
  const both = Promise.all(ahead).catch(ignore);
  const [first, second] = (await Promise.race([both, new Promise<void>((resolve) => setTimeout(resolve))])) ?? [];
  if (second?.done) return { whole: Buffer.from(first?.value ?? '') };
  return { source: { read: () => ahead.shift() ?? reader.read(), cancel: (reason) => reader.cancel(reason) } };
}

export function responseOf(reply: Reply, earlier: OutgoingHttpHeaders, method: string): Response {
  const { status, message: statusText, body } = reply;
  // A plain object is the quickest form for a server, but cannot repeat a header.
  const plain: Record<string, string> = {};
  const repeated: [string, string][] = [];
  const add = (name: string, value: Header[1]): void => {
    if (typeof value === 'string') plain[name] = value;
    else for (const each of value) repeated.push([name, each]);
  };
  for (const name in earlier) {
    const isReplaced = reply.removed.includes(name) || reply.headers.some((own) => own[0].toLowerCase() === name);
    if (!isReplaced) add(name, earlier[name] as Header[1]);
  }
  for (const pair of reply.headers) add(pair[0], pair[1]);
  const headers = repeated.length === 0 ? plain : [...Object.entries(plain), ...repeated];
  return new Response(body.length === 0 || method === 'HEAD' ? null : body, { status, statusText, headers });
}
