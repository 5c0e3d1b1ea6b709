import type { Claim, Grant, Refusal, StoredLock } from '../store.js';
import { parsePermits, storedPermits } from './encoding.js';

/** A claim in a queue. It survives JSON. Times are milliseconds on the store's clock, except for `askedAt`. */
export interface QueuedClaim {
  token: string;
  /** 0 stands for `Infinity`, which JSON lacks. */
  permits: number;
  fence: number;
  expiresAt: number;
  askedAt: number;
  host: string;
  pid: number;
  /** When it was granted. Absent while it waits. */
  since?: number;
}

export const grantOf = (entry: QueuedClaim): Grant => ({ granted: true, fence: BigInt(entry.fence) });

/**
 * The rule of `LockStore` for one key, without I/O or a clock. A store that can change a key's state atomically
 * loads the queue, calls a method, saves `toJSON()`, and then tells the claims from `takeAdmitted()`.
 */
export class ClaimQueue {
  readonly #holders = new Map<string, QueuedClaim>();
  readonly #waiters = new Map<string, QueuedClaim>();
  #admitted: QueuedClaim[] = [];
  /** The permits that all holders have. */
  #permits = 1;
  /** No claim expires before this. */
  #sweepAt = Number.POSITIVE_INFINITY;

  constructor(entries: Iterable<QueuedClaim> = []) {
    for (const entry of entries) this.#add(entry);
  }

  get size(): number {
    return this.#holders.size + this.#waiters.size;
  }

  /** `fence` is used if the claim is new. Claims are granted in order, so it must grow from one to the next. */
  acquire(claim: Claim, now: number, fence: number): Grant | Refusal {
    this.#sweep(now);
    const { token, askedAt, host, pid } = claim;
    const expiresAt = now + claim.leaseMs;
    let entry = this.#holders.get(token) ?? this.#waiters.get(token);
    if (entry) {
      entry.expiresAt = expiresAt;
      entry.askedAt = askedAt;
    } else {
      entry = { token, permits: storedPermits(claim.permits), fence, expiresAt, askedAt, host, pid };
      if (this.#waiters.size === 0 && this.#hasRoom(entry)) entry.since = now;
      if (claim.waits || entry.since !== undefined) this.#add(entry);
    }
    return entry.since === undefined ? { granted: false, retryMs: this.#sweepAt - now } : grantOf(entry);
  }

  holds(token: string, now: number): boolean {
    this.#sweep(now);
    return this.#holders.has(token);
  }

  renew(claim: Claim, now: number): boolean {
    this.#sweep(now);
    const entry = this.#holders.get(claim.token);
    if (entry) entry.expiresAt = now + claim.leaseMs;
    return entry !== undefined;
  }

  release(token: string, now: number): void {
    if (!this.#holders.delete(token)) this.#waiters.delete(token);
    this.#sweep(now);
    this.#admit(now);
  }

  downgrade(token: string, now: number): boolean {
    this.#sweep(now);
    const entry = this.#holders.get(token);
    if (!entry) return false;
    this.#permits = entry.permits = 0;
    this.#admit(now);
    return true;
  }

  /** Gives the place of the holder `token` to `claim`. A repeat finds `claim` there. */
  transfer(token: string, claim: Claim, now: number): Grant | undefined {
    this.#sweep(now);
    const entry = this.#holders.get(token) ?? this.#holders.get(claim.token);
    if (!entry) return undefined;
    const { askedAt, host, pid } = claim;
    this.#holders.delete(entry.token);
    this.#add({ ...entry, token: claim.token, expiresAt: now + claim.leaseMs, askedAt, host, pid });
    return grantOf(entry);
  }

  holderTokens(now: number): string[] {
    this.#sweep(now);
    return [...this.#holders.keys()];
  }

  inspect(now: number): StoredLock {
    this.#sweep(now);
    const holders = [...this.#holders.values()].map(({ host, pid, since, permits }) => ({
      host,
      pid,
      since: since as number,
      permits: parsePermits(permits),
    }));
    return { holders, waiters: this.#waiters.size };
  }

  /** The waiters that have become holders since the last call. Any method can admit some. */
  takeAdmitted(): QueuedClaim[] {
    const admitted = this.#admitted;
    this.#admitted = [];
    return admitted;
  }

  toJSON(): QueuedClaim[] {
    return [...this.#holders.values(), ...this.#waiters.values()];
  }

  #add(entry: QueuedClaim): void {
    this.#sweepAt = Math.min(this.#sweepAt, entry.expiresAt);
    if (entry.since === undefined) {
      this.#waiters.set(entry.token, entry);
    } else {
      this.#holders.set(entry.token, entry);
      this.#permits = entry.permits;
    }
  }

  #hasRoom({ permits }: QueuedClaim): boolean {
    const held = this.#holders.size;
    return held === 0 || (permits === this.#permits && (permits === 0 || held < permits));
  }

  #admit(now: number): void {
    for (const entry of this.#waiters.values()) {
      if (!this.#hasRoom(entry)) return;
      this.#waiters.delete(entry.token);
      entry.since = now;
      this.#add(entry);
      this.#admitted.push(entry);
    }
  }

  #sweep(now: number): void {
    if (now < this.#sweepAt) return;
    this.#sweepAt = Number.POSITIVE_INFINITY;
    for (const claims of [this.#holders, this.#waiters]) {
      for (const { token, expiresAt } of claims.values()) {
        if (expiresAt <= now) claims.delete(token);
        else this.#sweepAt = Math.min(this.#sweepAt, expiresAt);
      }
    }
    this.#admit(now);
  }
}
