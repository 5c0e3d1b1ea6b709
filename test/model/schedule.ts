// Random schedules, and their run on three caches that reach one real Redis through a proxy each.
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { Redis } from 'ioredis';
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
  },
  trustMs: OPTIONS.outageTtlMs,
};

const node = fc.nat(2);
const weighted = <T>(...choices: [number, T][]) =>
  fc.oneof(...choices.map(([weight, value]) => ({ weight, arbitrary: fc.constant(value) })));
const step = (weight: number, name: string, fields = {}) => ({
  weight,
  arbitrary: fc.record({ do: fc.constant(name), ...fields }, { noNullPrototype: true }),
});

/** A schedule keeps to one or two keys, so that its steps collide. */
export const schedules = fc.record({
  keys: fc.array(fc.constantFrom(...Object.keys(TERMS.keys)), { minLength: 1, maxLength: 2 }),
  steps: fc.array(
    fc.tuple(
      fc.oneof(
        step(30, 'read', {
          node,
          key: fc.nat(1),
          how: weighted([6, 'getOrRebuild'], [1, 'getOrRebuildMany'], [1, 'get']),
          staleMs: weighted([4, 0], [1, 100]),
        }),
        step(18, 'endLoad', { which: fc.nat(5), fails: weighted([9, false], [1, true]) }),
        step(12, 'write', {
          node,
          key: fc.nat(1),
          kind: weighted([4, 'invalidate'], [2, 'set'], [3, 'invalidateTags'], [1, 'clear']),
          keepStale: weighted([3, false], [1, true]),
          holdMs: weighted([9, 0], [1, 10]),
        }),
        step(3, 'expire'),
        step(6, 'delay', { node, what: fc.constantFrom('request', 'reply', 'notice') }),
        step(6, 'deliver', { node }),
        step(2, 'lose', { node, what: fc.constantFrom('request', 'reply', 'notice') }),
        step(2, 'repeat', { which: fc.nat(5) }),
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

/** `tamper` sees each client before its cache does. */
export async function run(server: RedisServer, { keys, steps }, tamper = (_: Redis) => {}) {
  const namespace = `run${runs++}`;
  const history: Event[] = [];
  const loads: ReturnType<typeof gate>[] = [];
  const leaseRequests: Buffer[] = [];
  const cleanUps: (() => Promise<void>)[] = [];
  const marker = new Redis(server.port, '127.0.0.1');

  async function startNode() {
    const proxy = await startProxy(server.port);
    const redis = new Redis({ host: '127.0.0.1', port: proxy.port, retryStrategy: () => 5 }).on('error', () => {});
    tamper(redis);
    const actor = new Actor(`n${cleanUps.length}`, redis, { namespace, ...OPTIONS }, TERMS, (event) =>
      history.push(event),
    );
    const state = { proxy, actor, redis, calls: 0, trap: undefined };
    proxy.onData = (direction, chunk, connection) => {
      if (isSubscriber(connection)) return;
      // Claims and commits. A copy of a write is a write, and may overrule what came between.
      if (direction === 'request' && chunk.includes('}:h') && !/"key"|"tag"/.test(chunk.toString()))
        leaseRequests.push(chunk);
      if (state.trap?.direction !== direction) return;
      connection[state.trap.action]();
      state.trap = undefined;
    };
    cleanUps.push(async () => {
      actor.stop();
      proxy.heal();
      await actor.cache.close();
      redis.disconnect();
      await proxy.stop();
    });
    await actor.healthy();
    return state;
  }

  function call(at, calling: Promise<void>) {
    at.calls++;
    calling.then(() => at.calls--);
  }

  function work() {
    loads.push(gate());
    return loads.at(-1).opened;
  }

  function disturb(at, what: string, action: 'hold' | 'cut') {
    if (what === 'notice') [...at.proxy.connections].findLast(isSubscriber)?.[action]();
    else at.trap = { direction: what, action };
  }

  function deliver(at) {
    at.trap = undefined;
    at.proxy.heal();
  }

  const keyAt = (index: number) => keys[index % keys.length];
  const actions = {
    read: (at, { key, how, staleMs }) =>
      call(at, at.actor.read({ how, keys: [keyAt(key), keyAt(key + 1)], staleMs }, work)),
    write: (at, order) => call(at, at.actor.write({ ...order, key: keyAt(order.key) })),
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
      if (request) await once(connect(server.port, '127.0.0.1').end(request).resume(), 'close');
    },
    async outage(at) {
      at.proxy.blackHole();
      await at.actor.cache.get('trips the breaker');
    },
    async crash(at, { node }) {
      at.actor.stop();
      at.redis.disconnect();
      await at.proxy.stop();
      nodes[node] = await startNode();
    },
  };

  /** Lets every load end and every message through, until the fleet is at rest and has heard all writes. */
  async function settle() {
    for (const at of nodes) deliver(at);
    await until(() => {
      for (const load of loads.splice(0)) load.open();
      return nodes.every(({ calls, actor }) => calls + actor.cache.stats().flights === 0 && isHealthy(actor.cache));
    }, 15_000);
    await sleep(15);
    const restedAt = now();
    await until(() =>
      publishMark(marker, namespace).then(() => nodes.every(({ actor }) => actor.heardAsOf > restedAt)),
    );
  }

  const nodes = await Promise.all([startNode(), startNode(), startNode()]);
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
    marker.disconnect();
    await Promise.all(cleanUps.map((cleanUp) => cleanUp()));
  }
  return history;
}
