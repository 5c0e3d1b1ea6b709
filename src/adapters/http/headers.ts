import type { OutgoingHttpHeaders } from 'node:http';

/** By name, in lower case. */
export type RequestHeaders = Record<string, string | string[] | undefined>;

type Value = OutgoingHttpHeaders[string] | readonly string[];

/** A header's lines as one, or `''`. */
export function text(value: Value): string {
  return value === undefined ? '' : String(value);
}

/** The members of a list such as Vary or Connection, in lower case. */
export function names(value: Value): string[] {
  return (
    text(value)
      .toLowerCase()
      .match(/[^\s,]+/g) ?? []
  );
}

/** The directives of a Cache-Control header. One that is repeated with another value has the value `'conflict'`. */
export function directives(value: Value): Map<string, string> {
  const found = new Map<string, string>();
  for (const [, name = '', given = ''] of text(value)
    .toLowerCase()
    .matchAll(/([^\s,=;"]+)(?:=("(?:[^"\\]|\\.)*"|[^\s,]*))?/g)) {
    found.set(name, (found.get(name) ?? given) === given ? given : 'conflict');
  }
  return found;
}

/** A copy that later changes do not reach. Node changes a header's array in place. */
export function snapshot(headers: OutgoingHttpHeaders): OutgoingHttpHeaders {
  const copy = { ...headers };
  for (const [name, value] of Object.entries(copy)) if (Array.isArray(value)) copy[name] = [...value];
  return copy;
}

/** The names of the headers that are new, or have another value than they had. */
export function changed(headers: OutgoingHttpHeaders, earlier: OutgoingHttpHeaders): string[] {
  return Object.keys(headers).filter((name) => !(name in earlier) || text(headers[name]) !== text(earlier[name]));
}

/** A Cache-Status with this cache's member after those of the caches behind it. */
export function withCacheStatus(before: Value, member: string): string {
  return before === undefined ? member : `${before}, ${member}`;
}

/** Headers that only name one request, for logs and traces. */
export const REQUEST_ID =
  /^((x-)?(request|correlation|trace|transaction)-id|trace(parent|state|response)|b3|x-b3-.*|x-amzn-(trace-id|requestid)|x-cloud-trace-context|x-datadog-.*|uber-trace-id|sentry-trace|cf-ray|x-vercel-id)$/;

/** Request headers that are named like a credential. */
export const CREDENTIAL =
  /auth(?!or(?!i[sz]))|api[-_]?key|[-_]key$|^key$|token|secret|session|jwt|passw|credential|signature|assertion|oidc|client-cert/;
