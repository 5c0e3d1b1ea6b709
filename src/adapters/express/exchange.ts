import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import { ClosedError, HerdgateError, UsageError } from '../../base/errors.js';
import type { LoaderContext } from '../../cache-aside/api.js';
import type { ResultInfo } from '../../cache-aside/events.js';
import { tagIds } from '../../cache-aside/keys.js';
import type { Settings } from '../../cache-aside/settings.js';
import type { FallbackResponse } from './api.js';
import { urlTags } from './ids.js';
import { HandlerError, Lead, type Target } from './lead.js';
import type { Config } from './options.js';
import { isConditional, prepare, prepareFallback, sendWhole, setHead } from './reply.js';
import { watchErrors } from './site.js';
import { type Outcome, suits, variantOf } from './stored.js';
import { resend } from './wrappers.js';

/** A URL's entry holds one variant, and its `Vary` leads to the others, whose `Vary` may differ in turn. */
const MAX_HOPS = 4;
const HIT = 'herdgate; hit';
const STATUS: Partial<Record<ResultInfo['source'], string>> = {
  joined: 'herdgate; fwd=miss; collapsed',
  stale: 'herdgate; hit; detail=stale',
};
const BUSY: FallbackResponse = { status: 503, headers: { 'Retry-After': '1' }, body: 'Service Unavailable' };

/** Tells the cache that a request's client has left. nginx's status for that marks it as no failure. */
const CLIENT_GONE = Object.assign(new Error('The client closed the connection'), { status: 499 });

/** Why a GET or HEAD request is one that no stored response can answer. */
export function unfit(headers: IncomingHttpHeaders): string | undefined {
  if (headers['transfer-encoding'] !== undefined || (headers['content-length'] ?? '0') !== '0') return 'request-body';
  if (headers.upgrade !== undefined && headers.upgrade !== 'h2c') return 'upgrade';
  return (headers['if-match'] ?? headers['if-unmodified-since']) === undefined ? undefined : 'precondition';
}

/** Notes on the response why the cache has no part in it. */
export function markBypass(res: ServerResponse, reason: string): void {
  if (!res.headersSent) res.setHeader('Cache-Status', `herdgate; fwd=bypass; detail=${reason}`);
}

/** One request on its way through the cache. */
export class Exchange {
  readonly req: IncomingMessage;
  readonly res: ServerResponse;
  readonly config: Config;
  readonly target: Target;
  /** Runs the handler, or with an error reports that. */
  readonly #next: (error?: unknown) => void;
  #lead: Lead | undefined;

  constructor(
    config: Config,
    req: IncomingMessage,
    res: ServerResponse,
    target: Target,
    next: (error?: unknown) => void,
  ) {
    this.req = req;
    this.res = res;
    this.config = config;
    this.target = target;
    this.#next = next;
  }

  /** The ids of the tags that the options give this request. */
  get tags(): string[] {
    const tags = tagIds(this.config.settings.tags, '', [this.req]);
    return this.target.scopes.flatMap((scope) => tags.map((tag) => scope + tag));
  }

  /** A memory hit is answered before this returns. */
  start(): void {
    const { core, settings } = this.config;
    let id = this.target.id;
    for (let hop = 0; hop < MAX_HOPS; hop++) {
      const hit = core.hit(id, this.target.url, settings);
      if (hit === undefined) break;
      const outcome = hit.take() as Outcome;
      const other = this.#otherVariant(outcome);
      if (other === undefined) {
        this.#answer(outcome, performance.now() - hit.entry.storedAt, HIT);
        return;
      }
      id = `${this.target.id}\n${other}`;
    }
    this.#fetch(id)
      .catch((error) => this.#degrade(error))
      .catch((error) => this.#fail(error));
  }

  async #fetch(firstId: string): Promise<void> {
    const { req, res } = this;
    if (res.destroyed) return;
    const abort = new AbortController();
    res.once('close', () => abort.abort(CLIENT_GONE));
    const tags = [...urlTags(this.target.url), ...this.tags];
    // A handler may answer HEAD or Range with less than the whole, which must not take the place of the whole.
    const part = req.method === 'HEAD' ? '\nHEAD' : req.headers.range === undefined ? '' : '\nRange';
    if (part && (await this.#serveFromWhole(firstId))) return;

    let id = part ? this.target.id + part : firstId;
    for (let hop = 0; hop < MAX_HOPS; hop++) {
      const { outcome, source, ageMs } = await this.#call(id, tags, abort.signal);
      const lead = this.#lead;
      lead?.standAlone();
      if (lead && !lead.tap.isHolding) return;
      const other = this.#otherVariant(outcome);
      if (lead && (other !== undefined || outcome.kind === 'pass')) throw new HandlerError('The handler failed');
      if (other === undefined) return this.#answer(outcome, ageMs, STATUS[source] ?? HIT);
      id = `${this.target.id}${part}\n${other}`;
    }
    this.#pass('vary');
  }

  /** Answers from a full response if one is stored, and neither loads nor waits. */
  async #serveFromWhole(firstId: string): Promise<boolean> {
    const { core, settings } = this.config;
    const { url } = this.target;
    let id = firstId;
    for (let hop = 0; hop < MAX_HOPS; hop++) {
      const entry = await core.freshEntry(id, url);
      const outcome = entry?.take(true) as Outcome | undefined;
      if (entry === undefined || outcome?.kind !== 'response') break;
      const other = this.#otherVariant(outcome);
      if (other === undefined) {
        const ageMs = performance.now() - entry.storedAt;
        core.reporter.result(url, settings, core.memory ? 'memory' : 'redis', ageMs);
        this.#answer(outcome, ageMs, HIT);
        return true;
      }
      id = `${this.target.id}\n${other}`;
    }
    return false;
  }

  async #call(id: string, tags: string[], signal: AbortSignal): Promise<ResultInfo & { outcome: Outcome }> {
    const { core, settings: common } = this.config;
    signal.throwIfAborted();
    let info: ResultInfo = { source: 'memory', ageMs: 0 };
    const onResult = (result: ResultInfo): void => {
      info = result;
      common.onResult?.(result);
    };
    const settings: Settings = { ...common, signal, onResult };
    const loader = ({ stale }: LoaderContext): Promise<Outcome> => {
      this.#lead = new Lead(this, { settings, tags }, stale as Outcome | undefined);
      if (!this.config.isFront) watchErrors(this.req);
      // Off the cache's stack, where what the app throws would count as the load's error and go unseen.
      process.nextTick(this.#next);
      return this.#lead.outcome;
    };
    const outcome = (await core.call({ id, key: this.target.url, loader, settings, tags })) as Outcome;
    return { outcome, ...info };
  }

  /** The variant that this request needs, if that is not the one at hand. */
  #otherVariant(outcome: Outcome): string | undefined {
    if (outcome.kind === 'pass' || outcome.vary.length === 0) return undefined;
    const variant = variantOf(outcome.vary, this.req.headers);
    return variant === outcome.variant ? undefined : variant;
  }

  #answer(outcome: Outcome, ageMs: number, status: string): void {
    const { req, res } = this;
    if (outcome.kind === 'pass') this.#pass(outcome.reason);
    else if (this.#lead === undefined && !suits(outcome, res)) this.#pass('earlier-header');
    else if (this.#isPlain()) sendWhole(res, outcome, ageMs, status);
    else if (outcome.sending === undefined) this.#send(() => prepare(req, res, outcome, ageMs, status));
    else if (!res.headersSent) resend(setHead(res, outcome, ageMs, status), outcome.sending, outcome.body);
  }

  #isPlain(): boolean {
    if (!this.config.isFront || this.#lead !== undefined || this.res.headersSent) return false;
    const { method, headers } = this.req;
    return method === 'GET' && headers.range === undefined && !isConditional(headers);
  }

  #send(prepareBody: () => Uint8Array): void {
    if (this.#lead) this.#lead.tap.replace(prepareBody);
    // Earlier middleware, such as a timeout, can have answered while the request waited.
    else if (!this.res.headersSent) this.res.end(prepareBody());
  }

  /** Leaves the request to its own handler. */
  #pass(reason: string): void {
    if (this.#lead) {
      this.#lead.tap.release();
    } else if (!this.res.headersSent) {
      markBypass(this.res, reason);
      process.nextTick(this.#next);
    }
  }

  async #degrade(error: unknown): Promise<void> {
    const { fallback } = this.config;
    const lead = this.#lead;
    lead?.standAlone();
    if (error === CLIENT_GONE) return;
    if (error instanceof ClosedError) return this.#pass('closed');
    if (error instanceof UsageError || !(error instanceof HerdgateError || error instanceof HandlerError)) throw error;
    // A handler that is still at work keeps its response: it would throw on finding that answered.
    if (lead && !lead.tap.isHolding) return;
    if (fallback) {
      const response = await fallback(error, this.req);
      this.#send(() => prepareFallback(this.res, response, 'fallback'));
    } else if (error instanceof HerdgateError) {
      this.#send(() => prepareFallback(this.res, BUSY, error.code.toLowerCase().replace('_', '-')));
    } else {
      this.#pass('error');
    }
  }

  /** A function among the options threw, or returned nonsense. */
  #fail(error: unknown): void {
    if (this.#lead === undefined) {
      this.#next(error ?? new Error('A function among the options threw nothing'));
      return;
    }
    this.#lead.tap.release();
    process.emitWarning(error instanceof Error ? error : String(error));
  }
}
