// Earlier middleware can wrap `res.json` and `res.send`, to log a body, add a request's id or hide a field. Such a
// wrapper runs before the response is recorded, so what it did for one request would be replayed to all. A response is
// therefore shared only if the wrappers left it alone, and each later request gets it through its own wrappers.
import type { ServerResponse } from 'node:http';
import type { Response } from 'express';
import type { Run, Sending } from '../http/port.js';

const METHODS = ['json', 'send'] as const;

/** Whether this response has wrappers of its own. */
export function isWrapped(res: object): boolean {
  return Object.hasOwn(res, 'json') || Object.hasOwn(res, 'send');
}

/** Whether the app has put wrappers on `app.response`, above Express's own methods. */
export function inheritsWrappers(res: object): boolean {
  let owners = 0;
  for (let base = Object.getPrototypeOf(res); base; base = Object.getPrototypeOf(base)) if (isWrapped(base)) owners++;
  return owners > 1;
}

/** Notes what a handler gives to the wrappers. */
export class SendWatch {
  sending: Sending | undefined;
  #given: Buffer | undefined;

  constructor(res: ServerResponse, run: Run) {
    const methods = res as unknown as Record<Sending['method'], (...args: unknown[]) => unknown>;
    for (const method of METHODS) {
      const wrapper = methods[method];
      methods[method] = (...args) => {
        if (this.sending === undefined) this.#note(method, args[0], res.hasHeader('etag'));
        return run.aside(() => wrapper.apply(res, args));
      };
    }
  }

  isUnchanged(body: Buffer | undefined): boolean {
    if (this.sending === undefined) return true;
    if (body === undefined || this.#given === undefined) return false;
    return this.#given.equals(this.sending.form === 'json' ? (reformat(() => JSON.parse(String(body))) ?? body) : body);
  }

  #note(method: Sending['method'], value: unknown, hasOwnEtag: boolean): void {
    const isRaw = method === 'send' && (typeof value === 'string' || value instanceof Uint8Array);
    this.sending = { method, form: !isRaw ? 'json' : typeof value === 'string' ? 'text' : 'bytes', hasOwnEtag };
    this.#given = isRaw ? Buffer.from(value as string) : reformat(() => value);
  }
}

/** Makes the handler's call again. The response's other headers are set already. */
export function resend(res: ServerResponse, { method, form, hasOwnEtag }: Sending, body: Buffer | string): void {
  res.removeHeader('content-length');
  if (!hasOwnEtag) res.removeHeader('etag');
  const value = form === 'bytes' ? Buffer.from(body) : form === 'text' ? String(body) : JSON.parse(String(body));
  (res as Response)[method](value);
}

/** JSON without the app's spacing and escaping. `undefined` for what only a wrapper can turn into JSON, or out of it. */
function reformat(read: () => unknown): Buffer | undefined {
  try {
    return Buffer.from(JSON.stringify(read()));
  } catch {
    return undefined;
  }
}
