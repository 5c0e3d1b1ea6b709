import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { ignore } from '../../../base/errors.js';
import { readField } from '../fields.js';
import type { RequestHeaders } from '../headers.js';
import type { OuterRun, Port, Reply, Run } from '../port.js';
import { type IsIgnored, withoutIgnored } from '../query.js';
import { setRun, takeOver } from '../runs.js';
import { beforeHead, setHead } from './head.js';
import { isGone, watchMessage } from './request.js';
import { type Listener, Tap } from './tap.js';

/** A request whose handler writes to Node's own `ServerResponse`, or to its HTTP/2 twin. */
export abstract class NodePort implements Port {
  abstract readonly url: string;
  abstract readonly address: string;
  abstract readonly canReplace: boolean;
  readonly method: string;
  readonly headers: RequestHeaders;
  readonly outer: OuterRun | undefined;
  protected readonly req: IncomingMessage;
  protected readonly res: ServerResponse;
  /** Runs the handler, or with an error reports that. */
  readonly #next: (error?: unknown) => void;
  #tap: Tap | undefined;

  constructor(req: IncomingMessage, res: ServerResponse, next: (error?: unknown) => void) {
    this.req = req;
    this.res = res;
    this.#next = next;
    this.outer = takeOver(res);
    this.method = req.method as string;
    this.headers = req.headers;
  }

  get args(): unknown[] {
    return [this.req];
  }

  get isGone(): boolean {
    return isGone(this.res);
  }

  onGone(listener: () => void): void {
    this.res.once('close', listener);
  }

  earlierHeader(name: string): OutgoingHttpHeaders[string] {
    return this.res.getHeader(name);
  }

  field(name: string): unknown {
    return readField(name, this.req, (this.res as { locals?: object }).locals);
  }

  hideQuery(isIgnored: IsIgnored): void {
    this.req.url = withoutIgnored(this.req.url as string, isIgnored);
  }

  record(run: OuterRun): void {
    setRun(this.res, run);
    watchMessage(run.reads, this.req, this.res);
    this.#tap = new Tap(this.res, this.watch(run));
    // Off the cache's stack, where what the app throws would count as the load's error and go unseen.
    process.nextTick(this.#next);
  }

  pass(cacheStatus: string): void {
    const { res } = this;
    if (res.headersSent) return;
    // Once a response has a header, Node's `writeHead` keeps only the last of a repeated name, such as Set-Cookie.
    if (res.getHeaderNames().length === 0) beforeHead(res, ignore);
    res.setHeader('Cache-Status', cacheStatus);
    process.nextTick(this.#next);
  }

  send(reply: Reply): void {
    if (this.#tap) this.#tap.replace(reply);
    // Earlier middleware, such as a timeout, can have answered while the request waited.
    else if (!this.res.headersSent) this.write(reply);
  }

  release(): void {
    this.#tap?.release();
  }

  fail(error: unknown): void {
    this.#next(error);
  }

  protected write(reply: Reply): void {
    setHead(this.res, reply);
    this.res.end(reply.body);
  }

  /** Watches what the framework adds to a request. Returns who is to hear of the response. */
  protected abstract watch(run: Run): Listener;
}
