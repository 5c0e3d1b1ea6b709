import type { Core } from '../core.js';
import { RebuildFailedError } from '../errors.js';
import type { Claim, Lease, Streak } from '../redis/claims.js';
import type { Reading, Wanted } from '../redis/reader.js';
import type { RedisStore } from '../redis/store.js';
import type { Caller } from './caller.js';
import type { Failure } from './failures.js';
import { Vigil } from './vigil.js';
import type { Waitlist } from './waitlist.js';

/** What a flight does next. `again` starts a new round, if any caller is left. */
export type Verdict =
  { kind: 'load'; winner: Caller; lease: Lease | undefined } | { kind: 'wait'; pauseMs: number } | { kind: 'again' };

const AGAIN: Verdict = { kind: 'again' };

/** Decides who rebuilds a key: this process, another one, or for now nobody. */
export class Contest {
  readonly #core: Core;
  readonly #flight: Wanted;
  readonly #waitlist: Waitlist;
  #vigil: Vigil | undefined;

  constructor(core: Core, flight: Wanted & { waitlist: Waitlist }) {
    this.#core = core;
    this.#flight = flight;
    this.#waitlist = flight.waitlist;
  }

  /** `reading` is `undefined` when there is no Redis to ask. */
  async enter(reading: Reading | undefined): Promise<Verdict> {
    const { store, reporter } = this.#core;
    const candidate = this.#admit();
    if (candidate === undefined) return AGAIN;
    if (reading === undefined || store === undefined) return this.#alone();

    const { id, tags, settings } = candidate.call;
    const vigil = this.#vigil;
    let claim: Claim;
    try {
      claim = await store.claims.claim({
        id,
        reading,
        tags,
        loadTimeoutMs: settings.loadTimeoutMs,
        waitingSince: vigil && Math.max(candidate.startedAt + vigil.offset, vigil.handedAsOf + 0.001),
        overrideBackoff: this.#core.failures.get(id) !== undefined && this.#lastFailure() === undefined,
      });
    } catch (error) {
      reporter.storeError(error);
      return this.#alone();
    }

    // A slow reading of Redis's clock makes entries look older than they are.
    if (claim.kind === 'early') store.reader.rereadClock(id);
    if (claim.kind === 'changed' || claim.kind === 'early') return AGAIN;
    // A write that failed while the claim was under way has not overruled what Redis hands over.
    if (claim.kind === 'handed') return store.isTrusted ? this.#onHanded(store, claim.raw, claim.asOf) : AGAIN;
    if (claim.kind === 'backoff') return this.#onBackoff(this.#lastFailure(), claim.remainingMs);
    if (claim.kind !== 'won') return this.#onHeld(store, claim.streak, claim.remainingMs, claim.offset);

    this.#observe(claim.streak);
    const verdict = this.#load(claim.lease, tags);
    if (verdict === AGAIN)
      await store.claims.release(claim.lease, 'unused').catch((error) => reporter.storeError(error));
    return verdict;
  }

  /** The candidate, if there still is one and its breaker lets it load. */
  #admit(): Caller | undefined {
    const { candidate } = this.#waitlist;
    const refusal = candidate && this.#core.breakers.refusal(candidate.call);
    if (refusal === undefined) return candidate;
    this.#waitlist.giveUp(refusal);
    return undefined;
  }

  /** A lease holds the stamps of the tags that it was claimed with, so a winner with other tags has to claim again. */
  #load(lease?: Lease, claimedTags?: readonly string[]): Verdict {
    const winner = this.#admit();
    if (winner === undefined) return AGAIN;
    if (
      claimedTags &&
      claimedTags !== winner.call.tags &&
      JSON.stringify(claimedTags) !== JSON.stringify(winner.call.tags)
    ) {
      return AGAIN;
    }
    this.#core.breakers.begin(winner.call);
    return { kind: 'load', winner, lease };
  }

  /** Once per process, under this process's own back-off. */
  #alone(): Verdict {
    const failure = this.#lastFailure();
    const remainingMs = failure ? failure.until - performance.now() : 0;
    return remainingMs > 0 ? this.#onBackoff(failure, remainingMs) : this.#load();
  }

  #onHeld(store: RedisStore, streak: Streak, leaseLeftMs: number, offset: number): Verdict {
    const waitlist = this.#waitlist;
    this.#vigil ??= new Vigil();
    this.#vigil.offset = Math.min(this.#vigil.offset, offset);
    this.#observe(streak);
    if (this.#vigil.isOutOfPatience) return this.#load();

    const { standIn, old } = waitlist;
    if (standIn && performance.now() - standIn.startedAt > standIn.call.settings.loadTimeoutMs)
      waitlist.standIn = undefined;
    if (old) this.#leaveAlone(Math.max(5, old.loadMs / 4));
    waitlist.startWaiting();
    if (waitlist.candidate === undefined) return AGAIN;
    return { kind: 'wait', pauseMs: this.#vigil.pauseMs(leaseLeftMs, store.connection.liveSince !== undefined) };
  }

  /** A value that was not stored. It is as good as current for the callers who began before `asOf`. */
  #onHanded(store: RedisStore, raw: string, asOf: number): Verdict {
    const { journal } = this.#core;
    const vigil = this.#vigil as Vigil;
    vigil.handedAsOf = asOf;
    const entry = store.reader.handedOver(this.#flight, raw, vigil.offset, 0);
    if (entry === undefined) return AGAIN;
    // The stamps are checked just before a commit, and a tag can be invalidated in between.
    const beganAt = entry.storedAt - entry.loadMs;
    const isOverruled = journal.overrules(this.#flight.id, entry.tags, beganAt);
    this.#waitlist.deliver(entry, 'joined', isOverruled ? beganAt : asOf - vigil.offset);
    this.#waitlist.standIn = undefined;
    this.#waitlist.stopWaiting();
    return AGAIN;
  }

  /** A process that has no error of its own to give loads once, to get one. */
  #onBackoff(failure: Failure | undefined, remainingMs: number): Verdict {
    this.#leaveAlone(remainingMs);
    if (failure) this.#waitlist.giveUp(failure.error);
    else this.#waitlist.degrade(new RebuildFailedError(this.#flight.key));
    return this.#load();
  }

  #observe(streak: Streak): void {
    if (this.#vigil?.observe(streak)) this.#waitlist.degrade(new RebuildFailedError(this.#flight.key));
  }

  /** Callers who can use the old value start no flight for a while. */
  #leaveAlone(ms: number): void {
    const { old } = this.#waitlist;
    if (old) old.refreshAfter = performance.now() + ms;
  }

  /** This process's last failure, unless a write has come since. */
  #lastFailure(): Failure | undefined {
    const { id, tags } = this.#flight;
    const failure = this.#core.failures.get(id);
    return failure && !this.#core.journal.wasWritten(tags, failure.at) ? failure : undefined;
  }
}
