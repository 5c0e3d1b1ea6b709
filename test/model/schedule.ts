// Random schedules, and their run on three caches that reach each real Redis through a proxy of their own.
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { createCache } from 'herdgate';
import { Cluster, Redis } from 'ioredis';
import { isHealthy } from '../faults/health.js';
import { isSubscriber } from '../faults/scene.js';
import { gate } from '../support/gate.js';
import { startProxy } from '../support/proxy.js';
import type { RedisServer } from '../support/redis.js';
import { until } from '../support/server.js';
import { Actor, PlannedFailure, publishMark } from './actor.js';
import { type Event, now, type Terms } from './history.js';

const BRIEF_MS = 40;
const OPTIONS = { leaseMs: 600, storeTimeoutMs: 100, outageTtlMs: 3000 };

export const TERMS: Terms = {
  keys: {
    tagged: { ttlMs: 60_000, tags: ['tag'] },
    plain: { ttlMs: 60_000, tags: [] },
    brief: { ttlMs: BRIEF_MS, tags: ['tag'] },
    unstored: { ttlMs: 0, tags: [] },
    late: { ttlMs: 60_000, tags: ['tag'], hasLateTags: true },
    version: { ttlMs: 60_000, tags: [], versionOf: 'plain' },
    page: { ttlMs: 60_000, tags: [], builtFrom: 'plain' },
    site: { ttlMs: 60_000, tags: [], builtFrom: 'page' },
    ofBrief: { ttlMs: 60_000, tags: [], builtFrom: 'brief' },
    ofLate: { ttlMs: 60_000, tags: [], builtFrom: 'late' },
    ofUnstored: { ttlMs: 60_000, tags: [], builtFrom: 'unstored' },
    ofVersion: { ttlMs: 60_000, tags: [], builtFrom: 'version' },
  },
  trustMs: OPTIONS.outageTtlMs,
};

/** A key, and those that it depends on. */
function familyOf(key: string): string[] {
  const { builtFrom, versionOf } = TERMS.keys[key];
  const parent = builtFrom ?? versionOf;
  return parent ? [key, ...familyOf(parent)] : [key];
}

const host = '127.0.0.1';
const node = fc.nat(2);
const weighted = <T>(...choices: [number, T][]) =>
  fc.oneof(...choices.map(([weight, value]) => ({ weight, arbitrary: fc.constant(value) })));
const step = (weight: number, name: string, fields = {}) => ({
  weight,
  arbitrary: fc.record({ do: fc.constant(name), ...fields }, { noNullPrototype: true }),
});

/** A schedule keeps to one or two keys and what they depend on, so that its steps collide. */
export const schedules = fc.record({
  keys: fc
    .array(fc.constantFrom(...Object.keys(TERMS.keys)), { minLength: 1, maxLength: 2 })
    .map((keys) => [...new Set(keys.flatMap(familyOf))]),
  steps: fc.array(
    fc.tuple(
      fc.oneof(
        step(30, 'read', {
          node,
          key: fc.nat(5),
          how: weighted([6, 'getOrRebuild'], [1, 'getOrRebuildMany'], [1, 'get'], [1, 'refresh']),
          staleMs: weighted([4, 0], [1, 100]),
        }),
        step(18, 'endLoad', { which: fc.nat(5), fails: weighted([9, false], [1, true]) }),
        step(12, 'write', {
          node,
          key: fc.nat(5),
          kind: weighted([4, 'invalidate'], [2, 'set'], [3, 'invalidateTags'], [1, 'clear']),
          keepStale: weighted([3, false], [1, true]),
          holdMs: weighted([9, 0], [1, 10]),
        }),
        step(3, 'expire'),
        step(6, 'delay', { node, what: fc.constantFrom('request', 'reply', 'notice') }),
        step(6, 'deliver', { node }),
        step(2, 'lose', { node, what: fc.constantFrom('request', 'reply', 'notice') }),
        step(2, 'repeat', { which: fc.nat(5) }),
        step(2, 'evict', { which: fc.nat(11) }),
        step(1, 'loseScripts'),
        step(1, 'outage', { node }),
        step(1, 'crash', { node }),
      ),
      // Without a pause the next step races with this one.
      weighted([3, true], [1, false]),
    ),
    { minLength: 20, maxLength: 70, size: 'max' },
  ),
});

let runs = 0;

interface Fleet {
  /** Sees each client before its cache does. */
  tamper?(redis: Redis): void;
  /** The release's `createCache`, for the first node. Its writes reach nothing that depends on their key. */
  release?: typeof createCache;
}

/** More than one server make a Cluster. */
export async function run(servers: RedisServer[], schedule, { tamper, release }: Fleet = {}) {
  const { keys: given, steps, options = OPTIONS } = schedule;
  const keys: string[] = release ? given.filter((key) => familyOf(key).length === 1) : given;
  const namespace = `run${runs++}`;
  const history: Event[] = [];
  const loads: ReturnType<typeof gate>[] = [];
  const leaseRequests: { port: number; chunk: Buffer }[] = [];
  const cleanUps: (() => Promise<void>)[] = [];
  const marker = servers.map(({ port }) => new Redis(port, host));

  async function startNode(index: number) {
    const proxies = await Promise.all(servers.map(({ port }) => startProxy(port)));
    const seeds = proxies.map(({ port }) => ({ host, port }));
    const natMap = Object.fromEntries(servers.map(({ port }, at) => [`${host}:${port}`, seeds[at]]));
    const redis =
      servers.length === 1
        ? new Redis({ ...seeds[0], retryStrategy: () => 5 })
        : new Cluster(seeds, { natMap, clusterRetryStrategy: () => 5, retryDelayOnFailover: 10 });
    redis.on('error', () => {});
    tamper?.(redis as Redis);
    const actor = new Actor(
      `n${cleanUps.length}`,
      redis,
      { namespace, ...options },
      TERMS,
      (event) => history.push(event),
      (index === 0 && release) || createCache,
    );
    const state = { proxies, actor, redis, calls: 0, trap: undefined };
    const watch = (port: number) => (direction, chunk, connection) => {
      if (isSubscriber(connection)) return;
      // Claims and commits. A copy of a write is a write, and may overrule what came between.
      if (direction === 'request' && chunk.includes('}:h') && !/"key"|"tag"/.test(chunk.toString()))
        leaseRequests.push({ port, chunk });
      if (state.trap?.direction !== direction) return;
      connection[state.trap.action]();
      state.trap = undefined;
    };
    for (const proxy of proxies) proxy.onData = watch(proxy.targetPort);
    cleanUps.push(async () => {
      actor.stop();
      deliver(state);
      await actor.cache.close();
      redis.disconnect();
      await Promise.all(proxies.map((proxy) => proxy.stop()));
    });
    await actor.healthy();
    return state;
  }

  function call(at, calling: Promise<unknown>) {
    at.calls++;
    calling.then(() => at.calls--);
  }

  function work() {
    loads.push(gate());
    return loads.at(-1).opened;
  }

  function disturb(at, what: string, action: 'hold' | 'cut') {
    const connections = at.proxies.flatMap((proxy) => [...proxy.connections]);
    if (what === 'notice') connections.findLast(isSubscriber)?.[action]();
    else at.trap = { direction: what, action };
  }

  function deliver(at) {
    at.trap = undefined;
    for (const proxy of at.proxies) proxy.heal();
  }

  const isIdle = ({ calls, actor }) => calls + actor.cache.stats().flights === 0;
  const keyAt = (index: number) => keys[index % keys.length];
  const actions = {
    read: (at, { key, how, staleMs }) =>
      call(at, at.actor.read({ how, keys: [keyAt(key), keyAt(key + 1)], staleMs }, work)),
    write: (at, order) => call(at, at.actor.write({ ...order, key: keyAt(order.key) })),
    writeAndWait: (at, order) => at.actor.write({ ...order, key: keyAt(order.key) }),
    untilLoadingOrIdle: () => until(() => loads.length > 0 || nodes.every(isIdle), 15_000),
    endLoad(_, { which, fails }) {
      const [load] = loads.splice(which % loads.length, 1);
      if (fails) load?.fail(new PlannedFailure());
      else load?.open();
    },
    expire: () => sleep(BRIEF_MS + 10),
    delay: (at, { what }) => disturb(at, what, 'hold'),
    deliver,
    // ioredis answers a lost reply by sending the command again.
    lose: (at, { what }) => disturb(at, what, 'cut'),
    async repeat(_, { which }) {
      const request = leaseRequests.at(-1 - which);
      if (request) await once(connect(request.port, host).end(request.chunk).resume(), 'close');
    },
    /** Any record but a claim, whose loss would excuse a second load. */
    async evict(_, { which }) {
      const server = marker[which % marker.length];
      const records = (await server.keys(`hg:{${namespace}:*}:[^c]`)).sort();
      if (records.length > 0) await server.del(records[which % records.length]);
    },
    // In the release, a script that is sent again can overtake a later one.
    loseScripts: () => release || Promise.all(marker.map((server) => server.script('FLUSH'))),
    async outage(at) {
      for (const proxy of at.proxies) proxy.blackHole();
      await at.actor.cache.get('trips the breaker');
    },
    async crash(at, { node }) {
      at.actor.stop();
      at.redis.disconnect();
      await Promise.all(at.proxies.map((proxy) => proxy.stop()));
      nodes[node] = await startNode(node);
    },
  };

  /** Lets every load end and every message through, until the fleet is at rest and has heard all writes. */
  async function settle() {
    for (const at of nodes) deliver(at);
    await until(() => {
      for (const load of loads.splice(0)) load.open();
      return nodes.every((at) => isIdle(at) && isHealthy(at.actor.cache));
    }, 15_000);
    await sleep(15);
    const restedAt = now();
    await until(() =>
      publishMark(marker, namespace).then(() => nodes.every(({ actor }) => actor.heardAsOf > restedAt)),
    );
  }

  const nodes = await Promise.all([0, 1, 2].map(startNode));
  try {
    for (const [order, pauses] of steps) {
      const acting = actions[order.do](nodes[order.node], order);
      if (acting) await acting;
      if (!pauses) continue;
      await publishMark(marker, namespace);
      await sleep(2);
    }
    await settle();
    // Whatever the schedule left behind, in any tier, is read once more.
    for (const at of nodes) for (const key of keys.keys()) actions.read(at, { key, how: 'getOrRebuild', staleMs: 0 });
    await settle();
  } finally {
    for (const server of marker) server.disconnect();
    await Promise.all(cleanUps.map((cleanUp) => cleanUp()));
  }
  return history;
}

const read = (node: number, key: number) => ({ do: 'read', node, key, how: 'getOrRebuild', staleMs: 0 });
const write = (node: number, key: number, kind: string) => ({
  do: 'writeAndWait',
  node,
  key,
  kind,
  keepStale: false,
  holdMs: 0,
});
const endLoad = { do: 'endLoad', which: 0, fails: false };
const deafen = { do: 'delay', node: 0, what: 'notice' };

/** Each step has had its effect before the next begins, and no timeout ends one early, however busy the machine is. */
const inTurn = (key: string, ...steps: object[]) => ({
  keys: familyOf(key),
  steps: steps.flatMap((step) => [step, { do: 'untilLoadingOrIdle' }]).map((step) => [step, true]),
  options: { ...OPTIONS, leaseMs: 30_000, storeTimeoutMs: 10_000 },
});

/** Races that a random schedule seldom meets. */
export const RACES = {
  'a tag is written during the load': inTurn('tagged', read(0, 0), write(1, 0, 'invalidateTags'), endLoad),
  'an input is written after the commit': inTurn('page', read(0, 0), endLoad, endLoad, write(1, 1, 'invalidate')),
  'an input is set after the commit': inTurn('page', read(0, 0), endLoad, endLoad, write(1, 1, 'set')),
  'an input is written during the load': inTurn('page', read(0, 0), endLoad, write(1, 1, 'invalidate'), endLoad),
  'the notice of that write is late': inTurn('page', read(0, 0), endLoad, deafen, write(1, 1, 'set'), endLoad),
  'a late tag is written, and its notice is late': inTurn(
    'late',
    read(0, 0),
    deafen,
    write(1, 0, 'invalidateTags'),
    endLoad,
  ),
};
