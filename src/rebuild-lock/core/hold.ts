import type { LazyAbort } from '../../base/abort.js';
import type { Clock } from '../../base/clock.js';
import { UsageError } from '../../base/errors.js';
import type { IndexedSet } from '../../base/indexed-set.js';
import { Alarm } from '../../base/lease/alarm.js';
import { type RenewalOutcome, Watchdog, type Watched } from '../../base/lease/watchdog.js';
import type { Postponed, Postponer } from '../../base/postponer.js';
import { LockLostError } from '../errors.js';
import type { Grant, LockStore } from '../store.js';
import { LocalClaim } from './local-claim.js';
import type { Labels, Monitor } from './monitor.js';
import type { OpenClaims } from './open-claims.js';

/** What the holds of one manager share. */
export interface HoldParts {
  readonly store: LockStore;
  readonly clock: Clock;
  readonly claims: OpenClaims;
  readonly monitor: Monitor;
  readonly postponer: Postponer;
  readonly holds: IndexedSet<Hold>;
}

interface HoldTerms extends Labels {
  maxHoldMs: number;
}

/** The local queue of a key, as a holder sees it. */
export interface HoldQueue {
  readonly key: string;
  /** The holder with these permits has left, or has become a reader. */
  onHolderLeft(permits: number, staysAsReader: boolean): void;
}

const NOT_OWNER = 'the store no longer names this holder';

/** A granted claim: it is renewed until its last lease is released, or until it is lost. */
export class Hold implements Watched {
  readonly key: string;
  readonly claim: LocalClaim;
  readonly fence: bigint | undefined;
  readonly parts: HoldParts;
  /** Where it is in `parts.holds`. */
  index = 0;
  permits: number;
  lost: LockLostError | undefined;
  /** One for each lease that is in the lock. More than one means that it was entered again. */
  readonly #users: LazyAbort[] = [];
  readonly #queue: HoldQueue;
  readonly #terms: HoldTerms;
  readonly #leaseMs: number;
  readonly #since: number;
  readonly #postponed: Postponed;
  #watchdog: Watchdog | undefined;
  readonly #limit: Alarm | undefined;
  #failure: unknown;
  #ended = false;

  constructor(parts: HoldParts, queue: HoldQueue, claim: LocalClaim, grant: Grant, terms: HoldTerms) {
    this.key = queue.key;
    this.claim = claim;
    this.fence = grant.fence;
    this.parts = parts;
    this.permits = claim.permits;
    this.#queue = queue;
    this.#terms = terms;
    this.#since = parts.clock.now();
    this.#leaseMs = grant.leaseMs ?? claim.leaseMs;
    this.#postponed = parts.postponer.add(() => this.#watch());
    if (Number.isFinite(terms.maxHoldMs)) {
      this.#limit = new Alarm(parts.clock, this.#since + terms.maxHoldMs, () => this.#overstay());
    }
    claim.holder = this;
    parts.holds.add(this);
  }

  /** How many leases are in it. */
  get leases(): number {
    return this.#users.length;
  }

  enter(user: LazyAbort): void {
    this.#users.push(user);
    if (this.#ended) user.abort(this.lost ?? new LockLostError('it was released', { key: this.key }));
  }

  /** The error for entering it again with these permits, if they need more than it has. */
  upgradeError(permits: number): UsageError | undefined {
    if (this.permits === 1 || this.permits === permits) return undefined;
    const held = Number.isFinite(this.permits) ? `one of ${this.permits} permits` : 'a read lock';
    const message = `The owner or transaction holds ${held}, which cannot be upgraded: two that tried would wait for each other`;
    return new UsageError('UNSUPPORTED', `${message}. Take the stronger lock from the start`, { key: this.key });
  }

  leave(user: LazyAbort): Promise<void> | undefined {
    this.check();
    const users = this.#users;
    users[users.lastIndexOf(user)] = users[users.length - 1] as LazyAbort;
    users.pop();
    return users.length === 0 && !this.#ended ? this.#end() : undefined;
  }

  /** Reads the clock, because timers do not fire while the event loop is blocked or the machine is suspended. */
  check(): void {
    if (this.#ended) return;
    const now = this.parts.clock.now();
    if (now - this.claim.askedAt > this.#leaseMs / 2 && now >= this.#watch().deadline) this.onLapse();
    else if (now - this.#since >= this.#terms.maxHoldMs) this.#overstay();
  }

  checkDowngrade(): void {
    const { store } = this.parts;
    if (!store.downgrade) this.#refuse(`The ${store.name} store has exclusive locks only, so it cannot downgrade one`);
    if (this.permits === Number.POSITIVE_INFINITY) return;
    if (this.permits > 1) this.#refuse('A semaphore cannot be downgraded');
    if (this.#users.length > 1)
      this.#refuse('A lock that was entered again cannot be downgraded. Release the inner lease');
  }

  async downgrade(): Promise<void> {
    if (this.claim.permits !== 1) return;
    // The store can let readers in and its answer be lost. So this process stops counting as a writer before it asks.
    const wasExclusive = this.permits === 1;
    this.permits = Number.POSITIVE_INFINITY;
    const confirmed = this.parts.store.downgrade?.(this.claim);
    if (wasExclusive) this.#queue.onHolderLeft(1, true);
    if (!(await confirmed)) this.lose(NOT_OWNER);
  }

  checkDetach(): void {
    const { store } = this.parts;
    if (!store.transfer) this.#refuse(`The ${store.name} store cannot detach a lease. Use one that can, such as Redis`);
    if (this.#terms.kind === 'job') this.#refuse("A job's lease cannot be detached. Take the lock with acquire");
    if (this.#users.length > 1)
      this.#refuse('A lock that was entered again cannot be detached. Release the inner lease');
  }

  /**
   * Ends this hold, and leaves the lock to a claim with `token` that nobody renews. Resolves to a function that frees
   * that claim. If it rejects, the lock is freed under either token.
   */
  async detach(token: string, leaseMs: number): Promise<() => Promise<void>> {
    const { store, claims } = this.parts;
    const detached = new LocalClaim(this.claim.key, { permits: this.permits, leaseMs }, false, token);
    const free = (): Promise<void> => {
      claims.add();
      return claims.release(detached, leaseMs);
    };
    // From here on a renewal of the old token would be refused, and be taken for a loss.
    this.#stop();
    try {
      if (await store.transfer?.(this.claim, detached)) return free;
      throw new LockLostError(NOT_OWNER, { key: this.key });
    } catch (cause) {
      this.lost = new LockLostError('it could not be detached', { key: this.key, cause });
      await free();
      throw cause;
    } finally {
      await this.#release();
    }
  }

  /** The store may have dropped the claim. */
  recheck(): void {
    if (!this.#ended) this.#watch().renewNow();
  }

  lose(reason: string = NOT_OWNER, cause?: unknown): void {
    if (this.#ended) return;
    this.parts.monitor.warnOfLoss(this.#terms, reason);
    this.abort(reason, cause);
  }

  /** `lose` without a line in the log, for a loss that the program asked for. */
  abort(reason: string, cause?: unknown): void {
    if (this.#ended) return;
    this.lost = new LockLostError(reason, { key: this.key, cause });
    this.#end();
  }

  renew(): Promise<boolean> {
    return this.parts.store.renew(this.claim);
  }

  onRenewal(outcome: RenewalOutcome, error?: unknown): void {
    this.#failure = error;
    this.parts.monitor.renewed(this.key, this.#terms, outcome, error);
    if (outcome === 'refused') this.lose();
  }

  onLapse(): void {
    this.lose(`its lease of ${this.#leaseMs} ms ran out before the store confirmed a renewal`, this.#failure);
  }

  #watch(): Watchdog {
    if (this.#watchdog) return this.#watchdog;
    this.#watchdog = new Watchdog(this, this.#leaseMs, this.claim.askedAt, this.parts.clock);
    this.parts.store.watch?.(this.claim);
    return this.#watchdog;
  }

  #overstay(): void {
    this.lose(`it was held for maxHoldMs (${this.#terms.maxHoldMs} ms)`);
  }

  #refuse(message: string): never {
    throw new UsageError('UNSUPPORTED', message, { key: this.key });
  }

  #end(): Promise<void> {
    this.#stop();
    return this.#release();
  }

  #stop(): void {
    const { parts } = this;
    this.#ended = true;
    parts.postponer.cancel(this.#postponed);
    this.#watchdog?.stop();
    this.#limit?.cancel();
    parts.holds.remove(this);
  }

  #release(): Promise<void> {
    const { parts, key, lost } = this;
    // Signals abort before the store can let anyone else in. Their listeners may release, hence the copy.
    if (lost) for (const user of [...this.#users]) user.abort(lost);
    const released = parts.claims.release(this.claim, this.#leaseMs, (error) => {
      if (!lost) parts.monitor.releaseFailed(key, this.#terms, error);
    });
    this.#queue.onHolderLeft(this.permits, false);
    parts.monitor.released(key, this.#terms, this.#since, lost);
    return released;
  }
}
