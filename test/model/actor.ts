import { type Cache, type CacheOptions, createCache } from 'herdgate';
import type { Cluster, Redis } from 'ioredis';
import { isHealthy } from '../faults/health.js';
import { until } from '../support/server.js';
import { type Event, type Load, NEVER, now, type Read, type Terms, type Upset, type Write } from './history.js';

const TICK_MS = 10;
/** A process that stands still for this long may be late with a renewal. */
const STALL_MS = 150;

export class PlannedFailure extends Error {}

export interface ReadOrder {
  how: 'getOrRebuild' | 'getOrRebuildMany' | 'get' | 'refresh';
  keys: string[];
  staleMs: number;
}

export interface WriteOrder {
  kind: Write['kind'];
  key: string;
  keepStale: boolean;
  holdMs: number;
}

/** Publishes a notice of no writes on each server. An actor that hears them all has heard every notice before them. */
export function publishMark(servers: Redis | Redis[], namespace: string) {
  const all = [servers].flat();
  const mark = JSON.stringify([`mark ${now()} of ${all.length}`, []]);
  return Promise.all(all.map((server) => server.publish(`hg:${namespace}@0:`, mark)));
}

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

  /** `create` is the release's `createCache`, for a process that has not been upgraded. */
  constructor(
    node: string,
    redis: Redis | Cluster,
    options: CacheOptions,
    terms: Terms,
    record: (event: Event) => void,
    create = createCache,
  ) {
    this.#node = node;
    this.#terms = terms;
    this.#record = (event) => this.#isStopped || record({ ...event });
    this.#overhear(redis);
    this.cache = create({ redis, ...options });
    this.#ticker = setInterval(() => this.#tick(), TICK_MS);

    let outage: Upset;
    let pause: Upset;
    this.cache.on('storeError', async () => {
      if (outage || pause) return;
      // A command that was given up on because Redis is slow still runs, before a ping that follows it.
      pause = this.#begin({ type: 'upset' });
      const servers = redis.isCluster ? (redis as Cluster).nodes('master') : [redis];
      await Promise.allSettled(servers.map((server) => server.ping()));
      pause = void this.#end(pause);
    });
    this.cache.on('link', ({ part, state }) => {
      if (part !== 'commands') return;
      if (state === 'down') outage ??= this.#begin({ type: 'upset' });
      else if (outage) outage = void this.#end(outage);
    });
  }

  healthy() {
    return until(() => this.cache.ready().then(() => isHealthy(this.cache)));
  }

  /** `work` is the database: it decides when each load ends, and whether it fails. Resolves to the first read. */
  async read({ how: asked, keys: given, staleMs }: ReadOrder, work: () => Promise<unknown>): Promise<Read> {
    const specs = this.#terms.keys;
    const needsOwnOptions = given.some((key) => specs[key].hasLateTags || specs[key].builtFrom || specs[key].versionOf);
    const isUnfit = asked === 'refresh' ? !this.cache.refresh : asked === 'getOrRebuildMany' && needsOwnOptions;
    const how = isUnfit ? 'getOrRebuild' : asked;
    const keys = how === 'getOrRebuildMany' ? [...new Set(given)] : given.slice(0, 1);
    const reads: Read[] = keys.map((key) => this.#begin({ type: 'read', key, staleMs: how === 'get' ? 0 : staleMs }));
    const load = async (missing: string[]) => {
      const askedAt = reads[0].start;
      const loads: Load[] = missing.map((key) =>
        this.#begin({ type: 'load', id: this.#id(), key, askedAt, failed: true, isRefresh: how === 'refresh' }),
      );
      try {
        const { builtFrom } = specs[missing[0]];
        if (builtFrom) {
          const inner = await this.read({ how: 'getOrRebuild', keys: [builtFrom], staleMs: 0 }, work);
          if (inner.value === undefined) throw new PlannedFailure();
          loads[0].input = inner.value;
        }
        await work();
        for (const load of loads) load.failed = false;
        return new Map(loads.map(({ key, id }) => [key, { key, id }]));
      } finally {
        for (const load of loads) this.#end(load);
      }
    };
    const [key] = keys;
    const { name, version, tags } = this.#addressOf(key);
    const loadOne = async () => (await load(keys)).get(key);
    const options = { staleMs, ttlMs: specs[key].ttlMs, ...version, ...tags };
    const ofEach = { ttlMs: (value) => specs[value.key].ttlMs, tags: (key) => specs[key].tags };
    const calls = {
      get: async () => [await this.cache.get(name, version)],
      getOrRebuild: async () => [await this.cache.getOrRebuild(name, loadOne, options)],
      refresh: async () => [await this.cache.refresh(name, loadOne, options)],
      getOrRebuildMany: () => this.cache.getOrRebuildMany(keys, load, { staleMs, ...ofEach }),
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
    return reads[0];
  }

  async write({ kind, key, keepStale, holdMs }: WriteOrder) {
    const { cache } = this;
    const specs = this.#terms.keys;
    const [tag = 'unused'] = specs[key].tags;
    const { name, version, tags } = this.#addressOf(key);
    const covers = (other: string) =>
      kind === 'clear' ||
      (kind === 'invalidateTags' ? specs[other].tags.includes(tag) : this.#addressOf(other).name === name);
    const write: Write = this.#begin({
      type: 'write',
      id: this.#id(),
      kind,
      keys: [...new Set([key, ...Object.keys(specs)])].filter(covers),
      keepStale: keepStale && kind !== 'set',
      deliveredAt: NEVER,
    });
    const calls = {
      set: () => cache.set(name, { key, id: write.id }, { ttlMs: specs[key].ttlMs, ...version, ...tags }),
      invalidate: () => cache.invalidate(name, { keepStale, holdMs }),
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

  /** The cache's key and the options that a key of the model stands for. The release knows no late tags. */
  #addressOf(key: string) {
    const { tags, hasLateTags, versionOf } = this.#terms.keys[key];
    return {
      name: versionOf ?? key,
      version: versionOf ? { version: key } : undefined,
      tags: hasLateTags && this.cache.refresh ? { resultTags: () => tags } : { tags },
    };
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
  #overhear(redis) {
    const duplicate = redis.duplicate.bind(redis);
    let latest: Redis;
    redis.duplicate = (...args) => {
      const twin = duplicate(...args);
      const counts = new Map<string, number>();
      latest = twin;
      return twin.on('message', (_, message) => {
        const mark = /^\["mark ([\d.]+) of (\d+)"/.exec(message);
        if (!mark || twin !== latest || this.cache.stats().redis.subscriber !== 'up') return;
        const count = (counts.get(message) ?? 0) + 1;
        if (count < Number(mark[2])) return void counts.set(message, count);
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
