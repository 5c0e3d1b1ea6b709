import type { Clock } from '../clock.js';
import { Alarm } from './alarm.js';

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
  readonly #clock: Clock;
  readonly #leaseMs: number;
  /** When the request that last granted or extended the lease was sent. The store's term began no earlier. */
  #confirmedAt: number;
  #renewAlarm: Alarm;
  #lapseAlarm: Alarm | undefined;
  #stopped = false;
  #isRenewing = false;
  #isRenewalWanted = false;

  /** `requestedAt` is the clock's `now()` from before the request that granted the lease. */
  constructor(holder: Watched, leaseMs: number, requestedAt: number, clock: Clock) {
    this.#clock = clock;
    this.#holder = holder;
    this.#leaseMs = leaseMs;
    this.#confirmedAt = requestedAt;
    this.#renewAlarm = this.#renewAt(requestedAt + leaseMs / 3);
  }

  /** On the clock. Until then the store gives the lease to no one else. */
  get deadline(): number {
    return this.#confirmedAt + this.#leaseMs * (1 - DRIFT_SHARE) - DRIFT_MS;
  }

  /** For when the store may have dropped the lease. A renewal that is under way may be older than that, so one follows it. */
  renewNow(): void {
    if (this.#stopped) return;
    this.#renewAlarm.cancel();
    if (this.#isRenewing) this.#isRenewalWanted = true;
    else this.#renew();
  }

  stop(): void {
    this.#stopped = true;
    this.#renewAlarm.cancel();
    this.#lapseAlarm?.cancel();
  }

  #renewAt(time: number): Alarm {
    return new Alarm(this.#clock, time, () => this.#renew());
  }

  async #renew(): Promise<void> {
    const sentAt = this.#clock.now();
    // Only a lease that lives to its first renewal can lapse, so short ones never pay for this timer.
    if (sentAt >= this.deadline) this.#holder.onLapse?.();
    else this.#lapseAlarm ??= new Alarm(this.#clock, this.deadline, () => this.#holder.onLapse?.());
    if (this.#stopped) return;

    let outcome: RenewalOutcome = 'failed';
    let error: unknown;
    this.#isRenewing = true;
    this.#isRenewalWanted = false;
    try {
      outcome = (await this.#holder.renew()) ? 'renewed' : 'refused';
    } catch (cause) {
      error = cause;
    }
    this.#isRenewing = false;
    // A release may have overtaken the renewal, whose refusal then means nothing.
    if (this.#stopped) return;

    if (outcome === 'renewed') {
      this.#confirmedAt = sentAt;
      this.#lapseAlarm?.cancel();
      this.#lapseAlarm = undefined;
      this.#renewAlarm = this.#renewAt(sentAt + this.#leaseMs / 3);
    } else if (outcome === 'failed') {
      this.#renewAlarm = this.#renewAt(this.#clock.now() + this.#leaseMs / 10);
    } else {
      this.stop();
    }
    this.#holder.onRenewal(outcome, error);
    if (this.#isRenewalWanted) this.renewNow();
  }
}
