// Only compiled: real clients fit the package's types, and those have not decayed to `any`.
import type { Express } from 'express';
import { createCache, SingleFlight } from 'herdgate';
import { singleFlight } from 'herdgate/express';
import { createLocks } from 'herdgate/lock';
import { mysqlStore } from 'herdgate/lock/mysql';
import { postgresStore } from 'herdgate/lock/postgres';
import { redisStore, redlockStore } from 'herdgate/lock/redis';
import type { Cluster, Redis } from 'ioredis';
import type { Pool as MysqlPool } from 'mysql2/promise';
import type { Pool } from 'pg';

declare const app: Express;
declare const redis: Redis;
declare const cluster: Cluster;
declare const pool: Pool;
declare const mysqlPool: MysqlPool;

const cache = createCache({ redis, namespace: 'shop' });
const locks = createLocks({ store: redisStore(cluster) });
export const stores = [redlockStore([redis]), postgresStore(pool), mysqlStore(mysqlPool)];

app.get('/me', singleFlight({ cache, scope: (req) => req.get('x-user') }));

export class Products {
  @SingleFlight({ cache })
  async find(id: number): Promise<bigint> {
    await using lease = await locks.acquire(`product:${id}`);
    return lease.fence;
  }
}

// @ts-expect-error The value has the loader's type.
export const text: Promise<string> = cache.getOrRebuild('key', async () => 7);
// @ts-expect-error The option is ttlMs.
createCache({ ttl: 60 });
// @ts-expect-error A request has no such member.
singleFlight({ cache, scope: (req) => req.nothing });
