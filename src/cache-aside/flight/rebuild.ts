import type { LazyAbort } from '../../base/abort.js';
import { Watchdog, type Watched } from '../../rebuild-lock/lease/watchdog.js';
import type { LoaderContext } from '../api.js';
import type { Core } from '../core.js';
import type { Claims, Ending, Lease } from '../redis/claims.js';
import type { Draft } from '../redis/format.js';
import { lifeOf } from '../settings.js';
import { Entry } from '../tiers/entry.js';
import { Value } from '../values/value.js';
import { Batch } from './batch.js';
import type { Caller } from './caller.js';
import { Load, type Loaded } from './load.js';
import type { Waitlist } from './waitlist.js';

const EVER = Number.POSITIVE_INFINITY;

/**
 * The winner's part: run the loader under the lease, commit, and answer the callers. Without a lease, this process's
 * own journal decides whether a write has overruled the result.
 */
export class Rebuild implements Watched {
  /** A write to the key was seen during the load. Later ones go to the flight that replaced this one. */
  isOverruled = false;
  readonly #core: Core;
  readonly #waitlist: Waitlist;
  readonly #winner: Caller;
  readonly #lease: Lease | undefined;
  readonly #beganAt: number;
  #load: Load | undefined;

  constructor(core: Core, waitlist: Waitlist, winner: Caller, lease: Lease | undefined) {
    this.#core = core;
    this.#waitlist = waitlist;
    this.#winner = winner;
    this.#lease = lease;
    this.#beganAt = core.journal.moment();
  }

  async run(): Promise<void> {
    const { config, pacer, postponer, journal } = this.#core;
    const lease = this.#lease;
    let watchdog = undefined as Watchdog | undefined;
    const watching =
      lease &&
      postponer.add(() => {
        watchdog = new Watchdog(this, config.leaseMs, lease.requestedAt);
      });
    const loaded = await this.#startLoad();
    const endedAt = journal.moment();
    const turn = pacer.turn();
    if (turn) await turn;
    if (watchdog) watchdog.stop();
    else if (watching) postponer.cancel(watching);
    if (loaded.outcome !== 'success') return this.#endWithError(loaded);

    const { key, settings, tags } = this.#winner.call;
    let draft: Draft;
    let value: Value;
    try {
      const { ttlMs, keepMs } = lifeOf(loaded.result, settings);
      draft = { text: this.#core.codec.encode(loaded.result, key), ttlMs, keepMs, tags, link: loaded.link };
      value = new Value(this.#core.codec, draft.text);
    } catch (error) {
      // A mistake in the program, which neither an old value nor a fallback should hide.
      return this.#endWithError({ ...loaded, outcome: 'answer', result: error });
    }

    let version = '';
    let storedAt = endedAt;
    let isRefused = false;
    if (this.#lease) {
      // Redis is the judge, since the notice of a write from before the claim can arrive after it.
      // Only a write that Redis has not got has to be brought to its attention.
      const overruled = !this.#core.store?.isTrusted && this.#overruledSince(this.#beganAt);
      try {
        const committed = await this.#claims.commit(this.#lease, draft, overruled);
        if (committed) ({ version, sentAt: storedAt } = committed);
        else isRefused = true;
      } catch (error) {
        this.#core.reporter.storeError(error);
      }
    }
    const { ttlMs, keepMs, link } = draft;
    // Not the time of the commit: the stamps are checked before it, and a tag's notice can arrive in between.
    const since = version ? endedAt : this.#beganAt;
    const entry = new Entry(value, {
      version,
      since,
      storedAt,
      ttlMs,
      keepMs,
      loadMs: storedAt - this.#beganAt,
      tags,
      link,
    });
    this.#endWithValue(entry, isRefused || this.#overruledSince(since), endedAt);
  }

  /** A caller joined. True if that is the loader itself, which passed its own signal on. */
  isReenteredBy({ call }: Caller): boolean {
    if (this.#load === undefined) return false;
    this.#load.hadJoiners = true;
    return call.settings.signal !== undefined && this.#load.abort.owns(call.settings.signal);
  }

  close(reason: Error): void {
    const { loader } = this.#winner.call;
    (loader instanceof Batch ? loader : this.#load)?.cancel('closed', reason);
  }

  renew(): Promise<boolean> {
    return this.#claims.renew(this.#lease as Lease);
  }

  /** A lost lease does not stop the loader: the commit finds out, and its callers can still use the value. */
  onRenewal(outcome: string, error: unknown): void {
    if (outcome === 'failed') this.#core.reporter.storeError(error);
  }

  get #claims(): Claims {
    return this.#core.store?.claims as Claims;
  }

  #startLoad(): Promise<Loaded> {
    const { id, key, loader, settings } = this.#winner.call;
    if (loader instanceof Batch) return loader.load(this.#winner, this.#waitlist);
    const load = new Load(this.#core, this.#winner);
    this.#load = load;
    load.run([id], loader, new Context(key, load.abort, this.#waitlist, settings.shareValues));
    this.#waitlist.link = load.link;
    return load.ended;
  }

  #overruledSince(since: number): boolean {
    const { id, tags } = this.#winner.call;
    return this.isOverruled || this.#core.journal.overrules(id, tags, since);
  }

  #endWithValue(entry: Entry, isOverruled: boolean, endedAt: number): void {
    const { memory, failures, journal, reporter } = this.#core;
    const { id, key, settings } = this.#winner.call;
    const { ttlMs, version, since } = entry;
    failures.forget(id);
    if (isOverruled && !version) reporter.commitRefused(key, settings.name);
    if (!isOverruled) {
      this.#waitlist.old = ttlMs > 0 ? entry : undefined;
      if (ttlMs > 0) memory?.put(id, entry);
      else memory?.delete(id);
    }
    // A caller who began before the load did cannot have seen the write that overruled it. The others go again.
    const mayBeOld = isOverruled || (!version && journal.predatesGap(since));
    // The commit's reply can take longer than the TTL.
    const freshUntil = ttlMs > 0 ? entry.expiresAt : endedAt;
    this.#waitlist.deliver(entry, 'joined', Math.min(mayBeOld ? since : EVER, freshUntil));
    this.#waitlist.stopWaiting();
    memory?.settle(id, entry);
  }

  async #endWithError({ outcome, result: error }: Loaded): Promise<void> {
    const { memory, failures, journal, reporter } = this.#core;
    const { id, settings } = this.#winner.call;
    // A foreground loader that gives up along with its caller says nothing about the key. It is the next caller's turn.
    const hasLeft = settings.foreground && settings.signal?.aborted === true && error === settings.signal.reason;
    const ending: Ending = hasLeft || outcome === 'closed' ? 'unused' : outcome === 'answer' ? outcome : 'failure';
    const wasOwner = await (this.#lease &&
      this.#claims.release(this.#lease, ending).catch((cause) => reporter.storeError(cause)));
    if (hasLeft) return this.#waitlist.stopWaiting();
    if (ending === 'failure') await this.#waitlist.confirmOld();
    const isOverruled = wasOwner === false || this.#overruledSince(this.#beganAt);
    const cutoff = isOverruled || (!wasOwner && journal.predatesGap(this.#beganAt)) ? this.#beganAt : EVER;
    if (ending === 'failure') {
      if (!this.isOverruled) failures.record(id, error, this.#beganAt, journal.moment());
      this.#waitlist.giveUp(error, cutoff);
    } else {
      if (!this.isOverruled) {
        failures.forget(id);
        memory?.delete(id);
      }
      this.#waitlist.old = undefined;
      this.#waitlist.reject(error, cutoff);
    }
    this.#waitlist.stopWaiting();
  }
}

class Context implements LoaderContext {
  readonly key: string;
  readonly #abort: LazyAbort;
  readonly #old: Entry | undefined;
  readonly #share: boolean;
  #stale: { value: unknown } | undefined;

  constructor(key: string, abort: LazyAbort, waitlist: Waitlist, share: boolean) {
    this.key = key;
    this.#abort = abort;
    this.#old = waitlist.old && waitlist.usableOld(performance.now(), EVER);
    this.#share = share;
  }

  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  get stale(): unknown {
    this.#stale ??= { value: this.#old?.value.take(this.#share) };
    return this.#stale.value;
  }
}
