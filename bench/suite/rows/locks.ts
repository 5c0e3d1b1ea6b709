import assert from 'node:assert/strict';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { Locked } from 'herdgate/lock';
import {
  floors,
  handOverFloor,
  herdgate,
  type Locker,
  type LockUse,
  mutex,
  redisSemaphore,
  redlock,
  type stores,
  verrou,
  type WithLock,
} from '../contenders/lockers.js';
import { bothWays, connect, connectCluster } from '../contenders/redis.js';
import { loop, machineTime, together } from '../harness/loop.js';
import {
  all,
  type Contender,
  type Contenders,
  cost,
  field,
  type Round,
  type Row,
  rate,
  type Sample,
  type ServerName,
  type Target,
  WRAPPER,
} from '../harness/row.js';

const CROWD = 6;

/** How many of a crowd on one key were inside at once. */
async function mostInside(withLock: WithLock): Promise<number> {
  let [inside, most] = [0, 0];
  await together(CROWD, () =>
    withLock('crowded', async () => {
      most = Math.max(most, ++inside);
      await sleep(10);
      inside--;
    }),
  );
  return most;
}

function newKeys(withLock: WithLock, concurrency: number): Round {
  let runs = 0;
  return loop({
    concurrency,
    call: (n) => withLock(`order:${concurrency}:${n}`, async () => void runs++),
    after: (calls) => assert.equal(runs, calls),
  });
}

/** Takes and frees locks that nobody else wants, once it has seen that no more than `holders` get in together. */
function uncontended(holders = 1, withLatency = false): (locker: Locker) => Contender {
  return (locker) => async (place) => {
    const withLock = await locker(place);
    if (holders < CROWD) assert.ok((await mostInside(withLock)) <= holders, 'Too many held the lock at once');
    const [busy, alone] = [newKeys(withLock, 64), newKeys(withLock, 1)];
    if (!withLatency) return busy;
    return async (turn) => {
      const { perSecond } = await alone({ ...turn, durationMs: turn.durationMs / 2 });
      return { ...(await busy(turn)), latency: 1000 / Number(perSecond) };
    };
  };
}

function contended(locker: Locker): Contender {
  return async (place) => {
    const withLock = await locker(place);
    let [entries, exits]: [number[], number[]] = [[], []];
    const work = async (): Promise<void> => {
      entries.push(machineTime());
      await nextTurn();
      exits.push(machineTime());
    };
    const round = loop({ call: () => withLock('stock', work) });
    return async (turn) => {
      [entries, exits] = [[], []];
      return { ...(await round(turn)), entries, exits };
    };
  };
}

/** Puts all processes' holds in order, and throws if two overlap. */
function ownerChangesPerSecond(samples: Sample[]): number {
  const exits = all(samples, 'exits');
  const holds = samples
    .flatMap((sample, owner) => all([sample], 'entries').map((entry) => ({ owner, entry })))
    .map((hold, at) => ({ ...hold, exit: exits[at] as number }))
    .sort((a, b) => a.entry - b.entry);
  let changes = 0;
  const last = holds.reduce((before, hold) => {
    assert.ok(before.exit <= hold.entry, 'Two processes held the lock at once');
    if (hold.owner !== before.owner) changes++;
    return hold;
  });
  return (1000 * changes) / (last.exit - (holds[0]?.entry ?? 0));
}

const peers = {
  ...bothWays('verrou', verrou),
  ...bothWays('redis-semaphore', redisSemaphore),
  ...bothWays('redlock', redlock),
};

/** With one caller in a process, auto-pipelining only costs time. */
const plainPeers = { verrou: verrou(connect), 'redis-semaphore': redisSemaphore(connect), redlock: redlock(connect) };

export const locks: Row[] = [
  {
    name: 'lock-uncontended',
    work: 'Lock and release on Redis, distinct keys, 64 callers',
    server: 'redis',
    measures: [rate('locks/s', { ratio: 2 })],
    ...field(uncontended(), { herdgate: herdgate(), rivals: peers }),
    floor: { 'two bare scripts': uncontended(CROWD)(floors.redis) },
  },
  {
    name: 'lock-hand-over',
    work: 'One lock on Redis that 4 processes want all the time. The peers retry every 1 ms',
    server: 'redis',
    processes: 4,
    // Each process runs only a few thousand turns a second, so the compiler needs this long to settle.
    warmUpMs: 3000,
    measures: [
      { unit: 'changes of owner/s', better: 'higher', target: { ratio: 3 }, of: ownerChangesPerSecond },
      { ...rate('locks/s'), name: 'throughput' },
    ],
    ...field(contended, { herdgate: herdgate(), rivals: plainPeers, floor: { 'bare BLPOP': handOverFloor } }),
  },
];

interface StoreRow {
  server?: ServerName;
  store: keyof typeof stores;
  atLeast?: number;
  floor?: Locker;
  rivals?: Record<string, Locker>;
  warmUpMs?: number;
}

function store(name: string, what: string, { store, atLeast, floor, rivals, ...rest }: StoreRow): Row {
  return {
    name: `store-${name}`,
    work: `Lock and release of distinct keys on ${what}: the rate with 64 callers, the mean latency with one`,
    measures: [rate('locks/s', atLeast ? { atLeast } : undefined), cost('latency', 'ms')],
    ...field(uncontended(1, true), { herdgate: herdgate(store), rivals }),
    floor: floor && { 'two bare writes': uncontended(CROWD, true)(floor) },
    ...rest,
  };
}

export const lockStores: Row[] = [
  store('memory', 'no store', { store: 'memory' }),
  store('redis', 'one Redis', { server: 'redis', store: 'redis', atLeast: 20_000, floor: floors.redis }),
  store('redis-fsync', 'a Redis that syncs every write', {
    server: 'redis-fsync',
    store: 'redis',
    floor: floors.redis,
  }),
  store('cluster', 'a Cluster of three', {
    server: 'cluster',
    store: 'cluster',
    atLeast: 20_000,
    rivals: bothWays('verrou', verrou, connectCluster),
  }),
  store('redlock', 'three Redis nodes', { server: 'redlock', store: 'redlock', rivals: bothWays('redlock', redlock) }),
  store('postgres', 'PostgreSQL', { server: 'postgres', store: 'postgres', atLeast: 1000, floor: floors.postgres }),
  store('mysql', 'MariaDB', { server: 'mariadb', store: 'mysql', atLeast: 1000, floor: floors.mysql }),
  store('zookeeper', 'one ZooKeeper', {
    server: 'zookeeper',
    store: 'zookeeper',
    atLeast: 6000,
    floor: floors.zookeeper,
    warmUpMs: 4000,
  }),
  store('etcd', 'one etcd', { server: 'etcd', store: 'etcd', floor: floors.etcd }),
];

function kind(
  name: string,
  what: string,
  use: LockUse,
  more: { holders?: number; target?: Target; others?: Contenders } = {},
): Row {
  return {
    name: `lock-${name}`,
    work: `${what}, on Redis, distinct keys, 64 callers`,
    server: 'redis',
    measures: [rate('calls/s', more.target)],
    herdgate: uncontended(more.holders)(herdgate('redis', use)),
    rivals: { withLock: uncontended()(herdgate()) },
    others: more.others,
  };
}

const acquired: LockUse = (locks) => async (key, work) => {
  const lease = await locks.acquire(key);
  await work();
  await lease.release();
};

const decorated: LockUse = (locks) => {
  class Orders {
    @Locked({ locks, key: (key: string) => key })
    update(_key: string, work: () => Promise<void>): Promise<void> {
      return work();
    }
  }
  const orders = new Orders();
  return (key, work) => orders.update(key, work);
};

const withPrometheus: LockUse = async (locks) => {
  const [{ Registry }, { registerMetrics }] = await Promise.all([import('prom-client'), import('herdgate/prometheus')]);
  registerMetrics(new Registry(), { locks });
  return mutex(locks);
};

export const lockKinds: Row[] = [
  kind('acquire', '`acquire` and `release`', acquired, { target: WRAPPER }),
  kind('decorator', '`@Locked`', decorated, { target: WRAPPER }),
  kind('prometheus', '`withLock` with Prometheus on', withPrometheus, { target: WRAPPER }),
  kind(
    'reentrant',
    'A lock entered twice',
    (locks) => (key, work) => locks.withLock(key, (owner) => locks.withLock(key, work, { owner })),
  ),
  kind('read', 'A read lock', (locks) => (key, work) => locks.withLock(key, work, { mode: 'read' }), {
    holders: CROWD,
  }),
  kind('semaphore', 'One of 3 permits', (locks) => (key, work) => locks.withLock(key, work, { permits: 3 }), {
    holders: 3,
    others: bothWays('redis-semaphore', (open) => uncontended(3)(redisSemaphore(open, 3))),
  }),
  kind('multi', 'Three keys together', (locks) => (key, work) => locks.withLock([key, `${key}:a`, `${key}:b`], work)),
  kind('segment', 'One of 3 segments', (locks) => (key, work) => locks.withSegment(key, 3, work), { holders: 3 }),
  kind('job', '`runOnce`', (locks) => (key, work) => locks.runOnce('report', key, work)),
  {
    name: 'lock-optimistic',
    work: '`retryOnConflict` without a conflict. It uses no store',
    measures: [rate('calls/s')],
    herdgate: uncontended(CROWD)(herdgate('memory', (locks) => (_, work) => locks.retryOnConflict(work))),
    floor: { 'the attempt alone': uncontended(CROWD)(async () => (_, work) => work()) },
  },
];
