import type { Postponed } from '../../base/postponer.js';
import { Watchdog, type Watched } from '../../rebuild-lock/lease/watchdog.js';
import type { Core } from '../core.js';
import { draftOf } from '../draft.js';
import type { Claims, Committed, Ending, Lease } from '../redis/claims.js';
import type { Draft } from '../redis/format.js';
import { Entry } from '../tiers/entry.js';
import { Value } from '../values/value.js';
import { Batch } from './batch.js';
import type { Caller } from './caller.js';
import { Context } from './context.js';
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
  #postponed: Postponed | undefined;
  #watchdog: Watchdog | undefined;

  constructor(core: Core, waitlist: Waitlist, winner: Caller, lease: Lease | undefined) {
    this.#core = core;
    this.#waitlist = waitlist;
    this.#winner = winner;
    this.#lease = lease;
    this.#beganAt = core.journal.moment();
  }

  async run(): Promise<void> {
    const { pacer, journal, codec, reporter } = this.#core;
    this.#startWatchdog();
    const loaded = await this.#startLoad();
    const endedAt = journal.moment();
    const turn = pacer.turn();
    if (turn) await turn;
    this.#stopWatchdog();
    if (loaded.outcome !== 'success') return this.#endWithError(loaded);

    let draft: Draft;
    let value: Value;
    try {
      draft = draftOf(codec, loaded.result, this.#winner.call, loaded.link);
      value = new Value(codec, draft.text);
    } catch (error) {
      // A mistake in the program, which neither an old value nor a fallback should hide.
      return this.#endWithError({ ...loaded, outcome: 'answer', result: error });
    }

    let committed: Committed | undefined;
    let isRefused = false;
    try {
      if (this.#lease) {
        committed = await this.#commit(this.#lease, draft);
        isRefused = committed === undefined;
      }
    } catch (error) {
      reporter.storeError(error);
    }
    const entry = this.#entryOf(value, draft, committed, endedAt);
    this.#endWithValue(entry, isRefused || this.#overruledSince(entry.since), endedAt);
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

  #startWatchdog(): void {
    const lease = this.#lease;
    if (lease === undefined) return;
    this.#postponed = this.#core.postponer.add(() => {
      this.#watchdog = new Watchdog(this, this.#core.config.leaseMs, lease.requestedAt);
    });
  }

  #stopWatchdog(): void {
    if (this.#watchdog) this.#watchdog.stop();
    else if (this.#postponed) this.#core.postponer.cancel(this.#postponed);
  }

  #startLoad(): Promise<Loaded> {
    const { id, key, loader, settings } = this.#winner.call;
    if (loader instanceof Batch) return loader.load(this.#winner, this.#waitlist);
    const load = new Load(this.#core, this.#winner);
    this.#load = load;
    const old = this.#waitlist.old && this.#waitlist.usableOld(performance.now(), EVER);
    load.run([id], loader, new Context(key, load.abort, old, settings.shareValues));
    this.#waitlist.link = load.link;
    return load.ended;
  }

  /**
   * Redis is the judge, since the notice of a write from before the claim can arrive after it.
   * Only a write that Redis has not got has to be brought to its attention.
   */
  #commit(lease: Lease, draft: Draft): Promise<Committed | undefined> {
    return this.#claims.commit(lease, draft, !this.#core.store?.isTrusted && this.#overruledSince(this.#beganAt));
  }

  #entryOf(
    value: Value,
    { ttlMs, keepMs, tags, link }: Draft,
    committed: Committed | undefined,
    endedAt: number,
  ): Entry {
    const storedAt = committed?.sentAt ?? endedAt;
    const loadMs = storedAt - this.#beganAt;
    // Not the time of the commit: the stamps are checked before it, and a tag's notice can arrive in between.
    const since = committed ? endedAt : this.#beganAt;
    return new Entry(value, { version: committed?.version ?? '', since, storedAt, ttlMs, keepMs, loadMs, tags, link });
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
