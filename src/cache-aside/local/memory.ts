import { detach, textBytes } from '../values/text.js';
import type { Entry } from './entry.js';
import { Hit } from './hit.js';
import { type Limits, Queues } from './queues.js';
import { TagIndex } from './tag-index.js';

/** The heap that an entry takes apart from its key, tags and value, and that a tag takes apart from its text. */
const ENTRY_BYTES = 440;
const TAG_BYTES = 80;
/** A `Hit` and its place in the index. */
const HIT_BYTES = 140;

/** The entries that this process holds. They keep their own expiry: lru-cache's clock lags behind a blocked loop. */
export class Memory {
  readonly #entries: Queues;
  readonly #byTag = new TagIndex();
  /** The entries that have been checked, so that a hit need not do that. */
  #hits = new Map<string, Hit>();

  constructor(limits: Limits) {
    this.#entries = new Queues(limits, {
      bytesOf,
      collectHits: (entry) => this.#hits.get(entry.id)?.collect() ?? 0,
      onRemoved: ({ id, tags }) => {
        this.#hits.delete(id);
        this.#byTag.remove(id, tags);
      },
    });
  }

  get usage(): { entries: number; bytes: number } {
    return this.#entries.usage;
  }

  /** The key's value, if it is known to be fresh, trusted and not yet due for a refresh. */
  hit(id: string, now: number): Hit | undefined {
    const hit = this.#hits.get(id);
    if (hit === undefined || now >= hit.until) return undefined;
    hit.count++;
    return hit;
  }

  get(id: string): Entry | undefined {
    const entry = this.#entries.peek(id);
    if (entry !== undefined) entry.uses++;
    return entry;
  }

  /** Lets `hit` serve an entry until then, once its value has been given a copy plan. */
  index(entry: Entry, until: number, share: boolean): void {
    const { id, value } = entry;
    if (value.copy !== undefined && this.#entries.peek(id) === entry) {
      this.#hits.set(id, new Hit(entry, value.copy, until, share));
    }
  }

  put(entry: Entry): void {
    // A string that was cut from a longer one, such as a request or a reply of Redis, would keep all of that alive.
    entry.id = detach(entry.id);
    entry.trace &&= detach(entry.trace);
    if (entry.tags.length > 0) entry.tags = entry.tags.map(detach);
    // Else it would be counted out as larger than it was counted in.
    if (this.#entries.peek(entry.id) !== entry) entry.valueBytes = valueBytesOf(entry);
    if (this.#entries.add(entry)) this.#byTag.add(entry.id, entry.tags);
  }

  /** Call after handing out an entry's value: that can change its form, and with it its size. */
  resize(entry: Entry): void {
    entry.value.trim();
    if (this.#entries.peek(entry.id) !== entry) return;
    const growth = valueBytesOf(entry) - entry.valueBytes;
    entry.valueBytes += growth;
    if (growth !== 0) this.#entries.grow(entry, growth);
  }

  /** Removes a key, or with `expiredAt` only expires it. */
  invalidate(id: string, expiredAt?: number): void {
    if (expiredAt === undefined) return void this.#entries.remove(id);
    this.#hits.delete(id);
    this.#entries.peek(id)?.expire(expiredAt);
  }

  invalidateTag(tag: string, expiredAt?: number): void {
    if (!this.#byTag.isEmpty) for (const id of this.#byTag.idsOf(tag)) this.invalidate(id, expiredAt);
  }

  invalidateAll(expiredAt?: number): void {
    this.forgetHits();
    if (expiredAt === undefined) this.#entries.clear();
    else for (const entry of this.#entries.all()) entry.expire(expiredAt);
  }

  forgetHits(): void {
    this.#hits = new Map();
  }
}

function valueBytesOf({ value }: Entry): number {
  return value.bytes + (value.copy === undefined ? 0 : HIT_BYTES);
}

function bytesOf({ id, tags, valueBytes }: Entry): number {
  let bytes = ENTRY_BYTES + textBytes(id) + valueBytes;
  for (const tag of tags) bytes += TAG_BYTES + textBytes(tag);
  return bytes;
}
