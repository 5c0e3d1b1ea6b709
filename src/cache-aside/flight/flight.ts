import { UsageError } from '../../base/errors.js';
import { MAX_TIMER_MS } from '../../base/options.js';
import { Sleeper } from '../../rebuild-lock/lease/sleeper.js';
import type { Core } from '../core.js';
import { OverloadedError } from '../errors.js';
import type { Reading, Wanted } from '../redis/reader.js';
import type { Entry } from '../tiers/entry.js';
import type { Write } from '../tiers/journal.js';
import { Batch } from './batch.js';
import type { Caller } from './caller.js';
import { Contest } from './contest.js';
import { type Limiter, MAX_QUEUED_LOADS } from './limiter.js';
import { Rebuild } from './rebuild.js';
import { Waitlist } from './waitlist.js';

const MAX_REREADS = 2;

/** Everything that one process does for one key that memory cannot serve. It goes round until no caller is left. */
export class Flight implements Wanted {
  readonly id: string;
  readonly key: string;
  readonly waitlist: Waitlist;
  /** Resolves when the flight has ended and holds no lease. */
  landed: Promise<void> | undefined;
  readonly #core: Core;
  /** The entry that a caller was elected to refresh. It is no hit for this flight, though it is fresh. */
  readonly #refreshing: Entry | undefined;
  #writtenAt = 0;
  #rereads = 0;
  #sleeper: Sleeper | undefined;
  #contest: Contest | undefined;
  #rebuild: Rebuild | undefined;
  /** The batch that waits to hear whether this flight wins. */
  #batch: Batch | undefined;

  constructor(core: Core, { id, key }: { id: string; key: string }, old: Entry | undefined) {
    this.id = id;
    this.key = key;
    this.waitlist = new Waitlist(core, this, old);
    this.#core = core;
    this.#refreshing = old;
  }

  get known(): Entry | undefined {
    return this.waitlist.old;
  }

  get tags(): readonly string[] {
    return this.waitlist.candidate?.call.tags ?? [];
  }

  /** `firstReading` is a read that is already under way. */
  start(firstReading: Promise<Reading | undefined> | undefined): void {
    this.landed = this.#run(firstReading);
  }

  join(caller: Caller): void {
    if (this.#core.loading?.includes(this.id) || this.#rebuild?.isReenteredBy(caller)) {
      const message = 'The loader re-entered the cache for its own key, and would wait for itself';
      caller.fail(new UsageError('REENTRANT_CALL', message, { key: this.key }));
    } else {
      this.waitlist.add(caller);
    }
  }

  wake(): void {
    this.#sleeper?.wake();
  }

  /** Notices may have been lost. */
  onHearingChanged(): void {
    if (this.#rebuild) this.waitlist.confirmOld();
    else this.wake();
  }

  /** Returns whether the flight is now of no use to later callers, because its load began before the write. */
  onWrite({ keepStale }: Write, at: number): boolean {
    this.#writtenAt = at;
    if (keepStale) this.waitlist.old?.expire(at);
    else this.waitlist.dropOld();
    if (this.#rebuild) this.#rebuild.isOverruled = true;
    else this.waitlist.stopWaiting();
    this.wake();
    return this.#rebuild !== undefined;
  }

  close(reason: Error): void {
    this.waitlist.reject(reason);
    this.#rebuild?.close(reason);
    this.wake();
  }

  /** Each round reads Redis, contends for the lease, and then rebuilds or waits. */
  async #run(firstReading: Promise<Reading | undefined> | undefined): Promise<void> {
    const core = this.#core;
    let pending = firstReading;
    try {
      for (let candidate = this.waitlist.candidate; candidate; candidate = this.waitlist.candidate) {
        this.#holdBatchOf(candidate);
        this.#sleeper?.reset();
        const reading = await (pending ?? core.store?.read(this) ?? core.pacer.turn());
        pending = undefined;
        if (reading ? this.#serveReading(reading) : this.#serveMemory()) continue;
        this.waitlist.offerOld();
        const pauseMs = await this.#contend(reading ?? undefined);
        if (!core.flights.isCurrent(this)) break;
        if (pauseMs === 0) continue;
        this.#holdBatchOf(undefined);
        await this.#sleeper?.sleep(pauseMs);
      }
    } catch (error) {
      this.waitlist.reject(error);
    }
    this.#holdBatchOf(undefined);
    core.flights.land(this);
  }

  /** Takes in what Redis had. Returns whether that ends the round. */
  #serveReading({ entry, sentAt }: Reading): boolean {
    const { journal, memory, failures } = this.#core;
    if (entry === undefined) return false;
    const now = performance.now();
    const { expiresAt } = entry;
    const isFresh = now < expiresAt;
    // A write came between the request and its reply. Only callers from before the request may have the entry.
    if (this.#writtenAt > sentAt || !journal.check(entry) || (isFresh && entry.expiresAt !== expiresAt)) {
      if (isFresh) this.waitlist.deliver(entry, 'redis', sentAt);
      // A stale one is worth asking for again, but steady writes must not keep the flight from rebuilding.
      return isFresh || this.#rereads++ < MAX_REREADS;
    }
    this.waitlist.old = entry;
    memory?.put(this.id, entry);
    const isHit = isFresh && !this.#refreshes(entry, now);
    if (isHit) {
      failures.forget(this.id);
      this.waitlist.standIn = undefined;
      this.waitlist.deliver(entry, 'redis');
    }
    memory?.settle(this.id, entry);
    return isHit;
  }

  /** Without Redis, only a `set` in this process can have supplied a value. */
  #serveMemory(): boolean {
    const now = performance.now();
    const entry = this.#core.memory?.usable(this.id, now);
    if (entry === undefined || now >= entry.expiresAt || this.#refreshes(entry, now)) return false;
    this.waitlist.standIn = undefined;
    this.waitlist.deliver(entry, 'memory');
    return true;
  }

  #refreshes(entry: Entry, now: number): boolean {
    if (now < entry.refreshAfter && this.#refreshing === undefined) return false;
    if (!this.waitlist.candidate?.call.settings.earlyRefresh) return false;
    return entry.value === this.#refreshing?.value || entry.elects(now);
  }

  /** Takes a slot, then the lease, and rebuilds. If another process has the lease, says how long to wait. */
  async #contend(reading: Reading | undefined): Promise<number> {
    // An HTTP handler takes no slot: the loads that it makes in turn would wait for the one that it holds.
    const limiter = this.waitlist.candidate?.call.settings.foreground ? undefined : this.#core.limiter;
    const slot = limiter && (await this.#takeSlot(limiter));
    try {
      if (limiter && (!slot?.isGranted || (!reading && this.#serveMemory()))) return 0;
      this.#contest ??= new Contest(this.#core, this);
      // A wake-up can overtake the claim's reply.
      this.#sleeper ??= new Sleeper();
      const verdict = await this.#contest.enter(reading);
      if (verdict.kind !== 'load') return verdict.kind === 'wait' ? verdict.pauseMs : 0;

      this.#rebuild = new Rebuild(this.#core, this.waitlist, verdict.winner, verdict.lease);
      this.waitlist.startWaiting(verdict.winner);
      this.#holdBatchOf(undefined);
      await this.#rebuild.run();
      this.#rebuild = this.#contest = undefined;
      return 0;
    } finally {
      slot?.leave();
    }
  }

  async #takeSlot(limiter: Limiter): Promise<{ isGranted: boolean; leave(): void } | undefined> {
    const owner = this.#batch ?? this;
    const wake = (): void => this.wake();
    if (!limiter.enter(owner, wake)) {
      this.waitlist.giveUp(new OverloadedError(this.key, MAX_QUEUED_LOADS));
      return undefined;
    }
    this.#sleeper ??= new Sleeper();
    while (!limiter.hasSlot(owner) && this.waitlist.candidate) {
      this.#holdBatchOf(undefined);
      this.#sleeper.reset();
      this.waitlist.startWaiting();
      await this.#sleeper.sleep(MAX_TIMER_MS);
    }
    this.#holdBatchOf(this.waitlist.candidate);
    return { isGranted: limiter.hasSlot(owner), leave: () => limiter.leave(owner, wake) };
  }

  #holdBatchOf(candidate: Caller | undefined): void {
    const loader = candidate?.call.loader;
    const batch = loader instanceof Batch ? loader : undefined;
    if (batch === this.#batch) return;
    batch?.count(1);
    this.#batch?.count(-1);
    this.#batch = batch;
  }
}
