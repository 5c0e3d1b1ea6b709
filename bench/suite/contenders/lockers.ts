// Every lock behind one face. A peer or a driver is imported only by the process that measures it.
import { createLocks, type LockStore, type Locks, memoryStore } from 'herdgate/lock';
import { redisStore, redlockStore } from 'herdgate/lock/redis';
import type { Place } from '../harness/row.js';
import { batched, batchedLua, type Connect, connect, connectCluster, host } from './redis.js';

export type WithLock = (key: string, work: () => Promise<void>) => Promise<unknown>;
export type Locker = (place: Place) => Promise<WithLock>;

/** One way to call herdgate's locks. */
export type LockUse = (locks: Locks) => WithLock | Promise<WithLock>;

const LEASE_MS = 30_000;

const allNodes = (place: Place, open: Connect) => Promise.all(place.ports.map((port) => open({ ...place, port })));

async function postgresPool({ port }: Place) {
  const { default: pg } = await import('pg');
  return new pg.Pool({ host, port, user: 'postgres' });
}

async function mysqlPool({ port }: Place) {
  return (await import('mysql2/promise')).createPool({ host, port, user: 'root', database: 'test' });
}

async function etcdClient({ port }: Place) {
  return new (await import('etcd3')).Etcd3({ hosts: `${host}:${port}` });
}

export const stores = {
  memory: async () => memoryStore(),
  redis: async (place) => redisStore(await connect(place)),
  cluster: async (place) => redisStore(await connectCluster(place)),
  redlock: async (place) => redlockStore(await allNodes(place, connect)),
  postgres: async (place) => (await import('herdgate/lock/postgres')).postgresStore(await postgresPool(place)),
  mysql: async (place) => (await import('herdgate/lock/mysql')).mysqlStore(await mysqlPool(place)),
  zookeeper: async ({ port }) =>
    (await import('herdgate/lock/zookeeper')).zookeeperStore({ connectString: `${host}:${port}` }),
  etcd: async (place) => (await import('herdgate/lock/etcd')).etcdStore(await etcdClient(place)),
} satisfies Record<string, (place: Place) => Promise<LockStore>>;

export const mutex: LockUse = (locks) => (key, work) => locks.withLock(key, work);

export function herdgate(store: keyof typeof stores = 'redis', use = mutex): Locker {
  return async (place) => use(createLocks({ store: await stores[store](place) }));
}

/** The peers poll, and are at their best when they do it every millisecond. */
export function verrou(open: Connect): Locker {
  return async (place) => {
    const { LockFactory } = await import('@verrou/core');
    const { RedisStore } = await import('@verrou/core/drivers/redis');
    const factory = new LockFactory(new RedisStore({ connection: await open(place) }), { retry: { delay: 1 } });
    return (key, work) => factory.createLock(key, LEASE_MS).run(work);
  };
}

export function redisSemaphore(open: Connect, permits?: number): Locker {
  return async (place) => {
    const { Mutex, Semaphore } = await import('redis-semaphore');
    const redis = await open(place);
    const options = { lockTimeout: LEASE_MS, retryInterval: 1 };
    return async (key, work) => {
      const lock = permits ? new Semaphore(redis, key, permits, options) : new Mutex(redis, key, options);
      await lock.acquire();
      await work();
      await lock.release();
    };
  };
}

export function redlock(open: Connect): Locker {
  return async (place) => {
    const { default: Redlock } = await import('redlock');
    const locks = new Redlock((await allNodes(place, open)) as never, {
      retryCount: -1,
      retryDelay: 1,
      retryJitter: 1,
    });
    return async (key, work) => {
      const lock = await locks.lock(key, LEASE_MS);
      await work();
      await lock.unlock();
    };
  };
}

type Write = (keys: string[]) => Promise<unknown>;

/** One write takes a tick's locks and one frees them. Nobody waits, and nothing expires. */
function twoWrites(take: Write, free: Write): WithLock {
  const each = (write: Write) => batched((keys: string[]) => write(keys).then(() => keys));
  const [lock, unlock] = [each(take), each(free)];
  return (key, work) =>
    lock(key)
      .then(work)
      .then(() => unlock(key));
}

const TABLE = 'CREATE TABLE locks (name varchar(64) PRIMARY KEY)';

export const floors = {
  async redis(place) {
    const redis = await connect(place);
    const lock = await batchedLua(redis, `redis.call('set', key, arg, 'NX', 'PX', ${LEASE_MS})`);
    const unlock = await batchedLua(redis, "redis.call('get', key) == arg and redis.call('del', key)");
    return (key, work) =>
      lock([key, 'token'])
        .then(work)
        .then(() => unlock([key, 'token']));
  },
  async postgres(place) {
    const pool = await postgresPool(place);
    await pool.query(TABLE);
    return twoWrites(
      (keys) => pool.query({ name: 'take', text: 'INSERT INTO locks SELECT unnest($1::text[])' }, [keys]),
      (keys) => pool.query({ name: 'free', text: 'DELETE FROM locks WHERE name = ANY($1)' }, [keys]),
    );
  },
  async mysql(place) {
    const pool = await mysqlPool(place);
    await pool.query(TABLE);
    return twoWrites(
      (keys) => pool.query('INSERT INTO locks VALUES ?', [keys.map((key) => [key])]),
      (keys) => pool.query('DELETE FROM locks WHERE name IN (?)', [keys]),
    );
  },
  async zookeeper({ port }) {
    const { default: zookeeper } = await import('node-zookeeper-client');
    const client = zookeeper.createClient(`${host}:${port}`);
    await new Promise<void>((resolve) => client.once('connected', resolve).connect());
    const multi = (isTake: boolean) => (keys: string[]) => {
      const transaction = client.transaction();
      for (const key of keys) isTake ? transaction.create(`/${key}`) : transaction.remove(`/${key}`);
      return new Promise((resolve, reject) => transaction.commit((error) => (error ? reject(error) : resolve(keys))));
    };
    return twoWrites(multi(true), multi(false));
  },
  async etcd(place) {
    const { kv } = await etcdClient(place);
    const txn = (request: string) => (keys: string[]) =>
      kv.txn({ success: keys.map((key) => ({ [request]: { key: Buffer.from(key) } })) });
    return twoWrites(txn('request_put'), txn('request_delete_range'));
  },
} satisfies Record<string, Locker>;

/** A token in a list. Redis hands it straight to the longest waiter, and it is lost with a holder that dies. */
export const handOverFloor: Locker = async (place) => {
  const redis = await connect(place);
  if (place.index === 0) await redis.lpush('token', '');
  return (_, work) =>
    redis
      .blpop('token', 0)
      .then(work)
      .then(() => redis.lpush('token', ''));
};
