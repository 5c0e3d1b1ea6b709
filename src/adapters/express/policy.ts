// Which responses may be given to another request.
import type { OutgoingHttpHeaders } from 'node:http';
import { directives, names, text } from './headers.js';

/** How long a response may be reused by its own account. */
export interface Permit {
  lifeMs: number;
  mayGoStale: boolean;
}

/** Judges a response by its head. A string is a refusal: the reason, as a token for `Cache-Status`. */
export type Rule = (status: number, headers: OutgoingHttpHeaders) => Permit | string;

/** Ten years, the longest that the cache keeps anything. */
export const LONGEST_MS = 315_360_000_000;

const REUSABLE = new Set([200, 203, 204, 300, 301, 308, 404, 410]);
/** Often a redirect to a login page, or to a signed URL. */
const REUSABLE_IF_MARKED = new Set([302, 303, 307]);
const STREAM_TYPES = /^\s*(text\/event-stream|multipart\/x-mixed-replace)/i;

/** For `singleFlight`, where the options say how long a response lives. */
export function routeRule(isShared: boolean): Rule {
  return (status, headers) => {
    const control = directives(headers['cache-control']);
    if (isShared && control.has('private')) return 'private';
    return refusal(status, headers, control) ?? { lifeMs: LONGEST_MS, mayGoStale: true };
  };
}

/** For `frontCache`, where the response has to say so itself (RFC 9111). */
export const frontRule: Rule = (status, headers) => {
  const control = directives(headers['cache-control']);
  const reason = refusal(status, headers, control) ?? ['private', 'no-cache'].find((name) => control.has(name));
  if (reason) return reason;
  if (!control.has('public')) return 'not-public';
  // What the app tells its CDN can shorten the lifetime here, but not lengthen it.
  const forCdn = Number.parseInt(directives(headers['surrogate-control']).get('max-age') ?? `${LONGEST_MS}`, 10);
  const lifeMs = 1000 * (Math.min(lifetime(headers, control), forCdn) - ageOf(headers));
  if (!(lifeMs > 0)) return 'no-lifetime';
  const mayGoStale = !['must-revalidate', 'proxy-revalidate', 's-maxage'].some((name) => control.has(name));
  return { lifeMs: Math.min(lifeMs, LONGEST_MS), mayGoStale };
};

/** The seconds that a response had lived when it got here. NaN if its Age cannot be read. */
export function ageOf(headers: OutgoingHttpHeaders): number {
  const sinceDate = Math.floor((Date.now() - Date.parse(text(headers.date))) / 1000);
  return Math.max(seconds(text(headers.age ?? 0)), sinceDate || 0);
}

function refusal(status: number, headers: OutgoingHttpHeaders, control: Map<string, string>): string | undefined {
  if (!REUSABLE.has(status) && !(REUSABLE_IF_MARKED.has(status) && lifetime(headers, control) > 0)) return 'status';
  if (headers['set-cookie'] !== undefined) return 'set-cookie';
  if (control.has('no-store') || directives(headers['surrogate-control']).has('no-store')) return 'no-store';
  if (names(headers.vary).includes('*')) return 'vary';
  if (headers.trailer !== undefined || STREAM_TYPES.test(text(headers['content-type']))) return 'stream';
  return undefined;
}

/** In seconds. NaN if none is stated, or it cannot be read. */
function lifetime(headers: OutgoingHttpHeaders, control: Map<string, string>): number {
  const stated = control.get('s-maxage') ?? control.get('max-age');
  if (stated !== undefined) return seconds(stated);
  // Date.parse makes a date of almost anything, "0" included.
  const expires = new Date(text(headers.expires));
  if (expires.toUTCString() !== headers.expires) return Number.NaN;
  return (expires.getTime() - (Date.parse(text(headers.date)) || Date.now())) / 1000;
}

function seconds(value: string): number {
  return /^\d+$/.test(value) ? Number(value) : Number.NaN;
}
