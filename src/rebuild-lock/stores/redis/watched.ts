import type { Clock } from '../../../base/clock.js';
import type { Claim } from '../../store.js';

/**
 * The claims that news from Redis can concern: those that wait, and those that have held for a moment.
 *
 * A claim is added only after Redis has answered it, and news for it can come before that. So the time of the latest
 * news that found no claim is kept, and a claim that asked before then asks again when it is added.
 */
export class WatchedClaims {
  readonly #claims = new Map<string, Claim>();
  readonly #clock: Clock;
  #missedAt = Number.NEGATIVE_INFINITY;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(claim: Claim): void {
    if (this.#claims.has(claim.token)) return;
    this.#claims.set(claim.token, claim);
    if (claim.askedAt <= this.#missedAt) claim.wake();
  }

  delete({ token }: Claim): void {
    if (this.#claims.size > 0) this.#claims.delete(token);
  }

  /** The claim that a message is for. */
  addressee(token: string): Claim | undefined {
    const claim = this.#claims.get(token);
    if (!claim) this.#missedAt = this.#clock.now();
    return claim;
  }

  /** For when messages may have been lost, or Redis may have lost its data. */
  readonly wakeAll = (): void => {
    this.#missedAt = this.#clock.now();
    for (const claim of this.#claims.values()) claim.wake();
  };
}
