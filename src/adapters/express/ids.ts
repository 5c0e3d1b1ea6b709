import { hash } from 'node:crypto';
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { unescape as decode } from 'node:querystring';
import type { TLSSocket } from 'node:tls';

const MAX_PLAIN_LENGTH = 512;

export function digest(text: string): string {
  return hash('sha256', text, 'base64url');
}

/** `parts` are joined by line breaks, which no URL or header can hold. Long URLs give short ids. */
export function entryId(site: string, parts: string): string {
  return parts.length > MAX_PLAIN_LENGTH ? `~http:${site}#${digest(parts)}` : `~http:${site}\n${parts}`;
}

/** What a proxy says about the address that the client used, which an app may build its links from. */
export function forwarding(headers: IncomingHttpHeaders): string {
  const proto = headers['x-forwarded-proto'];
  const host = headers['x-forwarded-host'];
  const port = headers['x-forwarded-port'];
  const prefix = headers['x-forwarded-prefix'];
  const { forwarded } = headers;
  if ((proto ?? host ?? port ?? prefix ?? forwarded) === undefined) return '';
  // Its `for` and `by` differ from client to client.
  return JSON.stringify([proto, host, port, prefix, forwarded?.match(/\b(host|proto)=[^;,]*/gi)]);
}

export function origin(req: IncomingMessage, host: string | undefined): string {
  return `${(req.socket as TLSSocket).encrypted ? 'https' : 'http'}://${host}`;
}

/**
 * The tags by which a URL is purged: that of its path, and that of its path with its query. They leave out the host,
 * and treat alike the spellings that Express routes alike, so a purge removes too much before it removes too little.
 */
export function urlTags(url: string): [path: string, exact: string] {
  const [, rawPath = '', rawQuery] = /^(?:https?:\/\/[^/?#]*)?([^?#]*)(?:\?([^#]*))?/i.exec(url) ?? [];
  const path = decode(rawPath).toLowerCase().split('/').filter(Boolean).join('/');
  const query = new URLSearchParams(rawQuery);
  query.sort();
  return [`~path:${digest(path)}`, `~url:${digest(`${path}?${query}`)}`];
}
