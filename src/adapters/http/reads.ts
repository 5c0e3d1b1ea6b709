// Which of a handler's reads count. A response depends on what its handler has read, whether or not it says so.
import { ADDRESS_FIELDS, IDENTITY_FIELDS, markOf, NOBODY } from './fields.js';
import { CREDENTIAL, REQUEST_ID, type RequestHeaders, text } from './headers.js';

/** Conditions and framing, which the cache deals with, and the address, which is in the key. */
const NEVER_COUNTS =
  /^(if-.*|range|cache-control|pragma|content-length|transfer-encoding|connection|keep-alive|te|upgrade|expect|host|:.*|forwarded|x-forwarded-(proto|host|port|prefix))$/;
/** What loggers and rate limiters read of every request. */
const ABOUT_CLIENT = /^(user-agent|referr?er|x-forwarded-for|x-real-ip|(cf-connecting|true-client|x-client)-ip)$/;
const HEADER_NAME = /^[a-z\d!#$%&'*+.^_`|~-]+$/;

/** What a run's reads mean for its response. */
export interface Findings {
  /** The headers and fields that the response varies on. */
  vary: string[];
  /** The values of the request's ids that were read. A response that quotes one is that request's own. */
  requestIds: string[];
  /** Set if it may not be shared. */
  refusal?: 'personal' | 'all-headers';
}

/** Who is reading: `front` is `frontCache`, and the others are a route's scope. */
export type Audience = 'shared' | 'scoped' | 'front';

/** What one run of a handler has read of its request. A port reports to it through watch.ts. */
export class Reads {
  /** The request's headers, before the handler could change them. */
  readonly headers: RequestHeaders;
  readonly #audience: Audience;
  readonly #field: (name: string) => unknown;
  readonly #names = new Set<string>();
  readonly #requestIds = new Set<string>();
  /** The fields' marks when the handler began. */
  readonly #marks = new Map<string, string>();
  readonly #undo: (() => void)[] = [];
  #inner: (() => Findings) | undefined;
  #isInHandler = false;
  #hasListed = false;
  #pauses = 0;

  constructor(audience: Audience, headers: RequestHeaders, field: (name: string) => unknown) {
    this.#audience = audience;
    this.headers = { ...headers };
    this.#field = field;
  }

  /**
   * From here on every read counts. Until then, behind `frontCache`, the app's general middleware is at work: it logs
   * all headers and looks up a session for each request, which says nothing about this response.
   */
  enterHandler(): void {
    this.#isInHandler = true;
    for (const name of [...IDENTITY_FIELDS, ...ADDRESS_FIELDS]) this.#marks.set(name, this.#markNow(name));
  }

  noteHeader(name: string): void {
    if (this.#pauses > 0 || !HEADER_NAME.test(name) || NEVER_COUNTS.test(name)) return;
    // `frontCache` sees a credential only where its options say that public responses do not depend on it.
    if (this.#audience === 'front' && (name === 'cookie' || CREDENTIAL.test(name))) return;
    if (REQUEST_ID.test(name)) this.#requestIds.add(text(this.headers[name]));
    else if (this.#isInHandler || !ABOUT_CLIENT.test(name)) this.#names.add(name);
  }

  /** All headers were listed. Returns true if general middleware did it, whose reads of each then do not count. */
  noteListing(): boolean {
    if (this.#pauses === 0 && this.#isInHandler) this.#hasListed = true;
    return !this.#isInHandler;
  }

  noteField(name: string): void {
    if (this.#pauses === 0 && this.#marks.has(name)) this.#names.add(name);
  }

  /** Runs code that is not the handler's, such as the hooks of earlier middleware. */
  pause<T>(task: () => T): T {
    const resume = this.suspend();
    try {
      return task();
    } finally {
      resume();
    }
  }

  /** Like `pause`, for hooks that take their time. Reads count again once the result has been called. */
  suspend(): () => void {
    this.#pauses++;
    return () => this.#pauses--;
  }

  onStop(undo: () => void): void {
    this.#undo.push(undo);
  }

  /** Puts the request back as it was. Later reads do not count. */
  stop(): void {
    this.#pauses++;
    for (const undo of this.#undo.splice(0).reverse()) undo();
  }

  /** A cache further in knows what the rest of the run reads. */
  follow(inner: () => Findings): void {
    this.#inner = inner;
  }

  /** The value of a header or field when the handler began. */
  valueOf(name: string): unknown {
    return this.#marks.get(name) ?? this.headers[name];
  }

  findings(): Findings {
    const inner = this.#inner?.();
    const vary = [...this.#names, ...(inner?.vary ?? [])];
    const requestIds = [...this.#requestIds, ...(inner?.requestIds ?? [])];
    if (this.#audience !== 'scoped' && IDENTITY_FIELDS.some((name) => this.#isPersonal(name))) {
      // Guests can still share a response, if the user was known before the handler ran.
      const known = this.#audience === 'shared' ? vary.filter((name) => IDENTITY_FIELDS.includes(name)) : [];
      return { vary: known.filter((name) => this.#marks.get(name) !== NOBODY), requestIds, refusal: 'personal' };
    }
    const refusal = this.#hasListed ? 'all-headers' : inner?.refusal;
    if (refusal) return { vary: [], requestIds, refusal };
    if (this.#audience !== 'front') return { vary, requestIds };
    // No middleware has run when `frontCache` looks at a request, so it goes by what the fields are made from.
    if (vary.some((name) => ADDRESS_FIELDS.includes(name))) return { vary: [], requestIds, refusal: 'personal' };
    return { vary: vary.flatMap((name) => (name.startsWith('@') ? ['authorization', 'cookie'] : name)), requestIds };
  }

  /** The run read who the user is, or found that out itself. */
  #isPersonal(name: string): boolean {
    const mark = this.#marks.get(name);
    return mark === NOBODY ? this.#markNow(name) !== NOBODY : mark !== undefined && this.#names.has(name);
  }

  #markNow(name: string): string {
    return this.pause(() => markOf(name, this.#field(name), this.headers, this.#audience !== 'scoped'));
  }
}
