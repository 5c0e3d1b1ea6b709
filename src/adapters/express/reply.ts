// Answers one request from a stored response, or with a fallback.
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import fresh from 'fresh';
import parseRange from 'range-parser';
import type { FallbackResponse } from './api.js';
import { text } from './headers.js';
import type { Stored } from './stored.js';

const NO_BODY = Buffer.alloc(0);

/** Sets the status and headers of `stored` as this request should have them, and returns the body to end with. */
export function prepare(
  req: IncomingMessage,
  res: ServerResponse,
  stored: Stored,
  ageMs: number,
  status: string,
): Buffer {
  const { headers, method } = req;
  setHead(res, stored, ageMs, status);
  if (revalidate(headers, res) || method === 'HEAD') return NO_BODY;
  return headers.range === undefined ? stored.body : cut(headers, res, stored.body);
}

export function setHead(res: ServerResponse, stored: Stored, ageMs: number, status: string): ServerResponse {
  res.statusCode = stored.status;
  if (stored.message !== undefined) res.statusMessage = stored.message;
  for (const name of stored.removed) res.removeHeader(name);
  // Later hooks may add to an array, and the stored one is frozen.
  for (const [name, value] of stored.headers) res.setHeader(name, typeof value === 'string' ? value : [...value]);
  res.setHeader('Age', age(stored, ageMs));
  return res.setHeader('Cache-Status', stored.trail + status);
}

/** Sends it in one step, for a plain GET on a response that nothing else has touched. */
export function sendWhole(res: ServerResponse, stored: Stored, ageMs: number, status: string): void {
  const headers: (string | string[])[] = [];
  for (const pair of stored.headers) headers.push(pair[0], pair[1]);
  headers.push('Age', age(stored, ageMs), 'Cache-Status', stored.trail + status);
  res.writeHead(stored.status, stored.message, headers as string[]).end(stored.body);
}

export function isConditional(request: IncomingHttpHeaders): boolean {
  return request['if-none-match'] !== undefined || request['if-modified-since'] !== undefined;
}

/** Turns the response into a 304 if the client has it already. */
export function revalidate(request: IncomingHttpHeaders, res: ServerResponse): boolean {
  if (!isConditional(request) || res.statusCode < 200 || res.statusCode > 299) return false;
  if (!fresh(request, res.getHeaders())) return false;
  setStatus(res, 304);
  for (const name of ['type', 'length', 'encoding', 'range']) res.removeHeader(`content-${name}`);
  res.removeHeader('transfer-encoding');
  return true;
}

/** Like `prepare`, for a response that is made up on the spot. */
export function prepareFallback(res: ServerResponse, fallback: FallbackResponse, detail: string): Uint8Array {
  const { status = 200, headers = {}, body = '' } = fallback;
  const [type, bytes] =
    body instanceof Uint8Array
      ? ['application/octet-stream', body]
      : typeof body === 'string'
        ? ['text/plain; charset=utf-8', Buffer.from(body)]
        : ['application/json; charset=utf-8', Buffer.from(JSON.stringify(body))];
  setStatus(res, status);
  const all = { 'Content-Type': type, 'Cache-Control': 'no-store', ...headers, 'Content-Length': bytes.length };
  for (const [name, value] of Object.entries(all)) if (value !== undefined) res.setHeader(name, value);
  res.setHeader('Cache-Status', `herdgate; detail=${detail}`);
  return bytes;
}

function age(stored: Stored, ageMs: number): string {
  return String(stored.ageSeconds + Math.floor(ageMs / 1000));
}

/** One range of a response that offers ranges. A server may answer any other Range with the whole body. */
function cut(request: IncomingHttpHeaders, res: ServerResponse, body: Buffer): Buffer {
  const { range = '', 'if-range': validator } = request;
  if (res.statusCode !== 200 || res.getHeader('accept-ranges') !== 'bytes' || !range.startsWith('bytes=')) return body;
  if (validator !== undefined && !['etag', 'last-modified'].some((name) => text(res.getHeader(name)) === validator)) {
    return body;
  }
  const ranges = parseRange(body.length, range, { combine: true });
  if (ranges === -2 || (ranges !== -1 && ranges.length > 1)) return body;
  const only = ranges === -1 ? undefined : ranges[0];
  const part = only ? body.subarray(only.start, only.end + 1) : NO_BODY;
  setStatus(res, only ? 206 : 416);
  res.setHeader('Content-Range', `bytes ${only ? `${only.start}-${only.end}` : '*'}/${body.length}`);
  res.setHeader('Content-Length', part.length);
  return part;
}

/** With no message, Node supplies the status's own. */
export function setStatus(res: ServerResponse, status: number): void {
  res.statusCode = status;
  res.statusMessage = '';
}
