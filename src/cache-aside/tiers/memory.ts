import { LRUCache } from 'lru-cache';
import type { MemoryOptions } from '../api.js';
import type { Entry } from './entry.js';
import type { Journal } from './journal.js';

/** The heap that an entry takes apart from its key, tags and value. */
const ENTRY_BYTES = 520;
const TAG_BYTES = 40;

/** The in-process tier. Entries keep their own expiry: lru-cache's clock can lag behind a blocked event loop. */
export class Memory {
  readonly #entries: LRUCache<string, Entry>;
  readonly #journal: Journal;
  readonly #maxEntries: number;
  /** An era ends when a sixteenth of the entries, or of the bytes, is new. */
  #era = 0;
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

  /** The key's entry, unchecked. */
  find(id: string): Entry | undefined {
    return this.#entries.peek(id);
  }

  /** The key's entry, if it is known to be fresh, trusted and not yet due for a refresh. */
  hit(id: string, now: number): Entry | undefined {
    const entry = this.#entries.peek(id);
    if (entry === undefined || now >= entry.hitUntil || entry.hitVersion !== this.#journal.version) return undefined;
    // An entry that was moved up lately is in no danger of eviction, and moving it is a sixth of a hit's cost.
    if (entry.usedInEra !== this.#era) {
      entry.usedInEra = this.#era;
      this.#entries.get(id);
    }
    return entry;
  }

  /** The key's entry, fresh or stale, if it may be used. The check then holds for later hits. */
  usable(id: string, now: number): Entry | undefined {
    const entry = this.#entries.get(id);
    if (entry === undefined) return undefined;
    if (!this.#journal.trusts(entry, now) || !entry.serves(now, Number.POSITIVE_INFINITY)) {
      this.#entries.delete(id);
      return undefined;
    }
    entry.hitVersion = this.#journal.version;
    const until = Math.floor(Math.min(entry.expiresAt, entry.refreshAfter, this.#journal.trustedUntil(entry)));
    entry.hitUntil = until === (until | 0) ? until | 0 : until;
    return entry;
  }

  put(id: string, entry: Entry): void {
    entry.bytes = bytesOf(id, entry);
    this.#entries.set(id, entry, { size: entry.bytes });
    if (this.#entries.size > this.#maxEntries) this.#entries.pop();
    this.#newShare += Math.max(1 / this.#maxEntries, entry.bytes / this.#entries.maxSize);
    if (this.#newShare < 1 / 16) return;
    this.#newShare = 0;
    this.#era++;
  }

  /** Call after handing out an entry's value: that can change its form, and with it its size. */
  settle(id: string, entry: Entry): void {
    entry.value.trim();
    if (bytesOf(id, entry) === entry.bytes || this.#entries.peek(id) !== entry) return;
    this.#entries.delete(id);
    this.put(id, entry);
  }

  delete(id: string): void {
    this.#entries.delete(id);
  }

  clear(): void {
    this.#entries.clear();
  }
}

function bytesOf(id: string, entry: Entry): number {
  let bytes = ENTRY_BYTES + id.length + entry.value.bytes;
  for (const tag of entry.tags) bytes += TAG_BYTES + tag.length;
  return bytes;
}
