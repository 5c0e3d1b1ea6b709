import type { OutgoingHttpHeaders } from 'node:http';
import { ignore } from '../../base/errors.js';
import { statusOf } from '../../cache-aside/load/outcome.js';
import { LOCALS, readField } from '../http/fields.js';
import { changed, withCacheStatus } from '../http/headers.js';
import { forwarding } from '../http/keys.js';
import { isFailure } from '../http/policy.js';
import type { Head, OuterRun, Port, Reply, Run } from '../http/port.js';
import { type IsIgnored, withoutIgnored } from '../http/query.js';
import { ABOUT_BODY } from '../http/reply.js';
import { setRun, takeOver } from '../http/runs.js';
import { recorded } from '../http/streams.js';
import { watchNext } from './next.js';
import { peek, plainHeaders, responseOf } from './responses.js';
import { type HonoContext, honoContextOf, watchRequest } from './watch.js';

type Answer = Response | Promise<Response>;

/** A request whose handler returns a `Response`. */
export class FetchPort implements Port {
  readonly args: unknown[];
  readonly method: string;
  readonly url: string;
  readonly address: string;
  readonly headers: Record<string, string>;
  readonly outer: OuterRun | undefined;
  readonly canReplace = true;
  readonly #request: Request;
  readonly #context: HonoContext | undefined;
  readonly #handler: () => Answer;
  #earlier: OutgoingHttpHeaders | undefined;
  #answer: Answer | undefined;
  #resolve: ((answer: Answer) => void) | undefined;
  #held: { release(): void; discard(): void } | undefined;

  constructor(request: Request, rest: unknown[], handler: () => Answer) {
    this.args = [request, ...rest];
    this.#request = request;
    this.#context = honoContextOf(request, rest);
    this.#handler = handler;
    this.outer = takeOver(request) ?? takeOver(this.#context?.env?.outgoing);
    this.method = request.method;
    this.headers = Object.fromEntries(request.headers);
    const { url } = request;
    const pathAt = url.indexOf('/', 'https://'.length);
    this.url = url.slice(pathAt);
    // Next gives every request the server's own origin, whatever its Host.
    this.address = `${url.slice(0, pathAt)} ${this.headers.host}\n${forwarding(this.headers)}`;
  }

  /** The answer itself if there is one yet. To be read once. */
  get response(): Answer {
    return (
      this.#answer ??
      new Promise((resolve) => {
        this.#resolve = resolve;
      })
    );
  }

  get isGone(): boolean {
    return this.#request.signal.aborted;
  }

  onGone(listener: () => void): void {
    this.#request.signal.addEventListener('abort', listener, { once: true });
  }

  earlierHeader(name: string): OutgoingHttpHeaders[string] {
    return this.#earlierHeaders()[name];
  }

  field(name: string): unknown {
    if (!name.startsWith(LOCALS)) return readField(name, this.#request, undefined);
    return this.#context?.get(name.slice(LOCALS.length));
  }

  hideQuery(isIgnored: IsIgnored): void {
    const request: Request & { nextUrl?: { search: string } } = this.#request;
    const value = withoutIgnored(request.url, isIgnored);
    Object.defineProperty(request, 'url', { value, configurable: true });
    if (request.nextUrl) request.nextUrl.search = new URL(value).search;
  }

  record(run: OuterRun): void {
    this.#earlierHeaders();
    setRun(this.#request, run);
    watchRequest(run.reads, this.#request, this.#context);
    if ('nextUrl' in this.#request) watchNext(run);
    this.#run()
      .then((response) => this.#onResponse(run, response))
      .catch((error) => this.#onThrow(run, error));
  }

  pass(cacheStatus: string): void {
    const marked = (response: Response): Response =>
      // An upgrade cannot be copied.
      response.status < 200 ? response : copy(response, response.body, cacheStatus);
    this.#give(this.#run().then(marked));
  }

  send(reply: Reply): void {
    this.#held?.discard();
    this.#held = undefined;
    this.#give(responseOf(reply, this.#earlierHeaders(), this.method));
  }

  release(): void {
    this.#held?.release();
    this.#held = undefined;
  }

  fail(error: unknown): void {
    this.#give(Promise.reject(error));
  }

  /** Off the cache's stack, which the handler may enter again. */
  async #run(): Promise<Response> {
    await undefined;
    return this.#handler();
  }

  #give(answer: Answer): void {
    this.#answer ??= answer;
    this.#resolve?.(answer);
  }

  /** Hono copies the headers of earlier middleware into each response that a handler makes through its context. */
  #earlierHeaders(): OutgoingHttpHeaders {
    this.#earlier ??= this.#context ? plainHeaders(this.#context.newResponse(null).headers) : {};
    return this.#earlier;
  }

  #headOf(status: number, headers: OutgoingHttpHeaders, message: string, isWhole: boolean): Head {
    const earlier = this.#earlierHeaders();
    return { status, message: message || undefined, headers, earlier, written: changed(headers, earlier), isWhole };
  }

  async #onResponse(run: Run, response: Response): Promise<void> {
    const { status, statusText } = response;
    const headers = plainHeaders(response.headers);
    // It comes from `fetch`, which may have been given the request itself, and has decoded the body.
    if (response.url) {
      for (const name of ['authorization', 'cookie']) run.reads.noteHeader(name);
      if (headers['content-encoding']) run.refuse('wrong-length');
    }
    const { whole, source } = await peek(response);
    if (whole?.length) headers['content-length'] ??= whole.length;
    const { action, cacheStatus } = run.onHead(this.#headOf(status, headers, statusText, Boolean(whole?.length)));
    run.onSent(status, headers);
    if (whole) {
      run.onData(whole);
      run.onEnd();
    }
    const stream = source && recorded(source, run);
    const discard = (): void => void stream?.cancel().catch(ignore);
    const release = (): void => this.#give(copy(response, stream ?? (whole?.length ? whole : null), cacheStatus));
    if (action === 'send') return release();
    if (action === 'hold') {
      this.#held = { release, discard };
      return;
    }
    await run.settled;
    discard();
    const notModified = copy({ status: 304, headers: response.headers }, null, cacheStatus);
    for (const name of ABOUT_BODY) notModified.headers.delete(name);
    this.#give(notModified);
  }

  /** The framework turns the error into a response, which nobody here gets to see. */
  #onThrow(run: Run, error: unknown): void {
    // Next throws to redirect and to say "not found", and some frameworks throw a `Response`.
    const isSignal = String((error as { digest?: unknown } | undefined)?.digest).startsWith('NEXT_');
    const status = error instanceof Response ? error.status : (statusOf(error) ?? 500);
    if (isSignal || !isFailure(status)) run.refuse('error');
    run.onError(error);
    const release = (): void => this.fail(error);
    if (run.onHead(this.#headOf(status, {}, '', true)).action === 'hold') this.#held = { release, discard: ignore };
    else release();
  }
}

/** A response's headers may be read-only. */
function copy(head: ResponseInit, body: ConstructorParameters<typeof Response>[0], cacheStatus: string): Response {
  const headers = new Headers(head.headers);
  headers.set('cache-status', withCacheStatus(headers.get('cache-status') ?? undefined, cacheStatus));
  return new Response(body, { status: head.status, statusText: head.statusText, headers });
}
