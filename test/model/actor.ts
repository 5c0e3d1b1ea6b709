import { type Cache, type CacheOptions, createCache } from 'herdgate';
import type { Redis } from 'ioredis';
import { isHealthy } from '../faults/health.js';
import { until } from '../support/server.js';
import { type Event, type Load, NEVER, now, type Read, type Terms, type Upset, type Write } from './history.js';

const TICK_MS = 10;
/** A process that stands still for this long may be late with a renewal. */
const STALL_MS = 150;

export class PlannedFailure extends Error {}

export interface ReadOrder {
  how: 'getOrRebuild' | 'getOrRebuildMany' | 'get';
  keys: string[];
  staleMs: number;
}

export interface WriteOrder {
  kind: Write['kind'];
  key: string;
  keepStale: boolean;
  holdMs: number;
}

/** Publishes a notice of no writes. An actor that hears it has heard every notice before it. */
export const publishMark = (redis: Redis, namespace: string) =>
  redis.publish(`hg:${namespace}@0:`, JSON.stringify([`mark ${now()}`, []]));

/** One cache, and the record of all that it is asked and answers. */
export class Actor {
  readonly cache: Cache;
  heardAsOf = 0;
  readonly #node: string;
  readonly #terms: Terms;
  readonly #record: (event: Event) => void;
  /** Events that have not ended. */
  readonly #open = new Set<Load | Read | Write | Upset>();
  readonly #ticker: NodeJS.Timeout;
  #owed: Write[] = [];
  #tickedAt = now();
  #count = 0;
  #isStopped = false;

  constructor(node: string, redis: Redis, options: CacheOptions, terms: Terms, record: (event: Event) => void) {
    this.#node = node;
    this.#terms = terms;
    this.#record = (event) => this.#isStopped || record({ ...event });
    this.#overhear(redis);
    this.cache = createCache({ redis, ...options });
    this.#ticker = setInterval(() => this.#tick(), TICK_MS);

    let outage: Upset;
    this.cache.on('storeError', () => outage || this.#upset(now(), now()));
    this.cache.on('link', ({ part, state }) => {
      if (part !== 'commands') return;
      if (state === 'down') outage ??= this.#begin({ type: 'upset' });
      else if (outage) outage = void this.#end(outage);
    });
  }

  healthy() {
    return until(() => this.cache.ready().then(() => isHealthy(this.cache)));
  }

  /** `work` is the database: it decides when each load ends, and whether it fails. */
  async read({ how, keys: given, staleMs }: ReadOrder, work: () => Promise<unknown>) {
    const keys = how === 'getOrRebuildMany' ? [...new Set(given)] : given.slice(0, 1);
    const reads: Read[] = keys.map((key) => this.#begin({ type: 'read', key, staleMs: how === 'get' ? 0 : staleMs }));
    const load = async (missing: string[]) => {
      const askedAt = reads[0].start;
      const loads: Load[] = missing.map((key) =>
        this.#begin({ type: 'load', id: this.#id(), key, askedAt, failed: true }),
      );
      try {
        await work();
        for (const load of loads) load.failed = false;
        return new Map(loads.map(({ key, id }) => [key, { key, id }]));
      } finally {
        for (const load of loads) this.#end(load);
      }
    };
    const specs = this.#terms.keys;
    const [key] = keys;
    const options = { staleMs, ttlMs: (value) => specs[value.key].ttlMs, tags: specs[key].tags };
    const calls = {
      get: async () => [await this.cache.get(key)],
      getOrRebuild: async () => [await this.cache.getOrRebuild(key, async () => (await load(keys)).get(key), options)],
      getOrRebuildMany: () => this.cache.getOrRebuildMany(keys, load, { ...options, tags: (key) => specs[key].tags }),
    };
    try {
      for (const [index, value] of (await calls[how]()).entries()) {
        reads[index].value = value?.id;
        if (value === undefined && how !== 'get') reads[index].error = 'no value';
      }
    } catch (error) {
      if (!(error instanceof PlannedFailure)) for (const read of reads) read.error = String(error);
    }
    for (const read of reads) this.#end(read);
  }

  async write({ kind, key, keepStale, holdMs }: WriteOrder) {
    const { cache } = this;
    const specs = this.#terms.keys;
    const [tag = 'unused'] = specs[key].tags;
    const covers = (name: string) =>
      kind === 'clear' || (kind === 'invalidateTags' ? specs[name].tags.includes(tag) : name === key);
    const write: Write = this.#begin({
      type: 'write',
      id: this.#id(),
      kind,
      keys: Object.keys(specs).filter(covers),
      keepStale: keepStale && kind !== 'set',
      deliveredAt: NEVER,
    });
    const calls = {
      set: () => cache.set(key, { key, id: write.id }, specs[key]),
      invalidate: () => cache.invalidate(key, { keepStale, holdMs }),
      invalidateTags: () => cache.invalidateTags(tag, { keepStale, holdMs }),
      clear: () => cache.clear({ keepStale, holdMs }),
    };
    try {
      await calls[kind]();
      write.deliveredAt = write.overAt = now();
      this.#end(write);
    } catch (error) {
      if (error.code !== 'STORE_UNAVAILABLE' && !this.#isStopped) throw error;
      write.end = now();
      this.#owed.push(write);
    }
  }

  /** Ends the record, as a crash would. What the process has already sent may still arrive. */
  stop() {
    this.#tick();
    clearInterval(this.#ticker);
    for (const write of this.#owed) this.#upset(write.end, NEVER);
    for (const event of this.#open) {
      if (event.type === 'write') event.overAt = now() + 1000;
      if (event.type === 'load') event.failed = false;
      this.#end(event);
    }
    this.#isStopped = true;
  }

  #tick() {
    if (now() - this.#tickedAt > STALL_MS) this.#upset(this.#tickedAt, now());
    this.#tickedAt = now();
    if (this.#owed.length === 0 || this.cache.stats().redis.unconfirmedWrites > 0) return;
    for (const write of this.#owed.splice(0)) {
      write.deliveredAt = write.overAt = now();
      // A process that owes Redis a write does without it.
      this.#upset(write.start, now());
      this.#end(write);
    }
  }

  /** Listens in on the cache's subscriber, for the marks. */
  #overhear(redis: Redis) {
    const duplicate = redis.duplicate.bind(redis);
    let latest: Redis;
    redis.duplicate = (options) => {
      const twin = duplicate(options);
      latest = twin;
      return twin.on('message', (_, message) => {
        const mark = /^\["mark ([\d.]+)"/.exec(message);
        if (!mark || twin !== latest || this.cache.stats().redis.subscriber !== 'up') return;
        this.heardAsOf = Number(mark[1]);
        this.#record({ type: 'catch-up', node: this.#node, asOf: this.heardAsOf, at: now() });
      });
    };
  }

  #id() {
    return `${this.#node}.${this.#count++}`;
  }

  #upset(start: number, end: number) {
    this.#record({ type: 'upset', node: this.#node, start, end });
  }

  #begin(fields) {
    const event = { ...fields, node: this.#node, start: now(), end: NEVER };
    this.#open.add(event);
    return event;
  }

  #end(event: Load | Read | Write | Upset) {
    event.end = Math.min(event.end, now());
    if (this.#open.delete(event)) this.#record(event);
  }
}
