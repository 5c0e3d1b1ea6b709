// Which entries stay in memory, by the S3-FIFO policy. A new entry is on probation, in a short queue. If it is read again
// before it reaches the end, it moves to the main queue. So a scan, whose keys are read once, evicts only other new entries.
import { LRUCache } from 'lru-cache';
import type { Entry } from './entry.js';

export interface Limits {
  maxEntries: number;
  maxBytes: number;
}

/** What the queues need from their owner. */
interface Owner {
  /** It may change only with a call of `grow`. */
  bytesOf(entry: Entry): number;
  /** The reads since the last call that `entry.uses` has not counted. */
  collectHits(entry: Entry): number;
  onRemoved(entry: Entry): void;
}

/** Once the tier is full, new entries get this share of it, and whatever the main queue does not need. */
const PROBATION_SHARE = 0.1;
/** The most rounds of the main queue that an entry survives without being read. */
const MAX_USES = 3;
/** One eviction in this many looks for an expired entry in the main queue, which a scan alone would never move. */
const SWEEP_EVERY = 4;

/** First in, first out: it is read with `peek`, which leaves the order alone. */
class Queue {
  // Its `max` would allocate room for every entry up front.
  readonly entries = new LRUCache<string, Entry>({ maxSize: Number.MAX_SAFE_INTEGER, sizeCalculation: () => 1 });
  bytes = 0;
}

/** The entries, within their limits. */
export class Queues {
  readonly #limits: Limits;
  readonly #owner: Owner;
  #probation = new Queue();
  #main = new Queue();
  /** Hashes of the ids that failed their probation lately. One that comes back is in use, and skips the probation. */
  #dropped = new Int32Array(0);
  #evictions = 0;

  constructor(limits: Limits, owner: Owner) {
    this.#limits = limits;
    this.#owner = owner;
  }

  get usage(): { entries: number; bytes: number } {
    return { entries: this.#count, bytes: this.#probation.bytes + this.#main.bytes };
  }

  get #count(): number {
    return this.#probation.entries.size + this.#main.entries.size;
  }

  peek(id: string): Entry | undefined {
    return this.#main.entries.peek(id) ?? this.#probation.entries.peek(id);
  }

  all(): Entry[] {
    return [...this.#probation.entries.values(), ...this.#main.entries.values()];
  }

  /** Replaces the id's entry, if it has one. False if the new one is larger than the whole tier. */
  add(entry: Entry): boolean {
    const isInUse = this.#main.entries.has(entry.id) || this.#wasDropped(entry.id);
    const replaced = this.peek(entry.id);
    if (replaced !== undefined) {
      entry.uses = this.#usesOf(replaced);
      this.remove(entry.id);
    }
    const bytes = this.#owner.bytesOf(entry);
    if (bytes > this.#limits.maxBytes) return false;
    this.#makeRoom(1, bytes, entry.since);
    this.#push(isInUse ? this.#main : this.#probation, entry, bytes);
    return true;
  }

  /** An entry that it holds has grown by this much. */
  grow(entry: Entry, bytes: number): void {
    this.#queueOf(entry.id).bytes += bytes;
    if (this.#owner.bytesOf(entry) > this.#limits.maxBytes) this.remove(entry.id);
    else this.#makeRoom(0, 0, entry.since);
  }

  remove(id: string): void {
    const queue = this.#queueOf(id);
    const entry = queue.entries.peek(id);
    if (entry === undefined) return;
    queue.entries.delete(id);
    queue.bytes -= this.#owner.bytesOf(entry);
    this.#owner.onRemoved(entry);
  }

  clear(): void {
    const entries = this.all();
    [this.#probation, this.#main] = [new Queue(), new Queue()];
    for (const entry of entries) this.#owner.onRemoved(entry);
  }

  /** `now` may be some time ago. */
  #makeRoom(entries: number, bytes: number, now: number): void {
    const { maxEntries, maxBytes } = this.#limits;
    const [probation, main] = [this.#probation, this.#main];
    while (this.#count + entries > maxEntries || probation.bytes + main.bytes + bytes > maxBytes) {
      const share = Math.max(probation.entries.size / maxEntries, probation.bytes / maxBytes);
      if (main.entries.size === 0) this.#endProbation();
      else if (++this.#evictions % SWEEP_EVERY === 0) this.#sweep(now);
      else if (share >= PROBATION_SHARE) this.#endProbation();
      else this.#endRound();
    }
  }

  #endProbation(): void {
    const [entry, bytes] = this.#pop(this.#probation);
    if (this.#usesOf(entry) > 0) {
      entry.uses = 0;
      this.#push(this.#main, entry, bytes);
      return;
    }
    if (this.#dropped.length <= this.#count) this.#dropped = new Int32Array(2 * this.#count + 1);
    const hash = hashOf(entry.id);
    this.#dropped[hash % this.#dropped.length] = hash;
    this.#owner.onRemoved(entry);
  }

  #endRound(): void {
    const [entry, bytes] = this.#pop(this.#main);
    entry.uses = this.#usesOf(entry) - 1;
    if (entry.uses >= 0) this.#push(this.#main, entry, bytes);
    else this.#owner.onRemoved(entry);
  }

  #sweep(now: number): void {
    const [entry, bytes] = this.#pop(this.#main);
    if (now < entry.expiresAt + entry.keepMs) this.#push(this.#main, entry, bytes);
    else this.#owner.onRemoved(entry);
  }

  #wasDropped(id: string): boolean {
    if (this.#dropped.length === 0) return false;
    const hash = hashOf(id);
    return this.#dropped[hash % this.#dropped.length] === hash;
  }

  #usesOf(entry: Entry): number {
    return Math.min(entry.uses + this.#owner.collectHits(entry), MAX_USES);
  }

  #queueOf(id: string): Queue {
    return this.#main.entries.has(id) ? this.#main : this.#probation;
  }

  #push(queue: Queue, entry: Entry, bytes: number): void {
    queue.entries.set(entry.id, entry);
    queue.bytes += bytes;
  }

  #pop(queue: Queue): [Entry, bytes: number] {
    const entry = queue.entries.pop() as Entry;
    const bytes = this.#owner.bytesOf(entry);
    queue.bytes -= bytes;
    return [entry, bytes];
  }
}

/** FNV-1a, as a number that is not negative. */
function hashOf(id: string): number {
  let hash = 0x811c9dc5;
  for (let at = 0; at < id.length; at++) hash = Math.imul(hash ^ id.charCodeAt(at), 0x01000193);
  return hash >>> 1;
}
