import { Sleeper } from '../../base/lease/sleeper.js';
import { OverloadedError, RebuildFailedError } from '../errors.js';
import type { Gate } from '../load/gate.js';
import type { LoadScope } from '../load/scope.js';
import type { Slot } from '../load/slot.js';
import type { LoadSource } from '../load/source.js';
import type { Entry } from '../local/entry.js';
import { EVERYONE, isWithin, judgeFailure, judgeHandOver, judgeLoad, judgeReading, NOBODY } from '../local/trust.js';
import { waitMsOf } from '../settings.js';
import { type Claim, type Lease, NO_STREAK, type Reading, readFrom, type Streak } from '../store/store.js';
import type { Caller, Need } from './caller.js';
import { type Built, type Failed, Rebuild, type RebuildParts } from './rebuild.js';
import { RemoteWait } from './remote-wait.js';
import { Waitlist, type WaitlistParts } from './waitlist.js';

/** What a flight is doing. In the first two it may want a load in a moment, and its batch waits to hear. */
type State =
  | { kind: 'reading' }
  | { kind: 'claiming' }
  | { kind: 'queued' }
  | { kind: 'waiting' }
  | { kind: 'rebuilding'; rebuild: Rebuild }
  | { kind: 'landed' };

/** What a flight uses. */
export interface FlightParts extends RebuildParts, WaitlistParts {
  readonly gate: Gate;
}

/** The other flights of this process. */
export interface Neighbours {
  /** Whether their loads of the key leave no room for another. */
  areLoading(flight: Flight): boolean;
  onLanded(flight: Flight): void;
}

/** A stale entry that a write overtook is worth reading again, but steady writes must not hold off the rebuild. */
const MAX_REREADS = 2;
/** A queued flight looks this often whether another process has stored its value, and less often in a long queue. */
const QUEUE_POLL = { minMs: 250, msPerQueued: 0.5 };

/**
 * Everything that one process does for one key that memory cannot serve. `#run` is the whole of it, and
 * local/trust.ts decides who may have each value or error that it comes by.
 */
export class Flight {
  readonly id: string;
  readonly key: string;
  readonly waitlist: Waitlist;
  /** A write overtook its load, and another flight takes the key's new callers. */
  isReplaced = false;
  /** Resolves when it has ended and holds no lease. */
  landed: Promise<void> | undefined;
  readonly #parts: FlightParts;
  readonly #neighbours: Neighbours;
  readonly #need: Need;
  /** The entry that its first caller was elected to refresh. It is no hit for this flight, though it may be fresh. */
  readonly #refreshing: Entry | undefined;
  readonly #sleeper = new Sleeper();
  #state: State = { kind: 'reading' };
  #expectedBy: LoadSource | undefined;
  #slot: Slot | undefined;
  #remoteWait: RemoteWait | undefined;
  #rereads = 0;

  constructor(parts: FlightParts, neighbours: Neighbours, { call, need }: Caller, old: Entry | undefined) {
    this.id = call.id;
    this.key = call.key;
    this.waitlist = new Waitlist(parts, this, old);
    this.#parts = parts;
    this.#neighbours = neighbours;
    this.#need = need;
    this.#refreshing = old;
  }

  get known(): Entry | undefined {
    return this.waitlist.old;
  }

  get tags(): readonly string[] {
    return this.waitlist.candidate?.call.tags ?? [];
  }

  get isRebuilding(): boolean {
    return this.#state.kind === 'rebuilding';
  }

  get runningLoad(): LoadScope | undefined {
    return this.#state.kind === 'rebuilding' ? this.#state.rebuild.load?.scope : undefined;
  }

  get trace(): string | undefined {
    return this.#state.kind === 'rebuilding' ? this.#state.rebuild.load?.trace : undefined;
  }

  /** `firstReading` is a read that is already under way. */
  start(firstReading?: Promise<Reading | undefined>): Promise<void> {
    this.landed = this.#run(firstReading);
    return this.landed;
  }

  wake(): void {
    this.#sleeper.wake();
  }

  /** The key was written. A running load goes on for the callers that it has, and `judgeLoad` says which get its value. */
  onWrite(): void {
    if (this.isRebuilding) this.isReplaced = true;
    else if (this.#state.kind !== 'queued') this.waitlist.stopWaiting();
    this.wake();
  }

  /** Redis is back, or notices may have been lost. */
  onStoreChange(): void {
    if (this.isRebuilding) this.#confirmOld();
    else this.wake();
  }

  close(reason: Error): void {
    this.waitlist.reject(reason);
    if (this.#state.kind === 'rebuilding') this.#state.rebuild.close(reason);
    this.wake();
  }

  /** Each round reads, serves if that will do, takes a slot, claims the key, and then rebuilds or waits. */
  async #run(firstReading: Promise<Reading | undefined> | undefined): Promise<void> {
    const { store, budget, local } = this.#parts;
    const { waitlist } = this;
    const period = local.log.enter();
    try {
      for (let pending = firstReading; waitlist.candidate && !this.isReplaced; pending = undefined) {
        this.#enter({ kind: 'reading' });
        this.#sleeper.reset();
        const reading = (await (pending ?? (store?.isTrusted ? readFrom(store, this) : budget.turn()))) ?? undefined;
        if (reading ? this.#serveReading(reading) : this.#serveMemory()) continue;
        waitlist.offerOld();

        const candidate = this.#admitted();
        if (candidate === undefined) continue;
        if (!this.#takeSlot(candidate)) {
          await this.#queue();
          continue;
        }

        this.#enter({ kind: 'claiming' });
        // No await comes between claiming alone and loading, or two flights of the key would both find it free.
        const claim = (reading && (await this.#claim(candidate, reading))) ?? this.#claimAlone();
        if (claim.kind === 'changed') continue;
        if (claim.kind === 'handed') this.#serveHandOver(claim.entry, claim.asOf);
        else if (claim.kind === 'won') await this.#rebuild(candidate, claim.lease, claim.streak);
        else if (this.#mustLoadAnyway(claim)) await this.#rebuild(candidate, undefined, NO_STREAK);
        else if (claim.kind === 'held') await this.#wait(claim.remainingMs);
      }
    } catch (error) {
      waitlist.reject(error);
    }
    this.#enter({ kind: 'landed' });
    local.log.leave(period);
    this.#neighbours.onLanded(this);
  }

  #enter(state: State): void {
    this.#state = state;
    const source = state.kind === 'reading' || state.kind === 'claiming' ? this.waitlist.candidate?.source : undefined;
    if (source !== this.#expectedBy) {
      source?.expect(1);
      this.#expectedBy?.expect(-1);
      this.#expectedBy = source;
    }
    if (state.kind === 'waiting' || state.kind === 'landed') this.#slot = void this.#slot?.remove(this);
  }

  /** Takes in what Redis had. Returns whether that ends the round. */
  #serveReading({ entry }: Reading): boolean {
    if (entry === undefined) return false;
    const { local, clock } = this.#parts;
    const now = clock.now();
    const verdict = judgeReading(entry, local.writesSince(entry), now);
    const willDo = verdict.cutoff !== NOBODY && !this.#wantsNewerThan(entry, now);
    if (verdict.keep) {
      this.waitlist.old = entry;
      if (willDo) local.keep(entry);
      else local.memory?.put(entry);
    }
    if (willDo) this.#deliver(entry, 'redis', verdict.cutoff);
    local.memory?.resize(entry);
    return willDo || (!verdict.keep && this.#rereads++ < MAX_REREADS);
  }

  /** Without Redis, only this process can have supplied a value. */
  #serveMemory(): boolean {
    const { local, clock, store } = this.#parts;
    const now = clock.now();
    const entry = store && this.#need === 'current' ? undefined : local.entry(this.id, now);
    const willDo = entry !== undefined && isWithin(entry, now, 0) && !this.#wantsNewerThan(entry, now);
    if (willDo) this.#deliver(entry, 'memory', EVERYONE);
    else if (store?.isSlow) this.waitlist.settleForOld();
    return willDo;
  }

  #serveHandOver(entry: Entry, asOf: number): void {
    const beganAt = entry.storedAt - entry.loadMs;
    const { cutoff } = judgeHandOver(entry, asOf, this.#parts.local.log.since(beganAt, undefined, entry.tags));
    entry.isOverruled ||= cutoff < asOf;
    this.#deliver(entry, 'joined', this.#need === 'new' ? beganAt : cutoff);
    this.waitlist.stopWaiting();
  }

  #deliver(entry: Entry, source: 'memory' | 'redis' | 'joined', cutoff: number): void {
    this.waitlist.backgroundRefresher = undefined;
    if (this.#slot) this.#slot.wasServed = true;
    this.waitlist.deliver(entry, source, cutoff);
  }

  /** Whether a fresh entry is to be rebuilt all the same: for `refresh`, or because it is about to expire. */
  #wantsNewerThan(entry: Entry, now: number): boolean {
    const { candidate } = this.waitlist;
    if (this.#need === 'new') return entry.storedAt - entry.loadMs < (candidate?.startedAt ?? 0);
    if (this.#need === 'current' || !candidate?.call.settings.earlyRefresh) return false;
    return entry.value === this.#refreshing?.value || entry.elects(now);
  }

  /** The candidate, if there still is one and its breaker lets it load. */
  #admitted(): Caller | undefined {
    const { candidate } = this.waitlist;
    const refusal = candidate && this.#parts.breakers.refusal(candidate.call, candidate.source);
    if (refusal === undefined) return candidate;
    this.waitlist.giveUp(refusal);
    return undefined;
  }

  /** Returns whether the flight may load now. If not, it has a place in the queue, or its callers were turned away. */
  #takeSlot(candidate: Caller): boolean {
    const { call, source, nesting, startedAt } = candidate;
    const { gate, clock, leaseMs } = this.#parts;
    const isBackground = candidate === this.waitlist.backgroundRefresher;
    const priority = isBackground ? 'background' : nesting || this.#need === 'current' ? 'nested' : 'normal';
    if (this.#slot === undefined || this.#slot.isSpent) {
      const slot = source.slot?.isSpent === false ? source.slot : gate.enter(call, priority);
      if (slot instanceof OverloadedError) {
        this.waitlist.giveUp(slot);
        return false;
      }
      this.#slot = source.slot = slot;
      slot?.add(this);
    }
    const slot = this.#slot;
    slot?.raise(priority);
    if (slot?.isGranted === false && clock.now() >= startedAt + waitMsOf(call.settings, leaseMs) / 2) slot.hurry();
    return slot?.isGranted ?? true;
  }

  async #queue(): Promise<void> {
    const { gate, clock, leaseMs } = this.#parts;
    this.#enter({ kind: 'queued' });
    this.waitlist.startWaiting();
    const { candidate } = this.waitlist;
    if (candidate === undefined) return;
    const hurryInMs = candidate.startedAt + waitMsOf(candidate.call.settings, leaseMs) / 2 - clock.now();
    const pollMs = Math.max(QUEUE_POLL.minMs, gate.queued * QUEUE_POLL.msPerQueued);
    await this.#sleeper.sleep(hurryInMs > 0 ? Math.min(hurryInMs + 1, pollMs) : pollMs);
  }

  /** Resolves to `undefined` if Redis is unavailable. */
  async #claim({ call, startedAt }: Caller, reading: Reading): Promise<Claim | undefined> {
    const { store, local, reporter } = this.#parts;
    const { id, key, known } = this;
    const { loadTimeoutMs, ttlMs, staleMs, staleIfErrorMs } = call.settings;
    try {
      const claim = await (store as NonNullable<typeof store>).claim({
        id,
        key,
        known,
        reading,
        tags: call.tags,
        loadTimeoutMs,
        valueLifeMs: typeof ttlMs === 'number' ? Math.ceil(ttlMs + Math.max(staleMs, staleIfErrorMs)) : 0,
        waiter: this,
        waitingSince: startedAt,
        ignoresBackoff: local.failures.get(id)?.isOutdated === true,
      });
      if (claim.kind === 'held') this.#observe(claim.streak);
      return claim;
    } catch (error) {
      reporter.storeError(error);
      // While Redis is only slow, the next round offers the old value first.
      return store?.isSlow ? { kind: 'changed' } : undefined;
    }
  }

  /** Without Redis, this process decides by its own flights and its own count of failures. */
  #claimAlone(): Claim {
    const { local, clock, leaseMs } = this.#parts;
    if (this.#neighbours.areLoading(this)) return { kind: 'held', remainingMs: leaseMs, streak: NO_STREAK };
    const failure = local.failures.get(this.id);
    const remainingMs = failure && !failure.isOutdated ? failure.until - clock.now() : 0;
    return remainingMs > 0 ? { kind: 'backoff', remainingMs } : { kind: 'won', lease: undefined, streak: NO_STREAK };
  }

  /** When a load has failed elsewhere, those who can do without a new value stop waiting for one. */
  #observe(streak: Streak): void {
    this.#remoteWait ??= new RemoteWait();
    if (this.#remoteWait.observe(streak)) this.waitlist.degrade(new RebuildFailedError(this.key));
  }

  /** Answers the callers of a key that backs off. Returns whether a load without the lease is needed all the same. */
  #mustLoadAnyway(claim: Extract<Claim, { kind: 'held' | 'backoff' }>): boolean {
    const { waitlist } = this;
    const isForeground = waitlist.candidate?.call.settings.foreground === true;
    // The holder's loader may be waiting for the very lock that this caller has.
    if (claim.kind === 'held')
      return this.#need === 'current' || (!isForeground && !!this.#remoteWait?.isOutOfPatience);
    this.#leaveOldAlone(claim.remainingMs);
    const failure = this.#parts.local.failures.get(this.id);
    const thrown = failure?.thrown.deref() ?? { error: new RebuildFailedError(this.key) };
    // A process that has no error of its own to give loads once, to get one.
    const needsOwnError = !isForeground && (failure === undefined || failure.isOutdated);
    if (needsOwnError) waitlist.degrade(new RebuildFailedError(this.key));
    else waitlist.giveUp(thrown.error);
    return needsOwnError;
  }

  /** Sleeps until the other load has ended, or it is time to look again. */
  async #wait(leaseLeftMs: number): Promise<void> {
    const { waitlist } = this;
    const { clock, local } = this.#parts;
    const refresher = waitlist.backgroundRefresher;
    if (refresher && clock.now() - refresher.startedAt > refresher.call.settings.loadTimeoutMs) {
      waitlist.backgroundRefresher = undefined;
    }
    this.#leaveOldAlone(Math.max(5, (waitlist.old?.loadMs ?? 0) / 4));
    this.#enter({ kind: 'waiting' });
    waitlist.startWaiting();
    this.#remoteWait ??= new RemoteWait();
    if (waitlist.candidate)
      await this.#sleeper.sleep(this.#remoteWait.pauseMs(leaseLeftMs, local.subscription?.isLive ?? true));
  }

  /** Callers who can use the old value start no flight for a while. */
  #leaveOldAlone(ms: number): void {
    const { old } = this.waitlist;
    if (old) old.refreshAfter = this.#parts.clock.now() + ms;
  }

  /** Runs the loader, commits, and answers the callers. `bidder` is the caller for whom the key was claimed. */
  async #rebuild(bidder: Caller, lease: Lease | undefined, streak: Streak): Promise<void> {
    const { store, reporter, breakers, local, clock } = this.#parts;
    const { waitlist } = this;
    if (lease && this.#remoteWait) this.#observe(streak);
    const winner = this.#admitted();
    // The bidder may have left meanwhile. A lease knows the tags that it was claimed with, so other tags need another.
    if (winner === undefined || (lease && winner !== bidder && !haveSameTags(winner, bidder))) {
      await (lease && store?.release(lease, 'unused').catch((error) => reporter.storeError(error)));
      return;
    }
    breakers.begin(winner.call.settings.name, winner.source);
    const old = waitlist.old && local.mayUse(waitlist.old, clock.now(), EVERYONE) ? waitlist.old : undefined;
    const rebuild = new Rebuild(this.#parts, winner, lease, old, this.#slot);
    this.#enter({ kind: 'rebuilding', rebuild });
    waitlist.startWaiting(winner);
    const result = await rebuild.run();
    if (result.kind === 'failed' && result.outcome !== 'answer' && result.outcome !== 'closed')
      await this.#confirmOld();
    if (result.kind === 'built') this.#onBuilt(winner, result);
    else this.#onFailed(winner, result);
    waitlist.stopWaiting();
    this.#remoteWait = undefined;
    this.#slot = void this.#slot?.remove(this);
  }

  #onBuilt({ call }: Caller, built: Built): void {
    const { local, reporter } = this.#parts;
    const { entry } = built;
    const { keep, cutoff } = judgeLoad(built);
    entry.isOverruled = !keep;
    if (!keep && entry.version === 0) reporter.commitRefused(this.key, call.settings.name);
    if (keep && !built.leavesOld) {
      this.waitlist.old = entry.ttlMs > 0 ? entry : undefined;
      local.keep(entry);
    } else {
      local.failures.forget(this.id);
    }
    this.waitlist.deliver(entry, 'joined', cutoff);
    local.memory?.resize(entry);
  }

  #onFailed(winner: Caller, failed: Failed): void {
    const { local, clock } = this.#parts;
    const { waitlist } = this;
    const { outcome, error, beganAt, wasOwner } = failed;
    // It says nothing about the key. It is the next caller's turn.
    if (outcome === 'aborted' || outcome === 'closed') {
      waitlist.fail(winner, error, 'error');
      return;
    }
    const writes = local.log.since(beganAt, this.id, winner.call.tags);
    const { keep, cutoff } = judgeFailure({ beganAt, wasOwner, writes, subscription: local.subscription });
    if (outcome === 'answer') {
      if (keep) local.drop(this.id, waitlist.old !== undefined);
      waitlist.old = undefined;
      waitlist.reject(error, cutoff, true);
      return;
    }

    // A refusal of the winner's credentials, or its handler's error page, is not for other callers to see.
    const isPrivate = outcome === 'denied' || (outcome === 'failure' && winner.call.settings.foreground);
    const shared = isPrivate ? new RebuildFailedError(this.key) : error;
    const backsOff = keep && local.failures.record(this.id, winner.call.tags, shared, beganAt, clock.now());
    failed.awaitLateValue?.();
    if (outcome !== 'denied') waitlist.degrade(error, cutoff);
    if (isPrivate) waitlist.fail(winner, error, 'error');
    // Those who are left after a private error take turns.
    if (!isPrivate || backsOff) waitlist.giveUp(shared, cutoff);
  }

  /**
   * Asks Redis again if the old value became unusable during a load: its trust ran out, or the notice of a write came,
   * which may well be older than the value.
   */
  async #confirmOld(): Promise<void> {
    const { local, clock, store } = this.#parts;
    const { old } = this.waitlist;
    const now = clock.now();
    if (!old || !store?.isTrusted || !isWithin(old, now, EVERYONE) || local.mayUse(old, now, EVERYONE)) return;
    const entry = (await readFrom(store, this))?.entry;
    if (entry === undefined || this.waitlist.old !== old) return;
    if (entry.version === old.version) entry.expire(old.expiresAt);
    this.waitlist.old = entry;
  }
}

function haveSameTags({ call: one }: Caller, { call: other }: Caller): boolean {
  return one.tags.length === other.tags.length && one.tags.every((tag, index) => tag === other.tags[index]);
}
