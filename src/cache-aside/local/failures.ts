import { LRUCache } from 'lru-cache';
import { TagIndex } from './tag-index.js';

/** From the third failure in a row a key backs off. A streak is forgotten after a quiet time. */
export const BACKOFF = { after: 3, firstMs: 100, maxMs: 2000, forgetMs: 10_000 };

const MAX_BYTES = 2 * 1024 * 1024;
const FAILURE_BYTES = 200;
/** An error can hold a whole request and its response, so only this many are sure to be kept. */
const KEPT_ERRORS = 32;

/** The last failure of a key in this process. */
export interface Failure {
  /** What to give callers during the back-off, unless the garbage collector has taken it. */
  readonly thrown: WeakRef<{ error: unknown }>;
  readonly tags: readonly string[];
  readonly at: number;
  readonly count: number;
  /** The end of the back-off by this process's own count, which applies while Redis does not keep the count. */
  readonly until: number;
  /** A `clear` or a write to one of its tags came after it, which Redis's record of the back-off cannot know. */
  isOutdated: boolean;
}

/** The keys that are failing. */
export class Failures {
  readonly #byTag = new TagIndex();
  readonly #keys = new LRUCache<string, Failure>({
    maxSize: MAX_BYTES,
    sizeCalculation: ({ tags }, id) => FAILURE_BYTES * (1 + tags.length) + id.length,
    dispose: ({ tags }, id) => this.#byTag.remove(id, tags),
  });
  readonly #kept = new LRUCache<string, { error: unknown }>({ max: KEPT_ERRORS });

  get(id: string): Failure | undefined {
    return this.#keys.size === 0 ? undefined : this.#keys.get(id);
  }

  /** Returns whether the key now backs off. */
  record(id: string, tags: readonly string[], error: unknown, beganAt: number, at: number): boolean {
    const last = this.#keys.get(id);
    const count = last && beganAt - last.at < BACKOFF.forgetMs ? last.count + 1 : 1;
    const backsOff = count >= BACKOFF.after;
    const until = backsOff ? at + Math.min(BACKOFF.firstMs * 2 ** (count - BACKOFF.after), BACKOFF.maxMs) : 0;
    const thrown = { error };
    this.#kept.set(id, thrown);
    this.#keys.set(id, { thrown: new WeakRef(thrown), tags, at, count, until, isOutdated: false });
    if (this.#keys.has(id)) this.#byTag.add(id, tags);
    return backsOff;
  }

  forget(id: string): void {
    if (this.#keys.size > 0 && this.#keys.delete(id)) this.#kept.delete(id);
  }

  /** Marks the failures that have this tag, or all of them. */
  outdate(tag: string | undefined): void {
    if (this.#keys.size === 0) return;
    for (const id of tag === undefined ? this.#keys.keys() : this.#byTag.idsOf(tag)) {
      (this.#keys.peek(id) as Failure).isOutdated = true;
      this.#kept.delete(id);
    }
  }
}
