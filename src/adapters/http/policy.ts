// Which responses may be given to another request.
import type { OutgoingHttpHeaders } from 'node:http';
import { directives, names, type RequestHeaders, text } from './headers.js';

/** How long a response may be reused by its own account. */
export interface Permit {
  lifeMs: number;
  /** Its own times past that. `undefined` leaves them to the options. */
  staleMs?: number;
  staleIfErrorMs?: number;
}

/** Judges a response by its head. A string is a refusal: the reason, as a token for `Cache-Status`. */
export type Rule = (status: number, headers: OutgoingHttpHeaders) => Permit | string;

/** Ten years, the longest that the cache keeps anything. */
export const LONGEST_MS = 315_360_000_000;

const REUSABLE = new Set([200, 203, 204, 300, 301, 308, 404, 410]);
/** Often a redirect to a login page, or to a signed URL. */
const REUSABLE_IF_MARKED = new Set([302, 303, 307]);
const STREAM_TYPES = /^\s*(text\/event-stream|multipart\/x-mixed-replace)/i;
const NEVER_STALE = { staleMs: 0, staleIfErrorMs: 0 };
const MEMBER = /[a-z*][a-z\d_.*-]*(=("([^"\\]|\\.)*"|[^\s,;"]+))?(;[^,]*)?/.source;
/** A structured dictionary (RFC 8941), as near as is needed to tell one from a mistake. */
const DICTIONARY = new RegExp(`^${MEMBER}(\\s*,\\s*${MEMBER})*$`);

/** For `singleFlight`, where the options say how long a response lives. */
export function routeRule(isShared: boolean): Rule {
  return (status, headers) => {
    const control = directives(headers['cache-control']);
    if (isShared && (control.has('private') || cdnControl(headers)?.has('private'))) return 'private';
    const lifeMs = remainingMs(lifetime(control, headers), headers);
    const reason = refusal(status, headers, control, lifeMs);
    return reason ?? (REUSABLE.has(status) ? { lifeMs: LONGEST_MS } : { lifeMs, ...NEVER_STALE });
  };
}

/** For `frontCache`, where the response has to say so itself (RFC 9111). */
export const frontRule: Rule = (status, headers) => {
  // What is addressed to CDNs takes the place of Cache-Control and Expires (RFC 9213).
  const forCdn = cdnControl(headers);
  const control = forCdn ?? directives(headers['cache-control']);
  // Surrogate-Control can shorten the lifetime, but not lengthen it.
  const longest = Number.parseInt(directives(headers['surrogate-control']).get('max-age') ?? `${LONGEST_MS}`, 10);
  const lifeMs = remainingMs(Math.min(lifetime(control, forCdn ? {} : headers), longest), headers);
  const reason = refusal(status, headers, control, lifeMs) ?? ['private', 'no-cache'].find((name) => control.has(name));
  if (reason) return reason;
  if (!forCdn && !control.has('public')) return 'not-public';
  if (!(lifeMs > 0)) return 'no-lifetime';
  if (['must-revalidate', 'proxy-revalidate', 's-maxage'].some((name) => control.has(name))) {
    return { lifeMs, ...NEVER_STALE };
  }
  // RFC 5861. A redirect that is only reusable by its lifetime does not get the options' stale times.
  const unstated = REUSABLE.has(status) ? undefined : 0;
  const stated = (name: string): number | undefined =>
    control.has(name) ? Math.min(1000 * seconds(text(control.get(name))) || 0, LONGEST_MS) : unstated;
  return { lifeMs, staleMs: stated('stale-while-revalidate'), staleIfErrorMs: stated('stale-if-error') };
};

/** Whether the status says that the source is in trouble, and not what it has. */
export function isFailure(status: number): boolean {
  return status >= 500 || status === 408 || status === 429;
}

/** Why a GET or HEAD request is one that no stored response can answer. */
export function unfit(headers: RequestHeaders): string | undefined {
  if (headers['transfer-encoding'] !== undefined || (headers['content-length'] ?? '0') !== '0') return 'request-body';
  if (headers.upgrade !== undefined && headers.upgrade !== 'h2c') return 'upgrade';
  return (headers['if-match'] ?? headers['if-unmodified-since']) === undefined ? undefined : 'precondition';
}

/** The seconds that a response had lived when it got here. NaN if its Age cannot be read. */
export function ageOf(headers: OutgoingHttpHeaders): number {
  const sinceDate = Math.floor((Date.now() - Date.parse(text(headers.date))) / 1000);
  return Math.max(seconds(text(headers.age ?? 0)), sinceDate || 0);
}

function refusal(
  status: number,
  headers: OutgoingHttpHeaders,
  control: Map<string, string>,
  lifeMs: number,
): string | undefined {
  if (!REUSABLE.has(status) && !(REUSABLE_IF_MARKED.has(status) && lifeMs > 0)) return 'status';
  if (headers['set-cookie'] !== undefined) return 'set-cookie';
  if (control.has('no-store') || directives(headers['surrogate-control']).has('no-store')) return 'no-store';
  if (names(headers.vary).includes('*')) return 'vary';
  if (headers.trailer !== undefined || STREAM_TYPES.test(text(headers['content-type']))) return 'stream';
  return undefined;
}

/** `undefined` if the header is missing, empty or malformed. */
function cdnControl(headers: OutgoingHttpHeaders): Map<string, string> | undefined {
  const value = text(headers['cdn-cache-control']).trim().toLowerCase();
  return DICTIONARY.test(value) ? directives(value.replace(/;[^,]*/g, '')) : undefined;
}

function remainingMs(lifetimeSeconds: number, headers: OutgoingHttpHeaders): number {
  return Math.min(1000 * (lifetimeSeconds - ageOf(headers)), LONGEST_MS);
}

/** In seconds. NaN if none is stated, or it cannot be read. */
function lifetime(control: Map<string, string>, headers: OutgoingHttpHeaders): number {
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
