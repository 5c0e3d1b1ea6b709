import type { AsyncResource } from 'node:async_hooks';
import type { OutgoingHttpHeaders } from 'node:http';
import { ignore } from '../../base/errors.js';
import { isAnswer } from '../../cache-aside/load/outcome.js';
import type { Mount } from './mount.js';
import { isFailure, type Permit } from './policy.js';
import type { Head, OuterRun, Port, Ruling, Run } from './port.js';
import { Reads } from './reads.js';
import { isNotModified } from './reply.js';
import { nonces, type Outcome, store, variantOf } from './stored.js';

/** A body of no stated length that takes longer than this is a stream. */
const STREAM_AFTER_MS = 1000;
const PASS_MS = 1000;
const LONGEST_PASS_MS = 10_000;
/** The share of `loadTimeoutMs` for which a handler whose client has left is awaited. */
const PATIENCE = 0.95;

/** Tells the cache that a request's client has left. The name marks it as no failure. */
export const CLIENT_GONE = Object.assign(new Error('The client closed the connection'), { name: 'AbortError' });

/** The handler threw, or answered with a status that means trouble. */
export class HandlerError extends Error {
  override readonly name = 'HandlerError';
}

/** What a request brings to each of its calls to the cache. */
export interface Visit {
  tags: readonly string[];
  /** Aborts if its client leaves while it waits. */
  signal: AbortSignal;
  /** Its own async context, outside any load. */
  context: AsyncResource;
}

/** The one request whose handler runs for all. Its response goes to its own client, and is recorded on the way. */
export class Recorder implements OuterRun {
  /** Rejects with `HandlerError`, or with `CLIENT_GONE` if the client left and the handler gave nothing of use. */
  readonly outcome: Promise<Outcome>;
  readonly reads: Reads;
  readonly tags: readonly string[];
  /** The handler's response is being kept from its client, until the cache says whether it has a better one. */
  isHolding = false;
  readonly #mount: Mount;
  readonly #port: Port;
  readonly #context: AsyncResource;
  readonly #old: Outcome | undefined;
  readonly #startedAt: number;
  readonly #chunks: Uint8Array[] = [];
  #bytes = 0;
  #innerCalls = 0;
  #thrown: { error: unknown } | undefined;
  #head: Head | undefined;
  #sent: OutgoingHttpHeaders | undefined;
  #permit: Permit = { lifeMs: 0 };
  #end: Parameters<Run['onEnd']> | undefined;
  #isSettled = false;
  #mayHold: boolean;
  #reason: string | undefined;
  #timer: NodeJS.Timeout | undefined;
  #resolve: (outcome: Outcome) => void = ignore;
  #reject: (error: unknown) => void = ignore;

  constructor(mount: Mount, port: Port, { tags, context }: Visit, old: Outcome | undefined) {
    this.#context = context;
    this.#mount = mount;
    this.#port = port;
    this.tags = tags;
    this.#old = old;
    this.#startedAt = mount.engine.clock.now();
    this.#mayHold = port.canReplace && (old?.kind === 'response' || mount.options.fallback !== undefined);
    this.reads = new Reads(mount.audience, port.headers, (name) => port.field(name));
    this.outcome = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    port.onGone(() => this.#onGone());
  }

  get settled(): Promise<void> {
    return this.outcome.then(ignore, ignore);
  }

  get isFront(): boolean {
    return this.#mount.audience === 'front';
  }

  aside<T>(task: () => T): T {
    return this.reads.pause(() => this.#context.runInAsyncScope(task));
  }

  waitFor(innerCall: Promise<void>): void {
    this.#innerCalls++;
    innerCall.then(() => {
      this.#innerCalls--;
      this.#finish();
    });
  }

  /** The cache has answered this request's call, so nothing will come to take the place of a failure. */
  standAlone(): void {
    this.#mayHold = false;
  }

  /** The waiters go and run the handler for themselves: all, or those who agree with this request on `vary`. */
  refuse(reason: string, vary: string[] = []): void {
    if (this.#isSettled) return;
    this.#reason = reason;
    this.#mount.explain(reason);
    // The watch ends here, so a cache further out cannot know what else the handler reads.
    this.#port.outer?.refuse('nested');
    // Nothing is protected while the marker stands, so it is short. Once it is known to be no accident, it lasts long
    // enough to be renewed ahead of its expiry: under steady traffic no request then queues again.
    const renewableMs = Math.min(4 * Math.round(this.#elapsedMs()), LONGEST_PASS_MS);
    const lifeMs = Math.max(PASS_MS, this.#old?.kind === 'pass' ? renewableMs : 0);
    const variant = variantOf(vary, (name) => this.reads.valueOf(name));
    if (this.#port.isGone) this.#abdicate();
    else this.#settle(() => this.#resolve({ kind: 'pass', reason, lifeMs, vary, variant }));
  }

  onError(error: unknown): void {
    this.#port.outer?.onError(error);
    this.#thrown ??= { error };
    if (this.#head) this.#fail(this.#head.status);
  }

  onHead(head: Head): Ruling {
    const { status, headers } = head;
    this.#head = head;
    this.#judgeStatus(status);
    this.#judge(headers);
    if (head.written.some((name) => nonces(name, headers[name.toLowerCase()]).length > 0)) this.refuse('nonce');
    if (Number(headers['content-length']) > this.#mount.options.maxBodyBytes) this.refuse('too-large');
    if (!head.isWhole && !this.#isSettled) this.#awaitBody(headers['content-length'] !== undefined);

    const detail = this.#reason === undefined ? '' : `; detail=${this.#reason}`;
    const cacheStatus = `herdgate; fwd=${this.#old?.kind === 'response' ? 'stale' : 'miss'}${detail}`;
    if (this.isHolding) return { action: 'hold', cacheStatus };
    return { action: isNotModified(this.reads.headers, status, headers) ? 'not-modified' : 'send', cacheStatus };
  }

  onSent(status: number, headers: OutgoingHttpHeaders): void {
    if (this.#isSettled) return;
    this.#sent = headers;
    this.#judge(headers);
    if (status !== this.#head?.status && status !== 304) this.refuse('status');
    this.#finish();
  }

  onData(chunk: Uint8Array): boolean {
    if (this.#isSettled) return false;
    this.#bytes += chunk.length;
    if (this.#bytes > this.#mount.options.maxBodyBytes) this.refuse('too-large');
    // A copy, since the handler may use its buffer again.
    else this.#chunks.push(Buffer.from(chunk));
    return !this.#isSettled;
  }

  onEnd(...end: Parameters<Run['onEnd']>): void {
    this.#end = end;
    this.reads.stop();
    this.#finish();
  }

  /** An error handler can answer with any status. Only a 4xx that the error itself asks for is an answer to keep. */
  #judgeStatus(status: number): void {
    const isUnexpected = this.#thrown !== undefined && !isAnswer(this.#thrown.error);
    if (isFailure(status) || (isUnexpected && status < 300)) this.#fail(status, this.#mayHold);
    else if (isUnexpected || (this.#thrown && status < 400)) this.refuse('error');
  }

  #judge(headers: OutgoingHttpHeaders): void {
    if (this.#isSettled) return;
    const verdict = this.#mount.rule((this.#head as Head).status, headers);
    if (typeof verdict === 'string') this.refuse(verdict);
    else this.#permit = verdict;
    this.#judgeReads();
  }

  #judgeReads(): void {
    const { refusal, vary } = this.reads.findings();
    if (refusal) this.refuse(refusal, vary);
  }

  /** No marker is left: it would send every waiter to a source that is in trouble. They take turns. */
  #fail(status: number, shouldHold = false): void {
    if (this.#isSettled) return;
    this.#reason = 'error';
    const error = new HandlerError(`The handler failed, with status ${status}`, { cause: this.#thrown?.error });
    // A handler may fail just because its client has left.
    const { isGone } = this.#port;
    this.isHolding = shouldHold && !isGone;
    this.#settle(() => this.#reject(isGone ? CLIENT_GONE : error));
  }

  /** With its client gone, a handler may cut a body short or never end it. Only a stated length shows that it did not. */
  #awaitBody(hasLength: boolean): void {
    if (this.#port.isGone) this.#after(hasLength ? STREAM_AFTER_MS : undefined, () => this.#abdicate());
    else if (!hasLength) this.#after(STREAM_AFTER_MS, () => this.refuse('stream'));
  }

  #finish(): void {
    const [head, sent, end] = [this.#head, this.#sent, this.#end];
    if (head === undefined || sent === undefined || end === undefined || this.#innerCalls > 0) return;
    this.#judgeReads();
    if (this.#isSettled) return;
    const body = this.#port.method === 'HEAD' ? undefined : Buffer.concat(this.#chunks);
    const [sending, isFaithful] = end;
    const recording = { reads: this.reads, head, sent, body, sending, permit: this.#permit };
    const stored = isFaithful?.(body) === false ? 'rewritten' : store(recording);
    if (typeof stored === 'string') this.refuse(stored);
    else this.#settle(() => this.#resolve(stored));
  }

  /**
   * Most handlers finish without their client, and their work is worth waiting for: clients give up when the database
   * is slow, which is the worst time to start again. One that stays silent hands over before the waiters time out.
   */
  #onGone(): void {
    if (this.#isSettled || this.#end || this.#head?.isWhole) return;
    const patienceMs = PATIENCE * this.#mount.settings.loadTimeoutMs - this.#elapsedMs();
    this.#after(this.#head ? undefined : Math.max(0, patienceMs), () => this.#abdicate());
  }

  /** `undefined` means now. */
  #after(ms: number | undefined, task: () => void): void {
    clearTimeout(this.#timer);
    if (ms === undefined) task();
    else this.#timer = setTimeout(task, ms).unref();
  }

  #abdicate(): void {
    this.#settle(() => this.#reject(CLIENT_GONE));
  }

  #settle(settle: () => void): void {
    this.#isSettled = true;
    this.#chunks.length = 0;
    clearTimeout(this.#timer);
    this.reads.stop();
    settle();
  }

  #elapsedMs(): number {
    return this.#mount.engine.clock.now() - this.#startedAt;
  }
}
