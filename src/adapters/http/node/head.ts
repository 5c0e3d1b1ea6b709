// The head of a Node response, for HTTP/1 and HTTP/2.
import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { TLSSocket } from 'node:tls';
import { snapshot } from '../headers.js';
import type { Reply } from '../port.js';

export function originOf(req: IncomingMessage): string {
  const { host } = req.headers;
  const scheme = (req.socket as TLSSocket).encrypted ? 'https' : 'http';
  if (req.httpVersionMajor < 2) return `${scheme}://${host}`;
  const authority = req.headers[':authority'] ?? host;
  return `${req.headers[':scheme'] ?? scheme}://${authority}${host === undefined || host === authority ? '' : ` ${host}`}`;
}

/** The headers as they are now. */
export function headersOf(res: ServerResponse): OutgoingHttpHeaders {
  return snapshot(res.getHeaders());
}

/** The headers' names as they were spelled. Node has the method for HTTP/1 only, and does not declare it. */
export function spellingsOf(res: ServerResponse): string[] {
  return (res as { getRawHeaderNames?(): string[] }).getRawHeaderNames?.() ?? res.getHeaderNames();
}

/** HTTP/2 has no status message, and warns whoever touches it. */
export function messageOf(res: ServerResponse): string | undefined {
  return (res.req.httpVersionMajor < 2 && res.statusMessage) || undefined;
}

/** With no message, Node supplies the status's own. */
export function setStatus(res: ServerResponse, status: number, message = ''): void {
  res.statusCode = status;
  if (res.req.httpVersionMajor < 2) res.statusMessage = message;
}

export function setHead(res: ServerResponse, { status, message, removed, headers }: Reply): void {
  setStatus(res, status, message);
  for (const name of removed) res.removeHeader(name);
  // Later hooks may add to an array, and the stored one is frozen.
  for (const [name, value] of headers) res.setHeader(name, typeof value === 'string' ? value : [...value]);
}

/** Puts the arguments of `writeHead` on the response, where they can be read back. */
export function applyHead(res: ServerResponse, [status, ...rest]: unknown[]): void {
  setStatus(res, status as number, typeof rest[0] === 'string' ? rest[0] : messageOf(res));
  const headers = rest.find((argument) => typeof argument === 'object') ?? {};
  if (!Array.isArray(headers)) {
    for (const [name, value] of Object.entries(headers)) res.setHeader(name, value);
    return;
  }
  const flat = Array.isArray(headers[0]) ? headers.flat() : headers;
  for (let at = 0; at < flat.length; at += 2) res.removeHeader(flat[at]);
  for (let at = 0; at < flat.length; at += 2) res.appendHeader(flat[at], flat[at + 1]);
}

/** Calls `listener` when the head is complete, and can still be changed. */
export function beforeHead(res: ServerResponse, listener: () => void): void {
  const { writeHead } = res;
  res.writeHead = (...args: unknown[]) => {
    applyHead(res, args);
    listener();
    return writeHead.call(res, res.statusCode);
  };
}
