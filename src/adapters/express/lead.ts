import type { IncomingHttpHeaders, IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { ignore } from '../../base/errors.js';
import type { Settings } from '../../cache-aside/settings.js';
import { snapshot } from './headers.js';
import type { Config } from './options.js';
import { revalidate } from './reply.js';
import { type Head, nonces, type Outcome, store } from './stored.js';
import { type Listener, Tap } from './tap.js';
import { SendWatch } from './wrappers.js';

/** A body of no stated length that takes longer than this is a stream. */
const STREAM_AFTER_MS = 1000;
const PASS_MS = 1000;
const LONGEST_PASS_MS = 10_000;
const CONDITIONS = ['if-none-match', 'if-modified-since'] as const;
const LEAD = Symbol.for('herdgate.lead');

/** The handler failed, while there was an old copy or a fallback to send in its place. */
export class HandlerError extends Error {
  override readonly name = 'HandlerError';
}

/** Where a request's response is kept. */
export interface Target {
  id: string;
  url: string;
  /** The scopes, as prefixes of ids, in which `invalidateTags` reaches the response. */
  scopes: readonly string[];
  /** Earlier middleware has wrapped `res.json` or `res.send`. */
  isWrapped: boolean;
}

interface Visit {
  req: IncomingMessage;
  res: ServerResponse;
  config: Config;
  target: Target;
}

/** The recording that is being made of this response, if any. */
export function leadOf(res: ServerResponse): Lead | undefined {
  return (res as { [LEAD]?: Lead })[LEAD];
}

/** The one request whose handler runs for all. Its response goes to its own client, and is recorded on the way. */
export class Lead implements Listener {
  /** Rejects with the signal's reason if the client left, and the handler gave nothing of use. */
  readonly outcome: Promise<Outcome>;
  readonly tap: Tap;
  readonly config: Config;
  readonly tags: readonly string[];
  readonly #req: IncomingMessage;
  readonly #res: ServerResponse;
  readonly #settings: Settings;
  readonly #old: Outcome | undefined;
  /** The request's headers, before the handler could change them. */
  readonly #request: IncomingHttpHeaders;
  readonly #startedAt = performance.now();
  readonly #chunks: Buffer[] = [];
  readonly #watch: SendWatch | undefined;
  #bytes = 0;
  #error: unknown;
  #head: Head | undefined;
  #sent: OutgoingHttpHeaders | undefined;
  #lifeMs = 0;
  #hasEnded = false;
  #isGone = false;
  #isOver = false;
  #mayHold = true;
  #reason: string | undefined;
  #timer: NodeJS.Timeout | undefined;
  #resolve: (outcome: Outcome) => void = ignore;
  #reject: (error: unknown) => void = ignore;

  /** `settings` are this request's own. */
  constructor(
    { req, res, config, target }: Visit,
    { settings, tags }: { settings: Settings; tags: readonly string[] },
    old: Outcome | undefined,
  ) {
    this.config = config;
    this.tags = tags;
    this.#req = req;
    this.#res = res;
    this.#settings = settings;
    this.#old = old;
    this.#request = { ...req.headers };
    this.outcome = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    // A 304 would be of no use to the others. The conditions are applied to the full response.
    for (const name of CONDITIONS) delete req.headers[name];
    this.tap = new Tap(res, this);
    this.#watch = target.isWrapped ? new SendWatch(res) : undefined;
    Object.assign(res, { [LEAD]: this });
    res.once('close', () => this.#onClose());
  }

  /** The response is for this request alone. The waiters go and run the handler for themselves. */
  refuse(reason: string): void {
    if (this.#isOver) return;
    this.#reason = reason;
    // Nothing is protected while the marker stands, so it is short. Once it is known to be no accident, it lasts long
    // enough to be renewed ahead of its expiry: under steady traffic no request then queues again.
    const isHabit = this.#old?.kind === 'pass' && reason !== 'error';
    const renewableMs = Math.min(4 * Math.round(performance.now() - this.#startedAt), LONGEST_PASS_MS);
    const lifeMs = Math.max(PASS_MS, isHabit ? renewableMs : 0);
    if (this.#isGone) this.#abdicate();
    else this.#end(() => this.#resolve({ kind: 'pass', reason, lifeMs }));
  }

  /** The handler threw, or passed an error to `next`. */
  fail(error: unknown): void {
    this.#error = error;
    if (this.#head) this.refuse('error');
  }

  /** The cache has answered this request's call, so nothing will come to take the place of a failure. */
  standAlone(): void {
    this.#mayHold = false;
  }

  onHead(head: Head): void {
    const res = this.#res;
    const { status, headers } = head;
    this.#head = head;
    for (const name of CONDITIONS) if (name in this.#request) this.#req.headers[name] = this.#request[name];

    if (!this.#isOver && (status >= 500 || this.#error !== undefined)) this.#onFailure(status);
    this.#judge(headers);
    if (head.written.some((name) => nonces(name, headers[name.toLowerCase()]).length > 0)) this.refuse('nonce');
    if (Number(headers['content-length']) > this.config.maxBodyBytes) this.refuse('too-large');
    // With its client gone, a handler may cut its response short. Only a stated length shows that it did not.
    if (headers['content-length'] === undefined && !this.#isOver) {
      if (this.#isGone) this.#abdicate();
      else this.#timer = setTimeout(() => this.refuse('stream'), STREAM_AFTER_MS).unref();
    }

    const detail = this.#reason === undefined ? '' : `; detail=${this.#reason}`;
    res.appendHeader('Cache-Status', `herdgate; fwd=${this.#old?.kind === 'response' ? 'stale' : 'miss'}${detail}`);
    if (!this.tap.isHolding) revalidate(this.#request, res);
  }

  /** Earlier middleware has had its last word, which is when a session sets its cookie. */
  onSent(): void {
    if (this.#isOver) return;
    this.#sent = snapshot(this.#res);
    this.#judge(this.#sent);
    if (![this.#head?.status, 304].includes(this.#res.statusCode)) this.refuse('status');
    this.#finish();
  }

  onData(chunk: string | Uint8Array, encoding: BufferEncoding | undefined): boolean {
    if (this.#isOver) return false;
    this.#bytes += Buffer.byteLength(chunk, encoding);
    if (this.#bytes > this.config.maxBodyBytes) this.refuse('too-large');
    // A copy, since the handler may use its buffer again.
    else this.#chunks.push(typeof chunk === 'string' ? Buffer.from(chunk, encoding) : Buffer.from(chunk));
    // One slow client must not hold up those who wait for its response.
    return !this.#isOver;
  }

  onEnd(): void {
    this.#hasEnded = true;
    // Node writes no head to a client that has gone, so the hooks of earlier middleware have not run.
    if (this.#isGone && !this.#isOver && !this.#res.headersSent) this.#res.writeHead(this.#res.statusCode);
    this.#finish();
  }

  #judge(headers: OutgoingHttpHeaders): void {
    const verdict = this.config.rule((this.#head as Head).status, headers);
    if (typeof verdict === 'string') {
      this.refuse(verdict);
      return;
    }
    this.#lifeMs = verdict.lifeMs;
    if (!verdict.mayGoStale) this.#settings.staleMs = this.#settings.staleIfErrorMs = 0;
  }

  #onFailure(status: number): void {
    if (this.#isGone || (this.#old?.kind !== 'response' && this.config.fallback === undefined)) {
      this.refuse('error');
      return;
    }
    // An old copy would have to go through wrappers that have been used already.
    if (this.#mayHold && this.#watch === undefined) this.tap.hold();
    const error = new HandlerError(`The handler failed, with status ${status}`, { cause: this.#error });
    this.#end(() => this.#reject(error));
  }

  #finish(): void {
    const head = this.#head;
    const sent = this.#sent;
    if (this.#isOver || !this.#hasEnded || head === undefined || sent === undefined) return;
    const body = this.#req.method === 'HEAD' ? undefined : Buffer.concat(this.#chunks);
    if (body && Number(head.headers['content-length'] ?? body.length) !== body.length) {
      this.refuse('wrong-length');
      return;
    }
    if (this.#watch?.isUnchanged(body) === false) {
      this.refuse('rewritten');
      return;
    }
    const { earlier } = this.tap;
    const sending = this.#watch?.sending;
    const stored = store({ request: this.#request, earlier, head, sent, body, sending, lifeMs: this.#lifeMs });
    this.#end(() => this.#resolve(stored));
  }

  /**
   * Most handlers finish without their client, and their work is worth waiting for: clients give up when the database
   * is slow, which is the worst time to start again. One that stays silent is treated like a process that died.
   */
  #onClose(): void {
    if (this.#isOver) return;
    this.#isGone = true;
    if (this.#head) this.#abdicate();
    else this.#timer = setTimeout(() => this.#abdicate(), this.config.core.config.leaseMs).unref();
  }

  #abdicate(): void {
    this.#end(() => this.#reject(this.#settings.signal?.reason));
  }

  #end(settle: () => void): void {
    this.#isOver = true;
    this.#chunks.length = 0;
    clearTimeout(this.#timer);
    settle();
  }
}
