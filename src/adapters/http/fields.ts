// The fields in which middleware says who sent a request. In a response's list of what it varies on, they stand beside
// the headers as `@user` (on the request) and `@locals.user` (in the framework's bag of per-request values).
import type { RequestHeaders } from './headers.js';

const USER = ['user', 'auth', 'currentUser', 'userId', 'principal', 'jwtPayload', 'oidc'];
/** Guests have these too, with nothing in them. */
const FROM_COOKIES = ['session', 'sessionID', 'cookies', 'signedCookies'];
const IDS = ['id', '_id', 'sub', 'userId', 'uid', 'sessionId'];

export const LOCALS = '@locals.';
export const IDENTITY_FIELDS = [...USER, ...FROM_COOKIES].flatMap((name) => [`@${name}`, LOCALS + name]);
/** The client's address, which is varied on as a header is. */
export const ADDRESS_FIELDS = ['@ip', '@ips'];

/** The mark of a field that names no user. */
export const NOBODY = '';

/** The value of a field, from the request and its bag of locals. */
export function readField(name: string, request: object, locals: object | undefined): unknown {
  const [owner, key] = name.startsWith(LOCALS) ? [locals, name.slice(LOCALS.length)] : [request, name.slice(1)];
  try {
    return owner && Reflect.get(owner, key);
  } catch {
    // A getter that throws for a guest.
    return undefined;
  }
}

/** What tells one user's value of a field from another's. A shared route only needs to tell users from guests. */
export function markOf(name: string, value: unknown, headers: RequestHeaders, isShared: boolean): string {
  if (value === undefined || value === null || value === false) return NOBODY;
  if (ADDRESS_FIELDS.includes(name)) return String(value);
  const key = name.replace(/^@(locals\.)?/, '');
  if (FROM_COOKIES.includes(key) && headers.cookie === undefined && isBlank(key, value)) return NOBODY;
  if (isShared) return 'user';
  const id = key.endsWith('ookies') ? undefined : idOf(value);
  return id ?? JSON.stringify([contentOf(value), headers.cookie, headers.authorization]);
}

/** A new session has only its id and the settings of its cookie. */
function isBlank(key: string, value: unknown): boolean {
  return key === 'sessionID' || Object.keys(value as object).every((member) => member === 'cookie');
}

function idOf(value: unknown): string | undefined {
  const ids = typeof value === 'object' ? IDS.map((name) => Reflect.get(value as object, name)) : [value];
  const texts = ids.map((id) => (typeof id === 'function' ? '' : String(id ?? '')));
  return texts.some(Boolean) && !texts.includes('[object Object]') ? JSON.stringify(texts) : undefined;
}

function contentOf(value: unknown): string | undefined {
  try {
    return JSON.stringify(value);
  } catch {
    return undefined;
  }
}
