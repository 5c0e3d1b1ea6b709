// The ids that responses are stored under, and the tags that they are purged by.
import { hash } from 'node:crypto';
import { unescape as decode } from 'node:querystring';
import { hasLostMeaning } from '../../base/options.js';
import { type RequestHeaders, text } from './headers.js';

const MAX_PLAIN_LENGTH = 512;

export function digest(text: string): string {
  return hash('sha256', text, 'base64url');
}

/**
 * `parts` are joined by line breaks, which no URL or header can hold. Long URLs give short ids.
 * Version 0.1 has a digit after `~http:`, and knew less of what a response depends on, so the two must not meet.
 */
export function entryId(mountId: string, parts: string): string {
  return parts.length > MAX_PLAIN_LENGTH ? `~http:b${mountId}#${digest(parts)}` : `~http:b${mountId}\n${parts}`;
}

/** What a proxy says about the address that the client used, which an app may build its links from. */
export function forwarding(headers: RequestHeaders): string {
  const proto = headers['x-forwarded-proto'];
  const host = headers['x-forwarded-host'];
  const port = headers['x-forwarded-port'];
  const prefix = headers['x-forwarded-prefix'];
  const { forwarded } = headers;
  if ((proto ?? host ?? port ?? prefix ?? forwarded) === undefined) return '';
  // Its `for` and `by` differ from client to client.
  return JSON.stringify([proto, host, port, prefix, text(forwarded).match(/\b(host|proto)=[^;,]*/gi)]);
}

/**
 * The tags of a URL's response. They leave out the host, and treat alike the spellings that Express routes alike, so a
 * purge removes too much before it removes too little. Every version has to spell them the same.
 */
export function urlTags(url: string, ignoresQuery: boolean): string[] {
  const { path, exact, loose } = tagsOf(url);
  return ignoresQuery ? [path, exact, loose] : [path, exact];
}

/** The tags that remove a URL: with its own query only, or with any. */
export function purgeTags(url: string, isExact: boolean): string[] {
  const { path, exact, loose } = tagsOf(url);
  return isExact ? [exact, loose] : [path];
}

/** Whoever purges does not know which parameters a route ignores, so `loose` reaches all queries of such a route. */
function tagsOf(url: string): Record<'path' | 'exact' | 'loose', string> {
  const [, rawPath = '', rawQuery] = /^(?:https?:\/\/[^/?#]*)?([^?#]*)(?:\?([^#]*))?/i.exec(url) ?? [];
  const path = decode(rawPath).toLowerCase().split('/').filter(Boolean).join('/');
  const query = new URLSearchParams(rawQuery);
  query.sort();
  const pathDigest = digest(path);
  return { path: `~path:${pathDigest}`, exact: `~url:${digest(`${path}?${query}`)}`, loose: `~query:${pathDigest}` };
}

/** Whether a scope or tag was built from something missing, or from an object, and so stands for many. */
export function hasLostText(text: string): boolean {
  return hasLostMeaning(text) || /(?<![a-z])(undefined|NaN)(?![a-z])/.test(text);
}
