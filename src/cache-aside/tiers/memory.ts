import { LRUCache } from 'lru-cache';
import type { MemoryOptions } from '../api.js';
import type { Entry } from './entry.js';
import { Hit } from './hit.js';
import type { Journal } from './journal.js';

/** The heap that an entry takes apart from its key, tags and value. */
const ENTRY_BYTES = 520;
const TAG_BYTES = 40;

/** The in-process tier. Entries keep their own expiry: lru-cache's clock can lag behind a blocked event loop. */
export class Memory {
  readonly #entries: LRUCache<string, Entry>;
  readonly #journal: Journal;
  readonly #maxEntries: number;
  /**
   * The entries that were checked and moved up lately, so that a hit need do neither. All are forgotten when the
   * journal changes, and when a sixteenth of the tier is new, which bounds those that outlive their eviction here.
   */
  #hits = new Map<string, Hit>();
  #journalVersion = 0;
  #newShare = 0;

  constructor(journal: Journal, { maxEntries, maxBytes }: Required<MemoryOptions>) {
    // Its `max` would allocate room for every entry up front.
    this.#entries = new LRUCache({ maxSize: maxBytes });
    this.#journal = journal;
    this.#maxEntries = maxEntries;
  }

  get usage(): { entries: number; bytes: number } {
    return { entries: this.#entries.size, bytes: this.#entries.calculatedSize };
  }

  /** The key's value, if it is known to be fresh, trusted and not yet due for a refresh. */
  hit(id: string, now: number): Hit | undefined {
    if (this.#journalVersion !== this.#journal.version) this.#forgetHits();
    const hit = this.#hits.get(id);
    return hit !== undefined && now < hit.until ? hit : undefined;
  }

  /** The key's entry, fresh or stale, if it may be used. */
  usable(id: string, now: number): Entry | undefined {
    const entry = this.#entries.get(id);
    if (entry === undefined) return undefined;
    if (this.#journal.trusts(entry, now) && entry.serves(now, Number.POSITIVE_INFINITY)) return entry;
    this.delete(id);
    return undefined;
  }

  /** Hands out the value of an entry that `usable` has just given. That check then holds for later hits. */
  take(id: string, entry: Entry, share: boolean): unknown {
    // A type's `decode` is the user's code, and may write to the cache.
    const { version } = this.#journal;
    const taken = entry.take(share);
    this.settle(id, entry);
    const { copy } = entry.value;
    if (copy === undefined || this.#journalVersion !== version || this.#entries.peek(id) !== entry) return taken;
    const until = Math.min(entry.expiresAt, entry.refreshAfter, this.#journal.trustedUntil(entry));
    this.#hits.set(id, new Hit(entry, copy, until, share));
    return taken;
  }

  put(id: string, entry: Entry): void {
    entry.bytes = bytesOf(id, entry);
    this.#hits.delete(id);
    this.#entries.set(id, entry, { size: entry.bytes });
    if (this.#entries.size > this.#maxEntries) this.#entries.pop();
    this.#newShare += Math.max(1 / this.#maxEntries, entry.bytes / this.#entries.maxSize);
    if (this.#newShare >= 1 / 16) this.#forgetHits();
  }

  /** Call after handing out an entry's value: that can change its form, and with it its size. */
  settle(id: string, entry: Entry): void {
    entry.value.trim();
    if (bytesOf(id, entry) === entry.bytes || this.#entries.peek(id) !== entry) return;
    this.#entries.delete(id);
    this.put(id, entry);
  }

  expire(id: string, at: number): void {
    this.#hits.delete(id);
    this.#entries.peek(id)?.expire(at);
  }

  delete(id: string): void {
    this.#hits.delete(id);
    this.#entries.delete(id);
  }

  clear(): void {
    this.#forgetHits();
    this.#entries.clear();
  }

  #forgetHits(): void {
    this.#hits = new Map();
    this.#journalVersion = this.#journal.version;
    this.#newShare = 0;
  }
}

function bytesOf(id: string, entry: Entry): number {
  let bytes = ENTRY_BYTES + 2 * id.length + entry.value.bytes;
  for (const tag of entry.tags) bytes += TAG_BYTES + tag.length;
  return bytes;
}
