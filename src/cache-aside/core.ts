import { ClosedError } from '../base/errors.js';
import { Postponer } from '../base/postponer.js';
import { type CacheStats, Reporter } from './events.js';
import { Breakers } from './flight/breakers.js';
import { type Call, Caller } from './flight/caller.js';
import { Failures } from './flight/failures.js';
import { Flights } from './flight/flights.js';
import { Limiter } from './flight/limiter.js';
import { Pacer } from './flight/pacer.js';
import type { Host } from './redis/connection.js';
import { RedisStore } from './redis/store.js';
import type { CacheSettings, Settings } from './settings.js';
import type { Entry } from './tiers/entry.js';
import type { Hit } from './tiers/hit.js';
import { Journal, type Write } from './tiers/journal.js';
import { Memory } from './tiers/memory.js';
import { Codec } from './values/codec.js';
import { Writes } from './writes.js';

/** The parts of one cache, and the first two steps of every read. It sees only ids and resolved options. */
export class Core implements Host {
  readonly config: CacheSettings;
  readonly codec: Codec;
  readonly journal: Journal;
  readonly memory: Memory | undefined;
  readonly store: RedisStore | undefined;
  readonly breakers: Breakers;
  readonly limiter: Limiter | undefined;
  readonly reporter = new Reporter();
  readonly flights = new Flights(this);
  readonly writes = new Writes(this);
  readonly failures = new Failures();
  readonly pacer = new Pacer();
  readonly postponer = new Postponer();
  /** The ids of the loader that is on the stack right now. */
  loading: readonly string[] | undefined;
  #closing: Promise<void> | undefined;
  #isClosed = false;

  constructor(config: CacheSettings) {
    this.config = config;
    this.codec = new Codec(config.types);
    this.journal = new Journal(config.outageTtlMs);
    this.memory = config.memory && new Memory(this.journal, config.memory);
    this.breakers = new Breakers(config.breaker, this.reporter);
    this.limiter = config.maxConcurrentLoads === undefined ? undefined : new Limiter(config.maxConcurrentLoads);
    this.store = config.redis === undefined ? undefined : new RedisStore(config.redis, this);
    this.journal.hearing = this.store?.connection;
  }

  /** A plain hit in the memory tier, counted as one. If not, go on to `call`. */
  hit(id: string, key: string, settings: Settings): Hit | undefined {
    if (this.memory === undefined) return undefined;
    // Read first: on Arm the clock waits for every load before it, and the look-up's are CPU cache misses.
    const now = performance.now();
    const hit = this.memory.hit(id, now);
    if (hit === undefined) return undefined;
    if (this.reporter.isHeard(settings)) this.reporter.result(key, settings, 'memory', now - hit.entry.storedAt);
    else this.reporter.count(settings.name, 'memory');
    return hit;
  }

  /** Serves from memory what may be served from there, and leaves the rest to the key's flight. */
  call(call: Call): Promise<unknown> {
    const { id, key, settings } = call;
    this.assertOpen(key);
    const now = this.journal.moment();
    const entry = this.memory?.usable(id, now);
    if (entry?.serves(now, settings.staleMs)) {
      const isFresh = now < entry.expiresAt;
      const isDue = isFresh ? settings.earlyRefresh && entry.elects(now) : now >= entry.refreshAfter;
      if (!isDue || this.flights.isActive(id)) return this.#serve(call, entry, now);
      if (settings.staleMs > 0 && !settings.foreground) {
        this.flights.refresh(new Caller(call, this.reporter, now), entry);
        return this.#serve(call, entry, now);
      }
    }
    const caller = new Caller(call, this.reporter, now);
    const result = caller.await();
    this.flights.join(caller, entry);
    return result;
  }

  /** A fresh value or `undefined`, with no load. */
  async peek(id: string, key: string, settings: Settings): Promise<unknown> {
    const entry = await this.freshEntry(id, key);
    if (entry === undefined) return undefined;
    const value = entry.take(settings.shareValues);
    this.memory?.settle(id, entry);
    return value;
  }

  /** The entry behind `peek`. */
  async freshEntry(id: string, key: string): Promise<Entry | undefined> {
    const { memory, journal } = this;
    this.assertOpen(key);
    const known = memory?.usable(id, performance.now());
    let entry = known;
    if (!entry?.serves(performance.now(), 0)) {
      const { writes } = journal;
      entry = (await this.store?.read({ id, key, known, tags: known?.tags ?? [] }))?.entry;
      // No flight is here to be told of a write to this key, so any write keeps the entry out of memory.
      if (entry && writes === journal.writes && !this.#isClosed) memory?.put(id, entry);
    }
    return entry?.serves(performance.now(), 0) ? entry : undefined;
  }

  /** Makes a write take effect in this process. */
  apply(write: Write): void {
    const at = this.journal.record(write);
    if (write.target === 'tag') return;
    if (write.keepStale) this.memory?.expire(write.id, at);
    else this.memory?.delete(write.id);
    this.failures.forget(write.id);
    this.flights.onWrite(write, at);
    this.writes.onWrite(write);
  }

  assertOpen(key?: string): void {
    if (this.#isClosed) throw new ClosedError('cache', key);
  }

  stats(): CacheStats {
    const { calls, loads, refusedCommits, storeErrors, contention } = this.reporter;
    return {
      calls: { ...calls },
      loads: { ...loads },
      refusedCommits,
      storeErrors,
      flights: this.flights.size,
      memory: this.memory?.usage ?? { entries: 0, bytes: 0 },
      redis: this.store?.state,
      breakers: this.breakers.states,
      contended: contention.top(),
    };
  }

  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  #serve({ id, key, settings }: Call, entry: Entry, now: number): Promise<unknown> {
    const value = Promise.resolve(this.memory?.take(id, entry, settings.shareValues));
    this.reporter.result(key, settings, now < entry.expiresAt ? 'memory' : 'stale', now - entry.storedAt);
    return value;
  }

  async #close(): Promise<void> {
    this.#isClosed = true;
    this.memory?.clear();
    await Promise.all([this.flights.close(new ClosedError('cache')), this.writes.settled()]);
    await this.store?.close();
    this.breakers.close();
    this.memory?.clear();
  }
}
