import type { Clock } from './clock.js';

/** A key that callers had to wait for. Its figures halve every minute, so they describe the recent past. */
export interface ContendedKey {
  key: string;
  waits: number;
  /** The sum over those waits. */
  waitMs: number;
}

const REPORTED = 10;
const KEPT = 64;
const TRACKED = 512;
const HALF_LIFE_MS = 60_000;

/** Finds the keys with the most waiting, in bounded memory. */
export class Contention {
  #keys = new Map<string, ContendedKey>();
  #halvedAt: number;
  readonly #clock: Clock;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#halvedAt = clock.now();
  }

  record(key: string, waitMs: number): void {
    this.#fade();
    const known = this.#keys.get(key);
    if (known) {
      known.waits++;
      known.waitMs += waitMs;
      return;
    }
    if (this.#keys.size >= TRACKED) this.#keys = new Map(this.#ranked(KEPT).map((entry) => [entry.key, entry]));
    this.#keys.set(key, { key, waits: 1, waitMs });
  }

  /** The worst keys first, by time waited. */
  top(): ContendedKey[] {
    this.#fade();
    return this.#ranked(REPORTED).map((entry) => ({ ...entry }));
  }

  #ranked(count: number): ContendedKey[] {
    return [...this.#keys.values()].sort((a, b) => b.waitMs - a.waitMs).slice(0, count);
  }

  #fade(): void {
    const halvings = Math.floor((this.#clock.now() - this.#halvedAt) / HALF_LIFE_MS);
    if (halvings < 1) return;
    this.#halvedAt += halvings * HALF_LIFE_MS;
    for (const entry of this.#keys.values()) {
      entry.waits = Math.floor(entry.waits / 2 ** halvings);
      entry.waitMs /= 2 ** halvings;
      if (entry.waits === 0) this.#keys.delete(entry.key);
    }
  }
}
