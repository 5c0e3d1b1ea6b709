import { AsyncResource } from 'node:async_hooks';
import { ClosedError, HerdgateError, UsageError } from '../../base/errors.js';
import type { LoaderContext } from '../../cache-aside/call-api.js';
import type { ResultInfo } from '../../cache-aside/events.js';
import { tagIds } from '../../cache-aside/keys.js';
import type { Settings } from '../../cache-aside/settings.js';
import type { FallbackResponse } from './api.js';
import { markOf } from './fields.js';
import { hasLostText, urlTags } from './keys.js';
import type { Mount } from './mount.js';
import type { Port } from './port.js';
import { CLIENT_GONE, HandlerError, Recorder, type Visit } from './recorder.js';
import { fallbackReply, replyFrom } from './reply.js';
import { type Outcome, suits, variantOf } from './stored.js';
import { locate, type Target, UNSCOPED } from './target.js';

/** A URL's entry holds one variant, and what that varies on leads to the others, which may vary on more in turn. */
const MAX_HOPS = 4;
const HIT = 'herdgate; hit';
const STATUS: Partial<Record<ResultInfo['source'], string>> = {
  joined: 'herdgate; fwd=miss; collapsed',
  stale: 'herdgate; hit; detail=stale',
};
const BUSY: FallbackResponse = { status: 503, headers: { 'Retry-After': '1' }, body: 'Service Unavailable' };

/** Answers a GET or HEAD request from the cache or by its handler. A memory hit is answered before this returns. */
export function serve(mount: Mount, port: Port): void {
  try {
    const target = locate(mount, port);
    if (typeof target === 'string') pass(mount, port, target);
    else new RequestFlow(mount, port, target).start();
  } catch (error) {
    port.outer?.refuse('nested');
    port.fail(error);
  }
}

/** Leaves the request to its own handler. */
export function pass(mount: Mount, port: Port, reason: string): void {
  mount.explain(reason);
  port.outer?.refuse('nested');
  if (mount.options.ignoreQuery) port.hideQuery(mount.options.ignoreQuery);
  port.pass(`herdgate; fwd=bypass; detail=${reason}`);
}

/** One request on its way through the cache. */
class RequestFlow {
  readonly #mount: Mount;
  readonly #port: Port;
  readonly #target: Target;
  /** Set once this request's handler runs for all. */
  #recorder: Recorder | undefined;

  constructor(mount: Mount, port: Port, target: Target) {
    this.#mount = mount;
    this.#port = port;
    this.#target = target;
  }

  start(): void {
    const { engine, settings } = this.#mount;
    if (this.#port.outer) this.#limitOuter();
    let { id } = this.#target;
    for (let hop = 0; hop < MAX_HOPS; hop++) {
      const hit = engine.hit(id, this.#target.url, settings);
      if (hit === undefined) break;
      const outcome = hit.take() as Outcome;
      const other = this.#otherVariant(outcome);
      if (other === undefined) {
        this.#answer(outcome, engine.clock.roughNow() - hit.entry.storedAt, HIT);
        return;
      }
      if (!this.#admits(outcome, other)) return;
      id = `${this.#target.id}\n${other}`;
    }
    const fetched = this.#fetch(id)
      .catch((error) => this.#degrade(error))
      .catch((error) => this.#fail(error));
    this.#port.outer?.waitFor(fetched);
  }

  /** The cache closest to the handler knows best. A `frontCache` may keep a copy that is purged along with it. */
  #limitOuter(): void {
    const { outer } = this.#port;
    if (!outer?.isFront || this.#mount.audience !== 'shared' || this.#target.scopes !== UNSCOPED) {
      outer?.refuse('nested');
    } else if (this.#ownTags().some((tag) => !outer.tags.includes(tag))) {
      outer.refuse('nested-tags');
    }
  }

  async #fetch(firstId: string): Promise<void> {
    const port = this.#port;
    const target = this.#target;
    if (port.isGone) throw CLIENT_GONE;
    const abort = new AbortController();
    // Once its handler runs, the request stays until the cache has the result, and the recorder minds the client.
    port.onGone(() => this.#recorder ?? abort.abort(CLIENT_GONE));
    const ownTags = this.#ownTags();
    if (ownTags.some(hasLostText)) return this.#pass('lost-tag');
    const tags = [...urlTags(target.url, this.#mount.options.ignoreQuery !== undefined), ...ownTags];
    // A handler may answer HEAD or Range with less than the whole, which must not take the place of the whole.
    const part = port.method === 'HEAD' ? '\nHEAD' : port.headers.range === undefined ? '' : '\nRange';
    if (part && (await this.#serveFromWhole(firstId))) return;

    const visit = { tags, signal: abort.signal, context: new AsyncResource('herdgate') };
    let id = part ? target.id + part : firstId;
    for (let hop = 0; hop < MAX_HOPS; hop++) {
      const { outcome, source, ageMs } = await this.#call(id, visit);
      const recorder = this.#recorder;
      recorder?.standAlone();
      if (recorder && !recorder.isHolding) return;
      const other = this.#otherVariant(outcome);
      if (recorder && (other !== undefined || outcome.kind === 'pass')) throw new HandlerError('The handler failed');
      if (other === undefined) return this.#answer(outcome, ageMs, STATUS[source] ?? HIT);
      if (!this.#admits(outcome, other)) return;
      id = `${target.id}${part}\n${other}`;
    }
    this.#pass('vary');
  }

  /** Answers from a full response if one is stored, and neither loads nor waits. */
  async #serveFromWhole(firstId: string): Promise<boolean> {
    const { engine, settings } = this.#mount;
    const { url } = this.#target;
    let id = firstId;
    for (let hop = 0; hop < MAX_HOPS; hop++) {
      const entry = await engine.peek(id, url, settings);
      const outcome = entry?.take(true) as Outcome | undefined;
      if (entry === undefined || outcome?.kind !== 'response') break;
      const other = this.#otherVariant(outcome);
      if (other === undefined) {
        const ageMs = engine.clock.now() - entry.storedAt;
        engine.reporter.result(url, settings, engine.config.memory ? 'memory' : 'redis', ageMs);
        this.#answer(outcome, ageMs, HIT);
        return true;
      }
      id = `${this.#target.id}\n${other}`;
    }
    return false;
  }

  /** Asks the cache, with this request's handler as the loader. */
  async #call(id: string, visit: Visit): Promise<ResultInfo & { outcome: Outcome }> {
    const mount = this.#mount;
    const port = this.#port;
    const { tags, signal } = visit;
    signal.throwIfAborted();
    let info: ResultInfo = { source: 'memory', ageMs: 0 };
    const onResult = (result: ResultInfo): void => {
      info = result;
      mount.settings.onResult?.(result);
    };
    const settings: Settings = { ...mount.settings, signal, onResult };
    const isUntracked = mount.options.track === false;
    const loader = ({ stale }: LoaderContext): Promise<Outcome> => {
      if (mount.options.ignoreQuery) port.hideQuery(mount.options.ignoreQuery);
      const recorder = new Recorder(mount, port, visit, stale as Outcome | undefined);
      port.outer?.reads.follow(() => recorder.reads.findings());
      if (isUntracked) visit.context.runInAsyncScope(() => port.record(recorder));
      else port.record(recorder);
      this.#recorder = recorder;
      return recorder.outcome;
    };
    const { id: urlId, url: key, scopes } = this.#target;
    // The cached calls of an untracked handler cannot tell it to give up its slot, and could wait for that very slot.
    const isUnlimited = isUntracked || !mount.isKnownToStore(urlId);
    const outcome = (await mount.engine.call({ id, key, loader, settings, tags, scopes, isUnlimited })) as Outcome;
    if (outcome.kind === 'response') mount.noteStored(urlId);
    return { outcome, ...info };
  }

  /** The ids of the tags that the options give this request. */
  #ownTags(): string[] {
    const tags = tagIds(this.#mount.settings.tags, '', this.#port.args);
    return this.#target.scopes.flatMap((scope) => tags.map((tag) => scope + tag));
  }

  /** The variant that this request needs, if that is not the one at hand. */
  #otherVariant(outcome: Outcome): string | undefined {
    if (outcome.vary.length === 0) return undefined;
    const port = this.#port;
    const isShared = this.#mount.audience !== 'scoped';
    const variant = variantOf(outcome.vary, (name) =>
      name.startsWith('@') ? markOf(name, port.field(name), port.headers, isShared) : port.headers[name],
    );
    return variant === outcome.variant ? undefined : variant;
  }

  /** Whether the request may go on to its own variant. If not, it has been left to its handler. */
  #admits(outcome: Outcome, variant: string): boolean {
    if (outcome.kind === 'pass' || !outcome.undeclared || this.#mount.admits(outcome.undeclared, variant)) return true;
    this.#pass('variants');
    return false;
  }

  #answer(outcome: Outcome, ageMs: number, cacheStatus: string): void {
    const port = this.#port;
    if (outcome.kind === 'pass') {
      this.#pass(outcome.reason);
    } else if (this.#recorder === undefined && !suits(outcome, port)) {
      this.#pass('earlier-header');
    } else {
      port.outer?.reads.follow(() => ({ vary: outcome.vary, requestIds: [] }));
      port.send(replyFrom(outcome, port, ageMs, cacheStatus));
    }
  }

  #pass(reason: string): void {
    if (this.#recorder) this.#port.release();
    else pass(this.#mount, this.#port, reason);
  }

  /** The cache has no response for this request. */
  async #degrade(error: unknown): Promise<void> {
    const { fallback } = this.#mount.options;
    const port = this.#port;
    const recorder = this.#recorder;
    recorder?.standAlone();
    port.outer?.refuse('nested');
    if (error === CLIENT_GONE) return recorder ? port.release() : port.send(fallbackReply(BUSY, 'gone'));
    if (error instanceof ClosedError) return this.#pass('closed');
    if (error instanceof UsageError || !(error instanceof HerdgateError || error instanceof HandlerError)) throw error;
    // A handler that is still at work keeps its response: it would throw on finding that answered.
    if (recorder && !recorder.isHolding) return;
    if (fallback) port.send(fallbackReply(await fallback(error, ...port.args), 'fallback'));
    else if (error instanceof HandlerError) this.#pass('error');
    else port.send(fallbackReply(BUSY, error.code.toLowerCase().replaceAll('_', '-')));
  }

  /** A function among the options threw, or returned nonsense. */
  #fail(error: unknown): void {
    if (this.#recorder === undefined) {
      this.#port.fail(error ?? new Error('A function among the options threw nothing'));
      return;
    }
    this.#port.release();
    process.emitWarning(error instanceof Error ? error : String(error));
  }
}
