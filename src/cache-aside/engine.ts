import { type Ambient, ambient } from '../base/ambient.js';
import type { Clock } from '../base/clock.js';
import { ClosedError, UsageError } from '../base/errors.js';
import type { Log } from '../base/logger.js';
import { currentTransaction } from '../base/transaction.js';
import type { Loader } from './call-api.js';
import type { Reporter } from './events.js';
import { Caller, type Need, type Nesting } from './flight/caller.js';
import type { FlightParts } from './flight/flight.js';
import type { Flights } from './flight/flights.js';
import { dependencyTag, scopesTag, versionedId } from './keys.js';
import type { Call as KeyCall } from './load/call.js';
import type { LoadScope } from './load/scope.js';
import { type LoadSource, SingleSource } from './load/source.js';
import type { Entry } from './local/entry.js';
import type { Hit } from './local/hit.js';
import type { Local } from './local/local.js';
import { isWithin, judgeReading } from './local/trust.js';
import type { Write } from './local/write-log.js';
import { type CacheSettings, type Settings, staleTimesOf } from './settings.js';
import { readFrom } from './store/store.js';
import type { Codec } from './values/codec.js';
import { AT_ONCE, type Manner, type Writer } from './writes.js';

/** One call for one key, with its options resolved. Its id and tags leave out the version, which the engine adds. */
export interface Call extends KeyCall {
  readonly loader: Loader<unknown> | LoadSource;
}

/** The state of a key, as `inspect` finds it. */
export interface Found {
  /** Fresh or stale. */
  entry: Entry | undefined;
  isRebuilding: boolean;
}

// Not in the constructor: an app may create its cache lazily, inside a lock's callback.
ambient.hasCaches = true;

/** All that calls/ and the adapters may ask of a cache. It sees only ids and resolved options. */
export class Engine {
  readonly config: CacheSettings;
  readonly codec: Codec;
  readonly log: Log;
  readonly clock: Clock;
  readonly reporter: Reporter;
  readonly #parts: FlightParts;
  readonly #local: Local;
  readonly #flights: Flights;
  readonly #writer: Writer;
  #isClosed = false;

  constructor(own: Pick<Engine, 'config' | 'codec' | 'log'>, parts: FlightParts, flights: Flights, writer: Writer) {
    this.config = own.config;
    this.codec = own.codec;
    this.log = own.log;
    this.clock = parts.clock;
    this.reporter = parts.reporter;
    this.#parts = parts;
    this.#local = parts.local;
    this.#flights = flights;
    this.#writer = writer;
  }

  /** A plain hit in the memory tier, counted as one. If there is none, go on to `call`. */
  hit(id: string, key: string, settings: Settings): Hit | undefined {
    const { memory } = this.#local;
    if (memory === undefined) return undefined;
    // Read first: on Arm the clock waits for every load before it, and the look-up's are CPU cache misses.
    const now = this.clock.roughNow();
    const hit = memory.hit(versionedId(id, settings), now);
    const around = ambient.current;
    if (hit === undefined || (around !== undefined && !this.#useInside(around, hit.entry, settings))) return undefined;
    if (this.reporter.isHeard(settings)) this.reporter.result(key, settings, 'memory', now - hit.entry.storedAt);
    else this.reporter.count(settings.name, 'memory');
    return hit;
  }

  /** Serves from memory what may be served from there, and leaves the rest to the key's flight. */
  call(given: Call): Promise<unknown> {
    const around = ambient.current;
    const need = around?.lock?.isOpen ? 'current' : 'any';
    const { id, settings } = given;
    const now = this.clock.now();
    const entry = this.#mayUseMemory(around, settings) ? this.#local.entry(versionedId(id, settings), now) : undefined;
    const outer = this.#trackedIn(around, settings);
    const mustBeFresh = need !== 'any' || (outer !== undefined && !settings.foreground);
    if (entry === undefined || !isWithin(entry, now, mustBeFresh ? 0 : staleTimesOf(settings, entry).staleMs)) {
      return this.#join(this.#callerOf(given, around, need, now), entry);
    }

    const isFresh = now < entry.expiresAt;
    const isDue = isFresh ? settings.earlyRefresh && entry.elects(now) : now >= entry.refreshAfter;
    if (isDue && need === 'any' && !this.#flights.isActive(entry.id)) {
      const caller = this.#callerOf(given, around, need, now);
      // Only a caller who accepts stale values has agreed to a loader that runs on after the call.
      if (settings.staleMs === 0 || settings.foreground) return this.#join(caller, entry);
      this.#flights.refresh(caller, entry);
    }
    const value = Promise.resolve(this.#local.take(entry, settings.shareValues));
    outer?.use(entry.id, entry.tags, entry, now);
    if (!isFresh) outer?.degrade(now);
    this.reporter.result(given.key, settings, isFresh ? 'memory' : 'stale', now - entry.storedAt);
    return value;
  }

  /** Rebuilds the key now, while other callers keep hitting. */
  refresh(given: Call): Promise<unknown> {
    const caller = this.#callerOf(given, ambient.current, 'new', this.clock.now());
    return this.#join(caller, this.#local.entry(caller.call.id, caller.startedAt));
  }

  /** The key's entry if it is fresh. It never loads, and never waits for a load. */
  async peek(givenId: string, key: string, settings: Settings = this.config.defaults): Promise<Entry | undefined> {
    const id = versionedId(givenId, settings);
    const around = ambient.current;
    const askedAt = this.clock.now();
    this.assertOpen(key);
    const known = this.#mayUseMemory(around, settings) ? this.#local.entry(id, askedAt) : undefined;
    const entry = known && isWithin(known, askedAt, 0) ? known : await this.#read(id, key, known);
    if (entry === undefined || !isWithin(entry, this.clock.now(), 0)) return undefined;
    this.#trackedIn(around, settings)?.use(id, entry.tags, entry, askedAt);
    return entry;
  }

  /** A fresh value or `undefined`. */
  async get(id: string, key: string, settings: Settings): Promise<unknown> {
    const entry = await this.peek(id, key, settings);
    const value = entry?.take(settings.shareValues);
    if (entry) this.#local.memory?.resize(entry);
    return value;
  }

  /** Asks Redis where there is one, since only Redis knows of other processes' loads. */
  async inspect(givenId: string, key: string, settings: Settings): Promise<Found> {
    const id = versionedId(givenId, settings);
    this.assertOpen(key);
    const known = this.#local.entry(id, this.clock.now());
    const [entry, isLeased] = await Promise.all([this.#read(id, key, known), this.#parts.store?.isLeased(id)]);
    return {
      entry: entry ?? this.#local.entry(id, this.clock.now()),
      isRebuilding: isLeased || this.#flights.isRebuilding(id),
    };
  }

  /** Stores a value, overruling a rebuild in flight. */
  async set(given: KeyCall, value: unknown): Promise<void> {
    const { id, key } = given;
    this.assertOpen(key);
    const call = completed(given);
    const draft = this.#parts.drafter.ofValue(call, value);
    if (draft.leavesOld) return;
    // The value of a transaction may yet be rolled back, but the old one is no longer to be trusted either.
    if (draft.ttlMs === 0 || currentTransaction()) return this.invalidate('key', [id], AT_ONCE, key);
    // It is a write to the key, so the other versions go. If Redis misses that, it would miss the value too.
    if (call.id !== id) await this.invalidate('key', [id], AT_ONCE, key);
    await this.#writer.set(call, draft);
  }

  /** `key` names the write in an error. Inside a transaction it is put off until that has ended. */
  async invalidate(target: Write['target'], ids: readonly string[], manner: Manner, key?: string): Promise<void> {
    this.assertOpen(key);
    const transaction = currentTransaction();
    if (transaction) transaction.afterEnd(() => this.invalidate(target, ids, manner, key));
    else await this.#writer.invalidate(target, ids, manner, key);
  }

  assertOpen(key?: string): void {
    if (this.#isClosed) throw new ClosedError('cache', key);
  }

  /** Rejects the waiting callers, and resolves when no lease is held and no write is under way. */
  async stop(): Promise<void> {
    this.#isClosed = true;
    this.#local.memory?.invalidateAll();
    await Promise.all([this.#flights.close(new ClosedError('cache')), this.#writer.settled()]);
    this.#local.memory?.invalidateAll();
  }

  #callerOf(given: Call, around: Ambient | undefined, need: Need, now: number): Caller {
    this.assertOpen(given.key);
    const { loader, settings } = given;
    const scope = around?.load?.isOpen ? (around.load as LoadScope) : undefined;
    const nesting: Nesting | undefined = scope && { scope, isTracked: this.#trackedIn(around, settings) !== undefined };
    const source = typeof loader === 'function' ? new SingleSource(loader) : loader;
    return new Caller(completed(given), source, this.reporter, now, need, nesting);
  }

  #join(caller: Caller, old: Entry | undefined): Promise<unknown> {
    const { id, key } = caller.call;
    if (caller.nesting && this.#flights.wouldDeadlock(id, caller.nesting.scope)) {
      const message =
        'The loader re-entered the cache for its own key, or one that needs it, and would wait for itself';
      return Promise.reject(new UsageError('REENTRANT_CALL', message, { key }));
    }
    const result = caller.await();
    this.#flights.join(caller, old);
    return result;
  }

  async #read(id: string, key: string, known: Entry | undefined): Promise<Entry | undefined> {
    const { store } = this.#parts;
    const local = this.#local;
    if (!store?.isTrusted) return undefined;
    const period = local.log.enter();
    const entry = (await readFrom(store, { id, key, known, tags: known?.tags ?? [] }))?.entry;
    const mayKeep = entry && judgeReading(entry, local.writesSince(entry), this.clock.now()).keep;
    local.log.leave(period);
    if (mayKeep && !this.#isClosed) local.memory?.put(entry);
    return entry;
  }

  /** The load that will depend on a call made here. */
  #trackedIn(around: Ambient | undefined, settings: Settings): LoadScope | undefined {
    const scope = around?.load as LoadScope | undefined;
    return scope?.isOpen && settings.track && scope.setting.cache === this.#parts ? scope : undefined;
  }

  /** Memory may lag behind other processes' writes, which a lock's holder cannot accept, nor a load that hears none. */
  #mayUseMemory(around: Ambient | undefined, settings: Settings): boolean {
    if (around === undefined || this.#parts.store === undefined) return true;
    return !around.lock?.isOpen && !this.#trackedIn(around, settings)?.setting.skipsMemory;
  }

  #useInside(around: Ambient, entry: Entry, settings: Settings): boolean {
    if (!this.#mayUseMemory(around, settings)) return false;
    this.#trackedIn(around, settings)?.use(entry.id, entry.tags, entry, this.clock.now());
    return true;
  }
}

/** An entry of one version, or of one scope, depends on the plain key, so that a write to that key removes it. */
function completed(call: KeyCall): KeyCall {
  const { id, sharedId, settings } = call;
  if (sharedId === undefined && settings.version === undefined) return call;
  const tags = sharedId === undefined ? call.tags : [...call.tags, scopesTag(sharedId)];
  if (settings.version === undefined) return { ...call, tags };
  return { ...call, id: versionedId(id, settings), tags: [...tags, dependencyTag(id)] };
}
