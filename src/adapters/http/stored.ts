// What is kept of a response, and which requests it fits. A change to these forms needs a new id form in keys.ts.
import { isAscii } from 'node:buffer';
import type { OutgoingHttpHeaders } from 'node:http';
import { names, REQUEST_ID, text } from './headers.js';
import { digest, hasLostText } from './keys.js';
import { ageOf, type Permit } from './policy.js';
import type { Head, Header, Port, Sending } from './port.js';
import type { Reads } from './reads.js';

/** Which requests an entry is for. */
interface Variant {
  /** The request's headers and fields that it depends on, and a digest of their values. */
  vary: string[];
  variant: string;
}

/** A response, less the headers that earlier middleware gave it. */
export interface Stored extends Variant, Permit {
  kind: 'response';
  status: number;
  message: string | undefined;
  headers: Header[];
  /** The earlier headers that the handler took away. */
  removed: string[];
  /** Headers that the handler replaced or quoted, with their earlier values: `''` for none. */
  assumed: [name: string, value: string][];
  /** Set if it varies on more than its Vary says: a name for this run, under which its variants are counted. */
  undeclared: string | undefined;
  /** Those in its Cache-Tag header. */
  tags: string[];
  /** The Cache-Status of the caches behind this one. */
  trail: string;
  sending: Sending | undefined;
  ageSeconds: number;
  body: Buffer | string;
}

/** Stands in for a response that cannot be shared, so that requests do not queue for it. */
export interface Pass extends Variant {
  kind: 'pass';
  reason: string;
  lifeMs: number;
}

export type Outcome = Stored | Pass;

/** They are about one connection, or are worked out for each reply. */
const NOT_STORED = /^(connection|keep-alive|te|transfer-encoding|upgrade|proxy-.*|content-length|age|cache-status)$/;
/** One client's allowance, and one request's timing. */
const PER_REQUEST = /^((x-)?rate-?limit(-.*)?|retry-after|x-response-time|x-runtime|server-timing)$/;
/** A shorter header value could be in the body by chance. */
const MIN_QUOTE_LENGTH = 8;
const MAX_TEXT_BYTES = 16_000;

export function variantOf(vary: readonly string[], read: (name: string) => unknown): string {
  return vary.length === 0 ? '' : digest(JSON.stringify(vary.map((name) => [name, read(name)])));
}

/** Whether earlier middleware has left this response as it left the one that the handler saw. */
export function suits({ assumed }: Stored, port: Port): boolean {
  for (const pair of assumed) if (text(port.earlierHeader(pair[0])) !== pair[1]) return false;
  return true;
}

export function nonces(name: string, value: OutgoingHttpHeaders[string]): string[] {
  return /^content-security-policy/i.test(name) ? (text(value).match(/(?<='nonce-)[^']+/gi) ?? []) : [];
}

/** What a handler's run leaves to build a `Stored` from. */
export interface Recording {
  reads: Reads;
  head: Head;
  /** The headers that went out, once earlier middleware had had its last word. */
  sent: OutgoingHttpHeaders;
  /** `undefined` for HEAD. */
  body: Buffer | undefined;
  sending: Sending | undefined;
  permit: Permit;
}

/** The response as it is kept, or the reason why it cannot be. */
export function store({ reads, head, sent, body, sending, permit }: Recording): Stored | string {
  const { status, message, headers: all, earlier } = head;
  if (body && Number(all['content-length'] ?? body.length) !== body.length) return 'wrong-length';
  const perConnection = names(all.connection);
  const written = head.written.map((raw) => raw.toLowerCase());
  const kept = written.filter((name) => !NOT_STORED.test(name) && !perConnection.includes(name));
  const headers = headersOf(head, kept, body);
  const quotes = (quote: string): boolean =>
    body?.includes(quote) || headers.some((pair) => text(pair[1]).includes(quote));

  const findings = reads.findings();
  const ids = [
    ...findings.requestIds,
    ...written.filter((name) => REQUEST_ID.test(name)).map((name) => text(all[name])),
  ];
  if (ids.some((id) => id.length >= MIN_QUOTE_LENGTH && quotes(id))) return 'request-id';

  const tags = text(all['cache-tag'])
    .split(',')
    .map((tag) => tag.trim())
    .filter(Boolean);
  if (tags.some(hasLostText)) return 'lost-tag';

  const isEncoded = all['content-encoding'] !== undefined;
  const isQuoted = (name: string): boolean => {
    const secrets = nonces(name, earlier[name]);
    if (isEncoded) return secrets.length > 0;
    const value = text(earlier[name]);
    return (value.length < MIN_QUOTE_LENGTH ? secrets : [value, ...secrets]).some(quotes);
  };
  const before = Object.keys(earlier).filter((name) => !NOT_STORED.test(name));
  const assumed = new Set([...kept, ...before.filter(isQuoted)]);

  // An earlier middleware that compresses does so anew for each request.
  const late = names(sent.vary).filter((name) => name !== 'accept-encoding');
  const declared = new Set([...names(all.vary), ...late, ...(isEncoded ? ['accept-encoding'] : [])]);
  const vary = [...new Set([...declared, ...findings.vary])].sort();
  return {
    kind: 'response',
    status,
    message,
    headers,
    removed: before.filter((name) => all[name] === undefined),
    assumed: [...assumed].map((name) => [name, text(earlier[name])]),
    vary,
    variant: variantOf(vary, (name) => reads.valueOf(name)),
    undeclared: vary.length > declared.size ? crypto.randomUUID() : undefined,
    tags,
    trail: all['cache-status'] === undefined || earlier['cache-status'] !== undefined ? '' : `${all['cache-status']}, `,
    sending,
    ageSeconds: ageOf(all) || 0,
    ...permit,
    body: body && isBestAsText(body, all, sending) ? body.toString() : (body ?? Buffer.alloc(0)),
  };
}

/** Node writes a short string in one piece with the head. A `Response` would give a string a type of its own. */
function isBestAsText(body: Buffer, headers: OutgoingHttpHeaders, sending: Sending | undefined): boolean {
  if (sending) return sending.form !== 'bytes';
  return body.length <= MAX_TEXT_BYTES && headers['content-type'] !== undefined && isAscii(body);
}

function headersOf({ status, headers: all, written }: Head, kept: string[], body: Buffer | undefined): Header[] {
  const headers: Header[] = [];
  for (const raw of written) {
    const name = raw.toLowerCase();
    const value = all[name];
    if (!kept.includes(name) || PER_REQUEST.test(name) || REQUEST_ID.test(name)) continue;
    headers.push([raw, Array.isArray(value) ? value.map(String) : text(value)]);
  }
  const length = body?.length ?? all['content-length'];
  if (length !== undefined && status !== 204) headers.push(['Content-Length', text(length)]);
  // Date says when the response was made, and Age how long ago that was (RFC 9111, section 4.2.3).
  if (all.date === undefined) headers.push(['Date', new Date().toUTCString()]);
  return headers;
}
