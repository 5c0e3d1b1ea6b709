import { StoreUnavailableError } from '../base/errors.js';
import type { Core } from './core.js';
import { draftOf } from './draft.js';
import type { Committed } from './redis/claims.js';
import type { Draft } from './redis/format.js';
import type { RedisStore } from './redis/store.js';
import type { InvalidateSettings, Settings } from './settings.js';
import { Entry } from './tiers/entry.js';
import type { Write } from './tiers/journal.js';
import { Value } from './values/value.js';

/** A `set` on its way to Redis. */
interface PendingSet {
  /** Another write to the key was seen meanwhile, and may be the later one. */
  isDisturbed: boolean;
}

/**
 * `set` and the invalidations. Each is applied to this process twice: at once, and again when Redis has answered,
 * since a read that ran in between can have brought the old value back.
 */
export class Writes {
  readonly #core: Core;
  /** By id: the latest write, if it is a `set`. */
  readonly #sets = new Map<string, PendingSet>();
  readonly #pending = new Set<Promise<unknown>>();

  constructor(core: Core) {
    this.#core = core;
  }

  /** `key` names the write in an error. */
  async invalidate(
    target: Write['target'],
    ids: string[],
    { keepStale, holdMs }: Omit<InvalidateSettings, 'scope'>,
    key: string | undefined,
  ): Promise<void> {
    const core = this.#core;
    const { store } = core;
    core.assertOpen(key);
    const writes = ids.map((id): Write => ({ target, id, keepStale, holdMs }));
    for (const write of writes) {
      if (target === 'key') this.#sets.delete(write.id);
      core.apply(write);
    }
    if (store === undefined) return;
    const results = await this.#track(Promise.allSettled(writes.map((write) => store.writer.invalidate(write))));
    for (const write of writes) core.apply(write);
    for (const result of results) if (result.status === 'rejected') throw unconfirmed(key, result.reason);
  }

  async set(id: string, key: string, given: unknown, settings: Settings, tags: readonly string[]): Promise<void> {
    const core = this.#core;
    core.assertOpen(key);
    const draft = draftOf(core.codec, given, { key, settings, tags }, undefined);
    const value = new Value(core.codec, draft.text);
    if (draft.ttlMs === 0) return this.invalidate('key', [id], { keepStale: false, holdMs: 0 }, key);

    const write: Write = { target: 'key', id, keepStale: false, holdMs: 0 };
    core.apply(write);
    const since = core.journal.moment();
    const keep = (version: string, storedAt: number): void => {
      if (core.journal.overrules(id, tags, since)) return;
      const { ttlMs, keepMs, link } = draft;
      value.trim();
      core.memory?.put(id, new Entry(value, { version, since, storedAt, ttlMs, keepMs, loadMs: 0, tags, link }));
    };
    if (core.store) await this.#track(this.#setInRedis(core.store, write, draft, keep, key));
    else keep('', since);
  }

  onWrite({ id }: Write): void {
    const pending = this.#sets.size > 0 ? this.#sets.get(id) : undefined;
    if (pending) pending.isDisturbed = true;
  }

  /** Resolves when the writes now under way have ended. */
  async settled(): Promise<void> {
    await Promise.allSettled(this.#pending);
  }

  async #setInRedis(
    store: RedisStore,
    write: Write,
    draft: Draft,
    keep: (version: string, storedAt: number) => void,
    key: string,
  ): Promise<void> {
    const pending: PendingSet = { isDisturbed: false };
    // A `set` takes two round trips and an invalidation one, so a later write could reach Redis first.
    const isOvertaken = (): boolean => this.#sets.get(write.id) !== pending;
    const finish = (kept: Committed | undefined): void => {
      const mayKeep = !isOvertaken() && !pending.isDisturbed;
      if (!isOvertaken()) this.#sets.delete(write.id);
      this.#core.apply(write);
      if (kept && mayKeep) keep(kept.version, kept.sentAt);
    };
    this.#sets.set(write.id, pending);
    store.connection.listen();
    try {
      finish(await store.writer.set(write, draft, isOvertaken));
    } catch (error) {
      finish({ version: '', sentAt: performance.now() });
      throw unconfirmed(key, error);
    }
  }

  async #track<T>(write: Promise<T>): Promise<T> {
    this.#pending.add(write);
    try {
      return await write;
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
