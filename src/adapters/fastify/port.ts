import type { OutgoingHttpHeaders } from 'node:http';
import type { FastifyReply, FastifyRequest } from 'fastify';
import { readField } from '../http/fields.js';
import type { RequestHeaders } from '../http/headers.js';
import { forwarding } from '../http/keys.js';
import { originOf } from '../http/node/head.js';
import { isGone, watchMessage } from '../http/node/request.js';
import type { OuterRun, Port, Reply } from '../http/port.js';
import { dropIgnored, type IsIgnored, withoutIgnored } from '../http/query.js';
import { setRun, takeOver } from '../http/runs.js';
import { watchFields, watchHeaders } from '../http/watch.js';
import { noBody, ReplyTap } from './tap.js';

/** A request at a route's last `preHandler` hook. */
export class FastifyPort implements Port {
  readonly method: string;
  readonly url: string;
  readonly address: string;
  readonly headers: RequestHeaders;
  readonly outer: OuterRun | undefined;
  readonly canReplace = true;
  readonly #request: FastifyRequest;
  readonly #reply: FastifyReply;
  readonly #next: (error?: Error) => void;
  #tap: ReplyTap | undefined;

  constructor(request: FastifyRequest, reply: FastifyReply, next: (error?: Error) => void) {
    const { raw } = request;
    this.#request = request;
    this.#reply = reply;
    this.#next = next;
    this.outer = takeOver(reply.raw);
    this.method = request.method;
    this.url = request.originalUrl;
    this.headers = request.headers;
    const forwarded = forwarding(this.headers);
    // Whether Fastify believes those headers depends on who sent them.
    const believed = forwarded && `${forwarded} ${request.protocol} ${request.host}`;
    const rewritten = raw.url === this.url ? '' : raw.url;
    this.address = `${originOf(raw)}\n${rewritten}\n${believed}\n${this.headers['accept-version'] ?? ''}`;
  }

  get args(): unknown[] {
    return [this.#request];
  }

  get isGone(): boolean {
    return isGone(this.#reply.raw);
  }

  onGone(listener: () => void): void {
    this.#reply.raw.once('close', listener);
  }

  earlierHeader(name: string): OutgoingHttpHeaders[string] {
    return this.#reply.getHeader(name);
  }

  field(name: string): unknown {
    return readField(name, this.#request, undefined);
  }

  hideQuery(isIgnored: IsIgnored): void {
    const request = this.#request;
    request.raw.url = withoutIgnored(request.url, isIgnored);
    Object.defineProperty(request, 'originalUrl', { value: withoutIgnored(this.url, isIgnored), configurable: true });
    dropIgnored(request.query, isIgnored);
  }

  record(run: OuterRun): void {
    const request = this.#request;
    const reply = this.#reply;
    setRun(reply.raw, run);
    run.reads.enterHandler();
    watchHeaders(run.reads, request);
    watchMessage(run.reads, request.raw, reply.raw);
    watchFields(run.reads, request);
    this.#tap = new ReplyTap(reply, run);
    // Off the cache's stack, where what the app throws would count as the load's error and go unseen.
    process.nextTick(this.#next);
  }

  pass(cacheStatus: string): void {
    if (this.#reply.sent) return;
    this.#reply.header('cache-status', cacheStatus);
    process.nextTick(this.#next);
  }

  /** The app's `onSend` hooks get a hit's body as they got the handler's: as text or as bytes. */
  send({ status, removed, headers, body }: Reply): void {
    const reply = this.#reply;
    if (reply.sent) return;
    this.#tap?.discard();
    reply.code(status);
    for (const name of removed) reply.removeHeader(name);
    for (const [name, value] of headers) reply.header(name, typeof value === 'string' ? value : [...value]);
    reply.send(body.length === 0 ? noBody(reply) : body);
  }

  release(): void {
    this.#tap?.release();
  }

  fail(error: unknown): void {
    this.#next(error as Error);
  }
}
