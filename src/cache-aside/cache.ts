import { type Clock, systemClock } from '../base/clock.js';
import { describe, UsageError } from '../base/errors.js';
import { Log } from '../base/logger.js';
import { Postponer } from '../base/postponer.js';
import { TurnBudget } from '../base/turn-budget.js';
import type { Cache, CacheOptions } from './api.js';
import { keyMembers } from './calls/members.js';
import { Wrappers } from './calls/wrap.js';
import { Drafter } from './draft.js';
import { Engine } from './engine.js';
import { type CacheStats, Reporter } from './events.js';
import { Flights } from './flight/flights.js';
import { Breakers } from './load/breakers.js';
import { Gate } from './load/gate.js';
import { Local } from './local/local.js';
import { Memory } from './local/memory.js';
import { type Write, WriteLog } from './local/write-log.js';
import { type CacheSettings, resolveCache } from './settings.js';
import { RedisStore } from './store/redis/store.js';
import type { StoreListener } from './store/store.js';
import { Codec } from './values/codec.js';
import { Writer } from './writes.js';

/** What the adapters and the decorator build on. */
export interface Internals {
  engine: Engine;
  wrappers: Wrappers;
}

// Registered, so that an adapter from the CommonJS build finds it on a cache from the ESM build.
const INTERNALS = Symbol.for('herdgate.cache');

/**
 * Creates a cache. With `redis`, all processes that use the same `namespace` load each key once between them.
 * Throws `UsageError` for an option that is unknown or makes no sense.
 */
export function createCache(options?: CacheOptions): Cache {
  return buildCache(resolveCache(options), systemClock);
}

/** Builds the parts of a cache, connects them, and makes its public object. */
function buildCache(config: CacheSettings, clock: Clock): Cache {
  const { redis, namespace, leaseMs, storeTimeoutMs, maxFleetLoads, waitUntil } = config;
  const log = new Log(config.logger, `cache ${namespace}`, clock);
  const reporter = new Reporter(clock, log);
  const codec = new Codec(config.types);
  const listener: StoreListener = {
    onWrite: apply,
    onWake: (id) => flights.wake(id),
    onChange() {
      local.memory?.forgetHits();
      flights.onStoreChange();
    },
  };
  const store =
    redis === undefined
      ? undefined
      : new RedisStore({ redis, namespace, storeTimeoutMs, leaseMs, maxFleetLoads, clock, codec, reporter, listener });
  const memory = config.memory && new Memory(config.memory);
  const local = new Local(memory, new WriteLog(clock), store?.subscription, config.outageTtlMs);
  const breakers = new Breakers(config.breaker, clock, (name, state) => reporter.breaker(name, state));
  const gate = new Gate(config, { clock, reporter, store });
  const timing = { clock, leaseMs, waitUntil, budget: new TurnBudget(), postponer: new Postponer() };
  const parts = {
    ...timing,
    store,
    local,
    gate,
    breakers,
    reporter,
    drafter: new Drafter(codec, log),
    lateStores: new Set<Promise<void>>(),
  };
  const flights = new Flights(parts);
  const engine = new Engine({ config, codec, log }, parts, flights, new Writer(parts, apply));
  const wrappers = new Wrappers(engine);
  let closing: Promise<void> | undefined;

  /** Makes a write, of this process or another, take effect here. */
  function apply(write: Write): void {
    local.apply(write);
    if (write.target === 'key') flights.onWrite(write.id);
  }

  function stats(): CacheStats {
    return {
      ...reporter.counts(),
      flights: flights.size,
      gate: gate.state,
      memory: memory?.usage ?? { entries: 0, bytes: 0 },
      redis: store?.state,
      breakers: breakers.states,
    };
  }

  async function close(): Promise<void> {
    const askedAt = clock.now();
    await engine.stop();
    gate.close();
    await store?.close(askedAt);
    breakers.close();
  }

  const cache = {
    namespace,
    ...keyMembers(engine),
    wrap: (name: string, fn: () => unknown, options: unknown) => wrappers.wrap(name, fn, options),
    wrapMany: (name: string, fn: () => unknown, options: unknown) => wrappers.wrapMany(name, fn, options),
    invalidateCall: (name: string, ...args: unknown[]) => wrappers.invalidate(name, args),
    on: reporter.on.bind(reporter),
    stats,
    ready: async () => {
      engine.assertOpen();
      await store?.ready();
    },
    close: () => {
      closing ??= close();
      return closing;
    },
  } satisfies Record<keyof Cache, unknown>;
  const internals: Internals = { engine, wrappers };
  return Object.defineProperty(cache, INTERNALS, { value: internals }) as unknown as Cache;
}

/** The internals of the `cache` option of an adapter. */
export function internalsOf(cache: unknown): Internals {
  const internals = (cache as { [INTERNALS]?: Internals } | null | undefined)?.[INTERNALS];
  if (internals) return internals;
  throw new UsageError('INVALID_OPTION', `Option cache must come from createCache(), but is ${describe(cache)}`);
}
