import { LRUCache } from 'lru-cache';

/** From the third failure in a row a key backs off. A streak is forgotten after a quiet time. */
export const BACKOFF = { after: 3, firstMs: 100, maxMs: 2000, forgetMs: 10_000 };

export interface Failure {
  error: unknown;
  at: number;
  count: number;
  /** The end of the back-off by this process's own count, which applies while Redis does not keep the count. */
  until: number;
}

/** This process's last error for each key that is failing. */
export class Failures {
  readonly #keys = new LRUCache<string, Failure>({ maxSize: 10_000, sizeCalculation: () => 1 });

  get(id: string): Failure | undefined {
    return this.#keys.size === 0 ? undefined : this.#keys.get(id);
  }

  record(id: string, error: unknown, beganAt: number, at: number): void {
    const last = this.#keys.get(id);
    const count = last && beganAt - last.at < BACKOFF.forgetMs ? last.count + 1 : 1;
    const backoffMs =
      count < BACKOFF.after ? 0 : Math.min(BACKOFF.firstMs * 2 ** (count - BACKOFF.after), BACKOFF.maxMs);
    this.#keys.set(id, { error, at, count, until: backoffMs && at + backoffMs });
  }

  forget(id: string): void {
    if (this.#keys.size > 0) this.#keys.delete(id);
  }
}
