// What is kept of a response, and which requests it fits. A change to these forms needs a new id form in ids.ts.
import type { IncomingHttpHeaders, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { names, text } from './headers.js';
import { digest } from './ids.js';
import { ageOf } from './policy.js';
import type { Sending } from './wrappers.js';

/** A response, less the headers that earlier middleware gave it. */
export interface Stored {
  kind: 'response';
  status: number;
  message: string | undefined;
  headers: [name: string, value: string | string[]][];
  /** The earlier headers that the handler took away. */
  removed: string[];
  /** Headers that the handler replaced or quoted, with their earlier values: `''` for none. */
  assumed: [name: string, value: string][];
  /** The request headers that it depends on, and a digest of their values. */
  vary: string[];
  variant: string;
  /** The Cache-Status of the caches behind this one. */
  trail: string;
  /** Set if the body has to go through the wrappers of `res.json` or `res.send`. */
  sending: Sending | undefined;
  ageSeconds: number;
  lifeMs: number;
  body: Buffer;
}

/** Stands in for a response that cannot be shared, so that requests do not queue for it. */
export interface Pass {
  kind: 'pass';
  reason: string;
  lifeMs: number;
}

export type Outcome = Stored | Pass;

/** A response's head as the handler left it. */
export interface Head {
  status: number;
  message: string | undefined;
  headers: OutgoingHttpHeaders;
  /** The headers that the handler set, as it spelled them. */
  written: string[];
}

/** They are about one connection, or are worked out for each reply. */
const NOT_STORED = /^(connection|keep-alive|te|transfer-encoding|upgrade|proxy-.*|content-length|age|cache-status)$/;
/** A shorter header value could be in the body by chance. */
const MIN_QUOTE_LENGTH = 8;

export function variantOf(vary: readonly string[], headers: IncomingHttpHeaders): string {
  return vary.length === 0 ? '' : digest(JSON.stringify(vary.map((name) => [name, headers[name]])));
}

/** Whether earlier middleware has left this response as it left the one that the handler saw. */
export function suits({ assumed }: Stored, res: ServerResponse): boolean {
  for (const pair of assumed) if (text(res.getHeader(pair[0])) !== pair[1]) return false;
  return true;
}

export function nonces(name: string, value: OutgoingHttpHeaders[string]): string[] {
  return /^content-security-policy/i.test(name) ? (text(value).match(/(?<='nonce-)[^']+/gi) ?? []) : [];
}

/** What a handler's run leaves to build a `Stored` from. */
export interface Recording {
  request: IncomingHttpHeaders;
  earlier: OutgoingHttpHeaders;
  head: Head;
  /** The headers that went out, once earlier middleware had had its last word. */
  sent: OutgoingHttpHeaders;
  /** `undefined` for HEAD. */
  body: Buffer | undefined;
  sending: Sending | undefined;
  lifeMs: number;
}

export function store({ request, earlier, head, sent, body, sending, lifeMs }: Recording): Stored {
  const { status, message, headers: all } = head;
  const perConnection = names(all.connection);
  const written = head.written.filter((raw) => {
    const name = raw.toLowerCase();
    return !NOT_STORED.test(name) && !perConnection.includes(name);
  });
  const headers = written.map((name): Stored['headers'][number] => {
    const value = all[name.toLowerCase()];
    return [name, Array.isArray(value) ? value.map(String) : text(value)];
  });
  const length = body?.length ?? all['content-length'];
  if (length !== undefined && status !== 204) headers.push(['Content-Length', text(length)]);

  const isEncoded = all['content-encoding'] !== undefined;
  const isQuoted = (name: string): boolean => {
    const secrets = nonces(name, earlier[name]);
    if (isEncoded) return secrets.length > 0;
    const value = text(earlier[name]);
    const quotes = value.length < MIN_QUOTE_LENGTH ? secrets : [value, ...secrets];
    return quotes.some((quote) => body?.includes(quote) || headers.some((pair) => pair[1].includes(quote)));
  };
  const before = Object.keys(earlier).filter((name) => !NOT_STORED.test(name));
  const assumed = new Set([...written.map((name) => name.toLowerCase()), ...before.filter(isQuoted)]);

  // An earlier middleware that compresses does so anew for each request.
  const late = names(sent.vary).filter((name) => name !== 'accept-encoding');
  const vary = [...new Set([...names(all.vary), ...late, ...(isEncoded ? ['accept-encoding'] : [])])].sort();
  return {
    kind: 'response',
    status,
    message,
    headers,
    removed: before.filter((name) => all[name] === undefined),
    assumed: [...assumed].map((name) => [name, text(earlier[name])]),
    vary,
    variant: variantOf(vary, request),
    trail: all['cache-status'] === undefined || earlier['cache-status'] !== undefined ? '' : `${all['cache-status']}, `,
    sending,
    ageSeconds: ageOf(all) || 0,
    lifeMs,
    body: body ?? Buffer.alloc(0),
  };
}
