// needs: redis
// Slips that plain JavaScript or the environment lets through. Each gets a message that names the fix.
import 'reflect-metadata';
import { IncomingMessage } from 'node:http';
import { Socket } from 'node:net';
import { Test } from '@nestjs/testing';
import { createCache, Invalidates, SingleFlight } from 'herdgate';
import { singleFlight } from 'herdgate/express';
import { createLocks, Locked, retryOnConflict } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import * as nest from 'herdgate/nestjs';
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { type RedisServer, startRedis } from './support/redis.js';

let server: RedisServer;
beforeAll(async () => {
  server = await startRedis();
});
afterAll(() => server.stop());

const cache = createCache();
const startNest = (options) =>
  Test.createTestingModule({ imports: [nest.SingleFlightModule.forRoot(options)] }).compile();

test.each([
  [() => createLocks(redisStore(server.client())), 'createLocks({ store })'],
  [() => startNest({ locks: redisStore(server.client()) }), 'as in { store }'],
  [() => createCache(server.client()), 'createCache({ redis, namespace })'],
  [() => createCache(Promise.resolve({})), 'but are an instance of Promise'],
  [() => createCache('redis://user:secret@127.0.0.1'), 'but are a string. Write { option: value }, with any of redis,'],
  [() => cache.set('key', 1, 60), /but are 60\. .* ttlMs/],
  [() => createCache({ ttlMs: Number(undefined) }), 'unset variable'],
  [() => createLocks({ waitMs: '' }), 'unset variable'],
  [() => createCache({ bypass: async () => false }), 'bypass must return true or false at once'],
  [() => createCache({ isFailure: async () => false }), 'isFailure must return true or false at once'],
  [() => singleFlight({ cache, scope: 'shared', bypass: async () => false }), 'cannot be async'],
  [() => singleFlight(new IncomingMessage(new Socket())), 'Call it first: singleFlight({ cache, scope })'],
  [() => createCache({ scope: () => undefined }).invalidate('key'), 'pass scope: () => id'],
])('%s', async (mistake, message) => {
  await expect(async () => mistake()).rejects.toThrow(message);
});

test('a decorator without parentheses does not leave its method undecorated', () => {
  class Products {
    async find() {}
  }
  const { prototype } = Products;
  for (const bare of [SingleFlight, Invalidates, Locked, nest.SingleFlight, nest.Invalidates, nest.Locked]) {
    const descriptor = Object.getOwnPropertyDescriptor(prototype, 'find');
    expect(() => bare(prototype, 'find', descriptor)).toThrow(`@${bare.name} needs parentheses`);
    expect(() => bare(prototype.find, { kind: 'method' })).toThrow(`@${bare.name} needs parentheses`);
  }
});

test('an unset Redis URL serves one process in development, and is an error in production', async () => {
  const options = { redis: undefined, namespace: 'shop' };
  expect(createCache(options).stats().redis).toBeUndefined();
  vi.stubEnv('NODE_ENV', 'production');
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(() => createCache(options)).toThrow('Option redis is undefined in production. Set the variable');
  await expect(startNest(options)).rejects.toThrow('Option redis is undefined in production');
  expect(createCache({ namespace: 'shop' }).stats().redis).toBeUndefined();
});

test('so is an unset store, with which the locks would exclude nobody in other processes', async () => {
  await createLocks({ store: undefined }).close();
  vi.stubEnv('NODE_ENV', 'production');
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(() => createLocks({ store: undefined })).toThrow('Option store is undefined in production. Set the variable');
  await expect(startNest({ locks: { store: undefined } })).rejects.toThrow('Option store is undefined in production');
  await createLocks({ namespace: 'shop' }).close();
  await startNest({});
});

test('an async isConflict, whose promise would make every error a conflict', async () => {
  const attempt = retryOnConflict(() => 1, { isConflict: async () => false });
  await expect(attempt).rejects.toThrow('Option isConflict must return true or false at once');
});

test('a wrong password in the URL is named, and not shown', async () => {
  const cache = createCache({ redis: server.url.replace('//', '//app:secret@'), namespace: 'shop' });
  onTestFinished(() => cache.close());
  const error = await cache.ready().catch((error) => error);
  expect(error).toMatchObject({ code: 'STORE_UNAVAILABLE', message: expect.stringContaining('WRONGPASS') });
  expect(error.message).not.toContain('secret');
});
