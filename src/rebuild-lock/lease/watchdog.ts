/** `refused`: the store has another owner. `failed`: the store did not answer, and the watchdog tries again. */
export type RenewalOutcome = 'renewed' | 'refused' | 'failed';

/** The holder of a lease, as its watchdog sees it. */
export interface Watched {
  /** Extends the lease in the store. Resolves to false if the store no longer names this owner. */
  renew(): Promise<boolean>;
  onRenewal(outcome: RenewalOutcome, error?: unknown): void;
  /** The local deadline passed without a renewal. Renewals go on unless the holder calls `stop`. */
  onLapse?(): void;
}

/** The deadline comes this much before the store's, for clocks that run at different rates and timers that fire late. */
const DRIFT_SHARE = 0.02;
const DRIFT_MS = 2;

/** Renews a lease every third of its length, and keeps the local deadline by which it counts as lost. */
export class Watchdog {
  readonly #holder: Watched;
  readonly #leaseMs: number;
  /** When the request that last granted or extended the lease was sent. The store's term began no earlier. */
  #confirmedAt: number;
  #renewTimer: NodeJS.Timeout;
  #lapseTimer: NodeJS.Timeout | undefined;
  #stopped = false;

  /** `requestedAt` is `performance.now()` from before the request that granted the lease. */
  constructor(holder: Watched, leaseMs: number, requestedAt: number) {
    this.#holder = holder;
    this.#leaseMs = leaseMs;
    this.#confirmedAt = requestedAt;
    this.#renewTimer = this.#renewAt(requestedAt + leaseMs / 3);
  }

  /** On the `performance.now()` clock. Until then the store gives the lease to no one else. */
  get deadline(): number {
    return this.#confirmedAt + this.#leaseMs * (1 - DRIFT_SHARE) - DRIFT_MS;
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#renewTimer);
    clearTimeout(this.#lapseTimer);
  }

  #renewAt(time: number): NodeJS.Timeout {
    return setTimeout(() => this.#renew(), Math.ceil(Math.max(0, time - performance.now()))).unref();
  }

  async #renew(): Promise<void> {
    const sentAt = performance.now();
    // Only a lease that lives to its first renewal can lapse, so short ones never pay for this timer.
    if (sentAt >= this.deadline) this.#holder.onLapse?.();
    else this.#lapseTimer ??= setTimeout(() => this.#holder.onLapse?.(), this.deadline - sentAt).unref();
    if (this.#stopped) return;

    let outcome: RenewalOutcome = 'failed';
    let error: unknown;
    try {
      outcome = (await this.#holder.renew()) ? 'renewed' : 'refused';
    } catch (cause) {
      error = cause;
    }
    // A release may have overtaken the renewal, whose refusal then means nothing.
    if (this.#stopped) return;

    if (outcome === 'renewed') {
      this.#confirmedAt = sentAt;
      clearTimeout(this.#lapseTimer);
      this.#lapseTimer = undefined;
      this.#renewTimer = this.#renewAt(sentAt + this.#leaseMs / 3);
    } else if (outcome === 'failed') {
      this.#renewTimer = this.#renewAt(performance.now() + this.#leaseMs / 10);
    } else {
      this.stop();
    }
    this.#holder.onRenewal(outcome, error);
  }
}
