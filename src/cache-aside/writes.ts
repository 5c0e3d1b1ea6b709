import { setImmediate } from 'node:timers/promises';
import type { Clock } from '../base/clock.js';
import { StoreUnavailableError } from '../base/errors.js';
import type { Call } from './load/call.js';
import { Entry } from './local/entry.js';
import type { Local } from './local/local.js';
import { overrules } from './local/trust.js';
import type { Write } from './local/write-log.js';
import type { Committed, Draft, Store } from './store/store.js';

/** How keys or tags are invalidated. */
export type Manner = Pick<Write, 'keepStale' | 'holdMs'>;

/** Removes, with no stale copy and no hold. */
export const AT_ONCE: Manner = { keepStale: false, holdMs: 0 };

/** What writes use. */
export interface WriterParts {
  readonly clock: Clock;
  readonly store: Store | undefined;
  readonly local: Local;
  readonly waitUntil: ((work: Promise<unknown>) => void) | undefined;
}

/** A long list is sent in slices of this many, so that its memory and its hold on the event loop stay small. */
const SLICE = 4096;

/**
 * `set` and the invalidations. Each is applied to this process twice: at once, and again when Redis has answered,
 * since a read that ran in between can have brought the old value back.
 */
export class Writer {
  readonly #parts: WriterParts;
  readonly #apply: (write: Write) => void;
  /** By id: the latest write of this process, if it is a `set` on its way to Redis. */
  readonly #sets = new Map<string, Write>();
  readonly #pending = new Set<Promise<unknown>>();

  /** `apply` makes a write take effect in this process. */
  constructor(parts: WriterParts, apply: (write: Write) => void) {
    this.#parts = parts;
    this.#apply = apply;
  }

  /** `key` names the write in an error. */
  invalidate(target: Write['target'], ids: readonly string[], manner: Manner, key: string | undefined): Promise<void> {
    return this.#track(this.#invalidate(target, ids, manner, key));
  }

  set(call: Call, draft: Draft): Promise<void> {
    return this.#track(this.#set(call, draft));
  }

  /** Resolves when the writes now under way have ended. */
  async settled(): Promise<void> {
    await Promise.allSettled(this.#pending);
  }

  async #invalidate(
    target: Write['target'],
    ids: readonly string[],
    { keepStale, holdMs }: Manner,
    key?: string,
  ): Promise<void> {
    const { store } = this.#parts;
    let failure: { cause: unknown } | undefined;
    for (let start = 0; start < ids.length; start += SLICE) {
      if (start > 0 && store) await setImmediate();
      const writes = ids.slice(start, start + SLICE).map((id): Write => ({ target, id, keepStale, holdMs }));
      for (const write of writes) {
        if (target === 'key') this.#sets.delete(write.id);
        this.#apply(write);
      }
      if (store === undefined) continue;
      // Each at its own reply. A load that used the old value may commit before the others have theirs.
      const send = async (write: Write): Promise<void> => {
        try {
          await store.invalidate(write);
        } catch (cause) {
          failure ??= { cause };
        }
        this.#apply(write);
      };
      await Promise.all(writes.map(send));
    }
    if (failure) throw unconfirmed(key, failure.cause);
  }

  async #set({ id, key }: Call, draft: Draft): Promise<void> {
    const { store, local, clock } = this.#parts;
    const { value, ttlMs, keepMs, tags, trace } = draft;
    const write: Write = { target: 'key', id, keepStale: false, holdMs: 0, kind: 'set' };
    value.trim();
    this.#apply(write);
    const since = clock.now();
    const finish = (stored: Committed | undefined): void => {
      // Another write that was seen meanwhile may be the later one.
      const mayKeep = stored && !overrules(local.log.since(since, id, tags));
      if (store) this.#apply(write);
      if (!mayKeep) return;
      const { version, sentAt: storedAt } = stored;
      local.keep(new Entry(value, { id, version, since, storedAt, ttlMs, keepMs, loadMs: 0, tags, trace }));
    };
    if (store === undefined) return finish({ version: 0, sentAt: since });

    const period = local.log.enter();
    this.#sets.set(id, write);
    try {
      // A `set` takes two round trips and an invalidation one, so a later write could reach Redis first.
      finish(await store.set(write, draft, () => this.#sets.get(id) !== write));
    } catch (error) {
      finish({ version: 0, sentAt: clock.now() });
      throw unconfirmed(key, error);
    } finally {
      local.log.leave(period);
      if (this.#sets.get(id) === write) this.#sets.delete(id);
    }
  }

  /** It holds on to the write and not its result, so that an error that nobody handles is still reported. */
  async #track(write: Promise<void>): Promise<void> {
    this.#pending.add(write);
    this.#parts.waitUntil?.(write.catch(() => this.#parts.store?.replayed()));
    try {
      await write;
    } finally {
      this.#pending.delete(write);
    }
  }
}

function unconfirmed(key: string | undefined, cause: unknown): StoreUnavailableError {
  const message =
    'Redis did not confirm the write. It holds in this process, and will reach the others as an invalidation';
  return new StoreUnavailableError(message, { key, cause });
}
