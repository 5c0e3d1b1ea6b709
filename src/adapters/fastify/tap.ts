import type { OutgoingHttpHeaders } from 'node:http';
import { Readable } from 'node:stream';
import type { FastifyReply } from 'fastify';
import { changed, snapshot, withCacheStatus } from '../http/headers.js';
import { beforeHead } from '../http/node/head.js';
import type { Run } from '../http/port.js';
import { ABOUT_BODY } from '../http/reply.js';
import { recorded } from '../http/streams.js';

export type Done = (error: null, payload?: unknown) => void;

const TAP = Symbol('herdgate.tap');

export function tapOf(reply: FastifyReply): ReplyTap | undefined {
  return (reply as { [TAP]?: ReplyTap })[TAP];
}

/** Fastify works out a HEAD response's length from its payload, unless that is a stream. */
export function noBody(reply: FastifyReply): Readable | undefined {
  return reply.request.method === 'HEAD' ? Readable.from([]) : undefined;
}

/**
 * Records a reply. The app's `onSend` hooks run for hits too, so what they do must stay out of the recording. A route's
 * own hooks come after the app's, so the reply is noted as it enters those hooks, and judged once it has been through.
 */
export class ReplyTap {
  readonly #reply: FastifyReply;
  readonly #run: Run;
  readonly #earlier: OutgoingHttpHeaders;
  /** The reply as the handler left it. */
  #given: { status: number; headers: OutgoingHttpHeaders; payload: unknown; resume(): void } | undefined;
  #held: (() => void) | undefined;
  #hasHead = false;

  constructor(reply: FastifyReply, run: Run) {
    this.#reply = reply;
    this.#run = run;
    this.#earlier = headersOf(reply);
    Object.assign(reply, { [TAP]: this });
    const { send } = reply;
    reply.send = (payload?: unknown) => {
      if (this.#hasHead || !isReady(payload)) return send.call(reply, payload);
      this.#note(payload);
      return run.aside(() => send.call(reply, payload));
    };
    // A handler that writes to the raw response goes round all hooks.
    beforeHead(reply.raw, () => this.#hasHead || run.refuse('stream'));
  }

  /** An object has been through the app's `preSerialization` hooks, whose work is stored with the handler's. */
  onObject(payload: unknown, done: Done): void {
    if (!this.#hasHead) this.#note(this.#serialize(payload));
    this.#run.aside(() => done(null, payload));
  }

  onError(error: unknown): void {
    this.#run.onError(error);
  }

  onSend(payload: unknown, done: Done): void {
    if (this.#hasHead) done(null, payload);
    else this.#judge(payload, done);
  }

  #judge(payload: unknown, done: Done): void {
    this.#hasHead = true;
    const reply = this.#reply;
    const run = this.#run;
    const sent = headersOf(reply);
    // Fastify's own error responses come straight here.
    const given = this.#given?.status === reply.statusCode ? this.#given : undefined;
    this.#given?.resume();
    const bytes = bytesOf(payload);
    const headers: OutgoingHttpHeaders = {
      ...(given?.headers ?? sent),
      ...(bytes && { 'content-length': bytes.length }),
    };
    const earlier = this.#earlier;
    const written = changed(given?.headers ?? {}, earlier);
    const type = sent['content-type'];
    if (!written.includes('content-type') && type !== earlier['content-type']) {
      headers['content-type'] = type;
      written.push('content-type');
    }
    const isWhole = Boolean(bytes?.length);
    const ruling = run.onHead({ status: reply.statusCode, message: undefined, headers, earlier, written, isWhole });
    if (given && given.payload !== payload && !(bytes && bytesOf(given.payload)?.equals(bytes)))
      run.refuse('rewritten');
    run.onSent(reply.statusCode, sent);

    const body = this.#record(payload, bytes);
    reply.header('cache-status', withCacheStatus(sent['cache-status'], ruling.cacheStatus));
    const go = (last: unknown): void => run.aside(() => done(null, last));
    if (ruling.action === 'send') go(body);
    else if (ruling.action === 'hold') this.#held = () => go(body);
    // Were the 304 sent before a stream had been read, the run would take the closed response for a lost client.
    else run.settled.then(() => go(this.#notModified(body)));
  }

  release(): void {
    const held = this.#held;
    this.#held = undefined;
    held?.();
  }

  /** Drops the reply that is being held, and puts the headers back as the earlier hooks left them. */
  discard(): void {
    const reply = this.#reply;
    this.#held = undefined;
    for (const name of Object.keys(reply.getHeaders())) reply.removeHeader(name);
    reply.headers(this.#earlier);
  }

  #note(payload: unknown): void {
    const reply = this.#reply;
    const resume = this.#given?.resume ?? this.#run.reads.suspend();
    this.#given = { status: reply.statusCode, headers: headersOf(reply), payload, resume };
  }

  /** Fastify is about to do the same, and reports the error if there is one. */
  #serialize(payload: unknown): unknown {
    try {
      return this.#reply.serialize(payload);
    } catch {
      return payload;
    }
  }

  /** Gives the body to the run, and returns what to send in its place. */
  #record(payload: unknown, bytes: Buffer | undefined): unknown {
    const run = this.#run;
    if (bytes) {
      run.onData(bytes);
      run.onEnd({ method: 'send', form: typeof payload === 'string' ? 'text' : 'bytes', hasOwnEtag: true });
      return payload;
    }
    const stream = payload instanceof Readable ? Readable.toWeb(payload) : payload;
    if (stream instanceof ReadableStream) return Readable.fromWeb(recorded(stream.getReader(), run) as never);
    run.refuse('stream');
    return payload;
  }

  #notModified(body: unknown): unknown {
    const reply = this.#reply.code(304);
    for (const name of ABOUT_BODY) reply.removeHeader(name);
    if (body instanceof Readable) body.destroy();
    return noBody(reply) ?? null;
  }
}

function headersOf(reply: FastifyReply): OutgoingHttpHeaders {
  return snapshot(reply.getHeaders() as OutgoingHttpHeaders);
}

/** Whether Fastify takes the payload straight to the `onSend` hooks. */
function isReady(payload: unknown): boolean {
  const isStream = payload instanceof Readable || payload instanceof ReadableStream;
  return payload !== null && (isStream || bytesOf(payload) !== undefined);
}

function bytesOf(payload: unknown): Buffer | undefined {
  if (ArrayBuffer.isView(payload)) return Buffer.from(payload.buffer, payload.byteOffset, payload.byteLength);
  return typeof payload === 'string' || payload === undefined || payload === null
    ? Buffer.from(payload ?? '')
    : undefined;
}
