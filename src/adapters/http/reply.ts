// Works out the answer to one request from a stored response, or from a fallback.
import type { OutgoingHttpHeaders } from 'node:http';
import fresh from 'fresh';
import parseRange from 'range-parser';
import type { FallbackResponse } from './api.js';
import { type RequestHeaders, text } from './headers.js';
import type { Header, Port, Reply } from './port.js';
import type { Stored } from './stored.js';

/** The request headers that ask for a 304. */
export const CONDITIONS = ['if-none-match', 'if-modified-since'] as const;
/** The headers that a 304 does without. */
export const ABOUT_BODY = ['content-type', 'content-length', 'content-encoding', 'content-range', 'transfer-encoding'];

const NO_BODY = Buffer.alloc(0);

/** The stored response as this request should have it: whole, in part, or as a 304. */
export function replyFrom(stored: Stored, port: Port, ageMs: number, cacheStatus: string): Reply {
  const { status, message, removed, body, sending } = stored;
  const age = String(stored.ageSeconds + Math.floor(ageMs / 1000));
  const headers: Header[] = [...stored.headers, ['Age', age], ['Cache-Status', stored.trail + cacheStatus]];
  const whole = { status, message, removed, headers, body, sending };
  const request = port.headers;
  // A body that goes through `res.json` again may come out changed, and the framework compares its new ETag.
  if (sending && !port.canReplace) return whole;
  if (port.method === 'GET' && request.range === undefined && !isConditional(request)) return whole;

  const response: OutgoingHttpHeaders = {};
  for (const name of ['etag', 'last-modified', 'accept-ranges']) {
    response[name] = text(headers.find((pair) => pair[0].toLowerCase() === name)?.[1] ?? port.earlierHeader(name));
  }
  if (isNotModified(request, status, response)) return rewritten(whole, 304, ABOUT_BODY, [], NO_BODY);
  return port.method === 'HEAD' ? { ...whole, body: NO_BODY } : cut(request, response, whole);
}

/** Whether the client has this response already. */
export function isNotModified(request: RequestHeaders, status: number, response: OutgoingHttpHeaders): boolean {
  return isConditional(request) && status >= 200 && status <= 299 && fresh(request, response);
}

/** A response that is made up on the spot. */
export function fallbackReply({ status = 200, headers = {}, body = '' }: FallbackResponse, detail: string): Reply {
  const [type, bytes] =
    body instanceof Uint8Array
      ? ['application/octet-stream', Buffer.from(body)]
      : typeof body === 'string'
        ? ['text/plain; charset=utf-8', Buffer.from(body)]
        : ['application/json; charset=utf-8', Buffer.from(JSON.stringify(body))];
  const own = { 'Content-Length': bytes.length, 'Cache-Status': `herdgate; detail=${detail}` };
  const all = new Map<string, Header>();
  for (const [name, value] of Object.entries({
    'Content-Type': type,
    'Cache-Control': 'no-store',
    ...headers,
    ...own,
  })) {
    if (value !== undefined) all.set(name.toLowerCase(), [name, Array.isArray(value) ? value : String(value)]);
  }
  return { status, message: undefined, removed: [], headers: [...all.values()], body: bytes, sending: undefined };
}

function isConditional(request: RequestHeaders): boolean {
  return request['if-none-match'] !== undefined || request['if-modified-since'] !== undefined;
}

/** One range of a response that offers ranges. A server may answer any other Range with the whole body. */
function cut(request: RequestHeaders, response: OutgoingHttpHeaders, whole: Reply): Reply {
  const bytes = typeof whole.body === 'string' ? Buffer.from(whole.body) : whole.body;
  const { length } = bytes;
  const range = text(request.range);
  if (whole.status !== 200 || response['accept-ranges'] !== 'bytes' || !/^bytes=/i.test(range) || !length) return whole;
  // A weak tag does not promise the same bytes, so parts of two bodies could be joined (RFC 9110, section 13.1.5).
  const validator = request['if-range'];
  const strong = [response.etag, response['last-modified']].filter((each) => each && !text(each).startsWith('W/'));
  if (validator !== undefined && !strong.includes(text(validator))) return whole;
  // A suffix that is longer than the body means all of it, which the parser does not know.
  const clamped = range.replace(/(?<=[=,]\s*-)\d+/g, (suffix) => String(Math.min(Number(suffix), length)));
  const ranges = parseRange(length, clamped, { combine: true });
  if (ranges === -2 || (ranges !== -1 && ranges.length > 1)) return whole;
  const only = ranges === -1 ? undefined : ranges[0];
  const part = only ? bytes.subarray(only.start, only.end + 1) : NO_BODY;
  const added: Header[] = [
    ['Content-Range', `bytes ${only ? `${only.start}-${only.end}` : '*'}/${length}`],
    ['Content-Length', String(part.length)],
  ];
  return rewritten(whole, only ? 206 : 416, ['content-length'], added, part);
}

function rewritten(whole: Reply, status: number, dropped: string[], added: Header[], body: Buffer): Reply {
  const headers = [...whole.headers.filter(([name]) => !dropped.includes(name.toLowerCase())), ...added];
  return { status, message: undefined, removed: [...whole.removed, ...dropped], headers, body, sending: undefined };
}
