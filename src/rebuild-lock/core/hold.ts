import type { LazyAbort } from '../../base/abort.js';
import { UsageError } from '../../base/errors.js';
import type { Postponed } from '../../base/postponer.js';
import { LockLostError } from '../errors.js';
import { type RenewalOutcome, Watchdog, type Watched } from '../lease/watchdog.js';
import type { Grant } from '../store.js';
import type { Bid } from './bid.js';
import type { Ledger } from './ledger.js';
import type { Terms } from './options.js';

/** The local queue of a key, as a holder sees it. */
export interface Seat {
  readonly key: string;
  /** The holder with these permits has left, or (with `stays`) has become a reader. */
  vacate(permits: number, stays: boolean): void;
}

const NOT_OWNER = 'the store no longer names this holder';

/** A granted claim: it is renewed until its last lease is released, or until it is lost. */
export class Hold implements Watched {
  readonly key: string;
  readonly claim: Bid;
  readonly fence: bigint | undefined;
  readonly ledger: Ledger;
  /** Where it is in `ledger.holds`. */
  index = 0;
  permits: number;
  lost: LockLostError | undefined;
  /** One for each lease that is in the lock. More than one means that it was entered again. */
  readonly #users: LazyAbort[] = [];
  readonly #seat: Seat;
  readonly #terms: Terms;
  readonly #leaseMs: number;
  readonly #since = performance.now();
  readonly #postponed: Postponed;
  #watchdog: Watchdog | undefined;
  readonly #limit: NodeJS.Timeout | undefined;
  #failure: unknown;
  #ended = false;

  constructor(ledger: Ledger, seat: Seat, claim: Bid, grant: Grant, terms: Terms) {
    this.key = seat.key;
    this.claim = claim;
    this.fence = grant.fence;
    this.ledger = ledger;
    this.permits = claim.permits;
    this.#seat = seat;
    this.#terms = terms;
    this.#leaseMs = grant.leaseMs ?? claim.leaseMs;
    this.#postponed = ledger.postponer.add(() => this.#watch());
    if (Number.isFinite(terms.maxHoldMs)) this.#limit = setTimeout(() => this.#overstay(), terms.maxHoldMs).unref();
    claim.holder = this;
    ledger.holds.add(this);
  }

  enter(user: LazyAbort): void {
    this.#users.push(user);
    if (this.lost) user.abort(this.lost);
  }

  leave(user: LazyAbort): Promise<void> | undefined {
    this.check();
    const users = this.#users;
    users[users.lastIndexOf(user)] = users[users.length - 1] as LazyAbort;
    users.pop();
    return users.length === 0 && !this.#ended ? this.#end() : undefined;
  }

  /** Reads the clock, because timers do not fire while the event loop is blocked. */
  check(): void {
    if (this.#ended) return;
    const now = performance.now();
    if (now - this.claim.askedAt > this.#leaseMs / 2 && now >= this.#watch().deadline) this.onLapse();
    else if (now - this.#since >= this.#terms.maxHoldMs) this.#overstay();
  }

  checkDowngrade(): void {
    const { store } = this.ledger;
    const refuse = (message: string): never => {
      throw new UsageError('UNSUPPORTED', message, { key: this.key });
    };
    if (!store.downgrade) refuse(`The ${store.name} store has exclusive locks only, so it cannot downgrade one`);
    if (this.permits === Number.POSITIVE_INFINITY) return;
    if (this.permits > 1) refuse('A semaphore cannot be downgraded');
    if (this.#users.length > 1) refuse('A lock that was entered again cannot be downgraded. Release the inner lease');
  }

  async downgrade(): Promise<void> {
    if (this.claim.permits !== 1) return;
    // The store may let readers in even if its answer is lost, so the right to write ends first.
    const wasExclusive = this.permits === 1;
    this.permits = Number.POSITIVE_INFINITY;
    const confirmed = this.ledger.store.downgrade?.(this.claim);
    if (wasExclusive) this.#seat.vacate(1, true);
    if (!(await confirmed)) this.lose(NOT_OWNER);
  }

  lose(reason: string = NOT_OWNER, cause?: unknown): void {
    if (this.#ended) return;
    this.lost = new LockLostError(reason, { key: this.key, cause });
    this.#end();
  }

  renew(): Promise<boolean> {
    return this.ledger.store.renew(this.claim);
  }

  onRenewal(outcome: RenewalOutcome, error?: unknown): void {
    this.#failure = error;
    this.ledger.monitor.renewed(this.key, this.#terms, outcome, error);
    if (outcome === 'refused') this.lose();
  }

  onLapse(): void {
    this.lose(`its lease of ${this.#leaseMs} ms ran out before the store confirmed a renewal`, this.#failure);
  }

  #watch(): Watchdog {
    this.#watchdog ??= new Watchdog(this, this.#leaseMs, this.claim.askedAt);
    return this.#watchdog;
  }

  #overstay(): void {
    this.lose(`it was held for maxHoldMs (${this.#terms.maxHoldMs} ms)`);
  }

  #end(): Promise<void> {
    const { ledger, key, lost } = this;
    this.#ended = true;
    ledger.postponer.cancel(this.#postponed);
    this.#watchdog?.stop();
    clearTimeout(this.#limit);
    ledger.holds.remove(this);
    // Signals abort before the store can let anyone else in. Their listeners may release, hence the copy.
    if (lost) for (const user of [...this.#users]) user.abort(lost);
    const released = ledger.release(this.claim, this.#leaseMs, (error) => {
      if (!lost) ledger.monitor.releaseFailed(key, this.#terms, error);
    });
    this.#seat.vacate(this.permits, false);
    ledger.monitor.released(key, this.#terms, this.#since, lost);
    return released;
  }
}
