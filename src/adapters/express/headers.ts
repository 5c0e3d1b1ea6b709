import type { OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from 'node:http';

/** A header's lines as one, or `''`. */
export function text(value: OutgoingHttpHeader | undefined): string {
  return value === undefined ? '' : String(value);
}

/** The members of a list such as Vary or Connection, in lower case. */
export function names(value: OutgoingHttpHeader | undefined): string[] {
  return (
    text(value)
      .toLowerCase()
      .match(/[^\s,]+/g) ?? []
  );
}

/** The directives of a Cache-Control header. One that is repeated with another value has the value `'conflict'`. */
export function directives(value: OutgoingHttpHeader | undefined): Map<string, string> {
  const found = new Map<string, string>();
  for (const [, name = '', given = ''] of text(value)
    .toLowerCase()
    .matchAll(/([^\s,=;"]+)(?:=("(?:[^"\\]|\\.)*"|[^\s,]*))?/g)) {
    found.set(name, (found.get(name) ?? given) === given ? given : 'conflict');
  }
  return found;
}

/** The headers as they are now. Node changes a header's array in place. */
export function snapshot(res: ServerResponse): OutgoingHttpHeaders {
  const headers = res.getHeaders();
  for (const [name, value] of Object.entries(headers)) if (Array.isArray(value)) headers[name] = [...value];
  return headers;
}

/** Puts the arguments of `writeHead` on the response, where they can be read back. */
export function applyHead(res: ServerResponse, [status, ...rest]: unknown[]): void {
  res.statusCode = status as number;
  if (typeof rest[0] === 'string') res.statusMessage = rest[0];
  const headers = rest.find((argument) => typeof argument === 'object') ?? {};
  if (!Array.isArray(headers)) {
    for (const [name, value] of Object.entries(headers)) res.setHeader(name, value);
    return;
  }
  const flat = Array.isArray(headers[0]) ? headers.flat() : headers;
  for (let at = 0; at < flat.length; at += 2) res.removeHeader(flat[at]);
  for (let at = 0; at < flat.length; at += 2) res.appendHeader(flat[at], flat[at + 1]);
}
