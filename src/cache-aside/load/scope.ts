import type { Span } from '../../base/ambient.js';
import { DEGRADED, dependencyTag } from '../keys.js';
import type { Entry } from '../local/entry.js';
import type { Slot } from './slot.js';

/** A cached call that a loader is waiting for. */
export interface InnerCall {
  /** The load that it waits for in turn, if that runs in this process. */
  readonly awaitedLoad: LoadScope | undefined;
}

/** Where a load runs. */
export interface Setting {
  /** Stands for its cache. Only calls to the same cache become dependencies. */
  readonly cache: object;
  /** The keys that it loads. */
  readonly ids: ReadonlySet<string> | readonly [string];
  readonly slot: Slot | undefined;
  /** Writes of other processes cannot be heard, so an inner value has to come from Redis. */
  readonly skipsMemory: boolean;
}

/** What one run of a loader has asked the caches for. */
export class LoadScope implements Span {
  isOpen = true;
  /** The keys and tags of its inner values, each with the moment from which a write to it overrules this load. */
  dependencies: Map<string, number> | undefined;
  /** The earliest moment at which an inner value was last known to be current. */
  oldestSince = Number.POSITIVE_INFINITY;
  /** An inner value was itself overruled by a write or a hold. */
  isOverruled = false;
  readonly setting: Setting;
  readonly #outer: LoadScope | undefined;
  #awaited: Set<InnerCall> | undefined;

  constructor(setting: Setting, outer: LoadScope | undefined) {
    this.setting = setting;
    this.#outer = outer;
  }

  /** An inner call that began at `askedAt` has got this entry, or with none a fallback or an error. */
  use(id: string, tags: readonly string[], entry: Entry | undefined, askedAt: number): void {
    if (!this.isOpen) return;
    this.#dependOn(dependencyTag(id), askedAt);
    for (const tag of entry?.tags ?? tags) this.#dependOn(tag, askedAt);
    if (entry === undefined) return;
    this.oldestSince = Math.min(this.oldestSince, entry.since);
    this.isOverruled ||= entry.isOverruled;
  }

  /** An inner call has got an old value or a fallback. */
  degrade(now: number): void {
    if (this.isOpen) this.#dependOn(DEGRADED, now);
  }

  /** The loader is about to wait for a call. It gives up its slot, which that call's load may need. */
  await(call: InnerCall): void {
    this.#awaited ??= new Set();
    if (this.#awaited.add(call).size === 1 && this.isOpen) this.setting.slot?.pause();
  }

  /** The call has its answer. The loader may have it once the returned promise, if any, has resolved. */
  resume(call: InnerCall): Promise<void> | undefined {
    const wasLast = this.#awaited?.delete(call) && this.#awaited.size === 0;
    return wasLast && this.isOpen ? this.setting.slot?.resume() : undefined;
  }

  /** Whether this load, or one that it runs inside of, is loading that key. */
  isLoading(cache: object, id: string): boolean {
    for (let scope: LoadScope | undefined = this; scope?.isOpen; scope = scope.#outer) {
      const { ids } = scope.setting;
      if (scope.setting.cache === cache && ('has' in ids ? ids.has(id) : ids[0] === id)) return true;
    }
    return false;
  }

  /** Whether this load cannot end before `other` does. */
  waitsFor(other: LoadScope): boolean {
    const reached = new Set<LoadScope>([this]);
    for (const scope of reached) {
      if (scope === other) return true;
      for (const { awaitedLoad } of scope.#awaited ?? []) if (awaitedLoad?.isOpen) reached.add(awaitedLoad);
    }
    return false;
  }

  #dependOn(tag: string, since: number): void {
    this.dependencies ??= new Map();
    this.dependencies.set(tag, Math.min(since, this.dependencies.get(tag) ?? since));
  }
}
