// What people write themselves, and the floors: the least work that gives the same answer when nothing goes wrong.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Cached, type Get, keyOf, TTL_MS } from './caches.js';
import { batched, batchedLua, type Connect, connect, host } from './redis.js';
import type { Value } from './values.js';

const RELEASE = "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0";

interface Commands {
  get(key: string): Promise<string | null>;
  set(key: string, text: string): Promise<unknown>;
  lock(key: string, token: string): Promise<unknown>;
  unlock(key: string, token: string): Promise<unknown>;
}

/** GET, SET NX PX, re-check, load, SET, release in Lua. Losers sleep 50 ms. */
function recipeOn(redis: Commands, load: Get): Get {
  return async (id) => {
    const key = keyOf(id);
    for (;;) {
      const text = await redis.get(key);
      if (text !== null) return JSON.parse(text);
      const token = randomUUID();
      if (await redis.lock(`lock:${key}`, token)) {
        try {
          const late = await redis.get(key);
          if (late !== null) return JSON.parse(late);
          const value = await load(id);
          await redis.set(key, JSON.stringify(value));
          return value;
        } finally {
          await redis.unlock(`lock:${key}`, token);
        }
      }
      await sleep(50);
    }
  };
}

export function recipe(open: Connect): Cached {
  return async (load, place) => {
    const redis = await open(place);
    redis.defineCommand('unlock', { lua: RELEASE, numberOfKeys: 1 });
    const commands: Commands = {
      get: (key) => redis.get(key),
      set: (key, text) => redis.set(key, text, 'PX', TTL_MS),
      lock: (key, token) => redis.set(key, token, 'PX', 10_000, 'NX'),
      unlock: (key, token) => (redis as unknown as Commands).unlock(key, token),
    };
    return recipeOn(commands, load);
  };
}

export const nodeRedisRecipe: Cached = async (load, { port }) => {
  const { createClient } = await import('@redis/client');
  // A timer per command is on by default, and costs more than the command.
  const redis = await createClient({ socket: { host, port }, commandOptions: { timeout: undefined } }).connect();
  const sha = await redis.scriptLoad(RELEASE);
  const commands: Commands = {
    get: (key) => redis.get(key),
    set: (key, text) => redis.set(key, text, { PX: TTL_MS }),
    lock: (key, token) => redis.set(key, token, { PX: 10_000, NX: true }),
    unlock: (key, token) => redis.evalSha(sha, { keys: [key], arguments: [token] }),
  };
  return recipeOn(commands, load);
};

/** Each process waits its turn at a redis-semaphore mutex, then looks again. */
export function underMutex(open: Connect, retryInterval?: number): Cached {
  return async (load, place) => {
    const { Mutex } = await import('redis-semaphore');
    const redis = await open(place);
    return async (id) => {
      const key = keyOf(id);
      const text = await redis.get(key);
      if (text !== null) return JSON.parse(text);
      const mutex = new Mutex(redis, key, { retryInterval });
      await mutex.acquire();
      try {
        const late = await redis.get(key);
        if (late !== null) return JSON.parse(late);
        const value = await load(id);
        await redis.set(key, JSON.stringify(value), 'PX', TTL_MS);
        return value;
      } finally {
        void mutex.release();
      }
    };
  };
}

/** One caller per process and key goes on, and the rest share its promise. */
export function behindFlight(cached: Cached): Cached {
  return async (load, place) => {
    const get = await cached(load, place);
    const flights = new Map<number, Promise<Value>>();
    return (id) => {
      const flight = flights.get(id) ?? get(id).finally(() => flights.delete(id));
      flights.set(id, flight);
      return flight;
    };
  };
}

/** A Map and a clock, with a copy written for the value's one shape, or none. */
export function mapFloor<T extends Value>(copy?: (value: T) => T): Cached {
  return async (load) => {
    const entries = new Map<string, { value: T; promise: Promise<T>; expiresAt: number }>();
    const fill = (id: number): Promise<T> => {
      const promise = load(id) as Promise<T>;
      return promise.then((value) => {
        entries.set(keyOf(id), { value, promise, expiresAt: performance.now() + TTL_MS });
        return value;
      });
    };
    return (id) => {
      const entry = entries.get(keyOf(id));
      if (entry === undefined || entry.expiresAt < performance.now()) return fill(id);
      return copy === undefined ? entry.promise : Promise.resolve(copy(entry.value));
    };
  };
}

/** GET, or one MGET for a tick's reads, and JSON.parse. */
export function readFloor(command: 'get' | 'mget', open = connect): Cached {
  return async (load, place) => {
    const redis = await open(place);
    const read = command === 'get' ? (key: string) => redis.get(key) : batched((keys: string[]) => redis.mget(keys));
    return async (id) => {
      const text = await read(keyOf(id));
      if (text !== null) return JSON.parse(text);
      const value = await load(id);
      await redis.set(keyOf(id), JSON.stringify(value));
      return value;
    };
  };
}

/** One script claims a tick's keys, and one stores their values. */
export const missFloor: Cached = async (load, place) => {
  const redis = await connect(place);
  const claim = await batchedLua(
    redis,
    "redis.call('get', key) or redis.call('set', 'lock:' .. key, arg, 'NX', 'PX', 10000)",
  );
  const commit = await batchedLua(
    redis,
    `redis.call('get', 'lock:' .. key) and redis.call('set', key, arg, 'PX', ${TTL_MS}) and redis.call('del', 'lock:' .. key)`,
  );
  return async (id) => {
    await claim([keyOf(id), 'token']);
    const value = await load(id);
    await commit([keyOf(id), JSON.stringify(value)]);
    return value;
  };
};

/** The winner publishes the value. The others only listen, so one lost message would hang them. */
export const wakeFloor: Cached = behindFlight(async (load, place) => {
  const [redis, subscriber] = await Promise.all([connect(place), connect(place)]);
  await subscriber.subscribe('values');
  return async (id) => {
    const published = new Promise<string>((resolve) => subscriber.once('message', (_, text) => resolve(text)));
    const held = await redis.set(keyOf(id), '', 'PX', 10_000, 'NX', 'GET');
    if (held !== null) return JSON.parse(held || (await published));
    const value = await load(id);
    const text = JSON.stringify(value);
    await redis.pipeline().set(keyOf(id), text).publish('values', text).exec();
    return value;
  };
});
