// The main job, as two servers of one app would do it. It throws unless all is right.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { createCache, LoadTimeoutError } from 'herdgate';
import { createLocks } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';

class Customer {
  greet() {
    return `Hello, ${this.name}`;
  }
}
class Order {}

export async function job(redis) {
  const namespace = crypto.randomUUID();
  const caches = [1, 2].map(() => createCache({ redis, namespace, types: [Customer, Order], storeTimeoutMs: 10_000 }));
  const locks = createLocks({ store: redisStore(redis), namespace });
  try {
    await Promise.all(caches.map((cache) => cache.ready()));
    await shareOneLoad(caches);
    await keepErrorNames(caches[0], locks);
  } finally {
    await Promise.all([...caches, locks].map((client) => client.close()));
  }
  return 'done';
}

async function shareOneLoad([one, other]) {
  let loads = 0;
  async function load() {
    loads++;
    await sleep(50);
    const orders = Array.from({ length: 5 }, (_, id) =>
      Object.assign(new Order(), { id: BigInt(id), at: new Date(id) }),
    );
    return Object.assign(new Customer(), { name: 'Åsa 字', orders, site: new URL('https://example.com/'), loads });
  }
  const found = await Promise.all(
    Array.from({ length: 100 }, (_, at) => (at % 2 ? one : other).getOrRebuild('key', load)),
  );
  assert.equal(loads, 1);
  for (const { orders, site } of found) {
    assert.deepEqual(
      [orders[4] instanceof Order, orders[4].id, orders[4].at, site.host],
      [true, 4n, new Date(4), 'example.com'],
    );
  }
  assert.deepEqual(new Set(found.map((customer) => customer.greet())), new Set(['Hello, Åsa 字']));

  // The other cache has it in memory, and hears of this through pub/sub.
  await one.invalidate('key');
  for (let tries = 0; (await other.get('key')) && tries < 500; tries++) await sleep(10);
  assert.equal((await other.getOrRebuild('key', load)).loads, 2);
}

async function keepErrorNames(cache, locks) {
  const late = await cache
    .getOrRebuild('hung', () => new Promise(() => {}), { loadTimeoutMs: 5 })
    .catch((error) => error);
  const held = await locks.withLock('lock', () => locks.acquire('lock', { waitMs: 0 }).catch((error) => error));
  assert.deepEqual([late.name, held.name], ['LoadTimeoutError', 'LockTimeoutError']);
  assert.deepEqual([late instanceof LoadTimeoutError, held instanceof LoadTimeoutError], [true, false]);
}
