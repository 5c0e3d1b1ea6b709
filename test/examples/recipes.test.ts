// needs: postgres, redis
// Runs the recipes of docs/lock-operations.md as they are printed there.
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { TerminusModule } from '@nestjs/terminus';
import { createLocks } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import { SingleFlightModule } from 'herdgate/nestjs';
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { startPostgres } from '../support/postgres.js';
import { type RedisServer, startRedis } from '../support/redis.js';

let redis: RedisServer;
let dir: string;

beforeAll(async () => {
  redis = await startRedis();
  mkdirSync('.tmp', { recursive: true });
  dir = resolve(mkdtempSync('.tmp/recipes-'));
  const compilerOptions = { experimentalDecorators: true, emitDecoratorMetadata: true };
  writeFileSync(join(dir, 'tsconfig.json'), JSON.stringify({ compilerOptions }));
});
afterAll(async () => {
  rmSync(dir, { recursive: true });
  await redis.stop();
});

function recipe(heading: string) {
  const section = readFileSync('docs/lock-operations.md', 'utf8').split(`### ${heading}\n`)[1];
  const file = join(dir, `${heading.replaceAll(' ', '-')}.ts`);
  writeFileSync(file, /```ts\n(.*?)```/s.exec(section)[1]);
  return import(file);
}

function open() {
  const locks = createLocks({ store: redisStore(redis.url), logger: false });
  onTestFinished(() => locks.close());
  return locks;
}

async function whileFull<T>(check: () => Promise<T>) {
  await redis.call('config', 'set', 'maxmemory', 1);
  return check().finally(() => redis.call('config', 'set', 'maxmemory', 0));
}

test('a leader steps down when its signal aborts, another leads, and the first comes back', async () => {
  const { lead } = await recipe('A leader');
  const warn = vi.spyOn(console, 'warn').mockImplementation(() => {});
  onTestFinished(() => warn.mockRestore());
  const leaders = new Set<number>();
  const stops = [new AbortController(), new AbortController()];
  const nodes = stops.map((stop, node) => {
    const work = async (signal: AbortSignal) => {
      leaders.add(node);
      await once(signal, 'abort');
      leaders.delete(node);
    };
    return lead(open(), work, stop.signal);
  });
  await expect.poll(() => leaders.size).toBe(1);
  const [first] = leaders;
  await open().forceRelease('leader');
  await expect.poll(() => [...leaders]).toEqual([1 - first]);
  stops[1 - first].abort();
  await expect.poll(() => [...leaders]).toEqual([first]);
  stops[first].abort();
  await Promise.all(nodes);
  expect(await open().list('leader')).toEqual([]);
});

test('an idempotent request is carried out once for each user, and again after a failure', async () => {
  const { once: idempotent } = await recipe('An idempotent request');
  const postgres = await startPostgres();
  onTestFinished(postgres.stop);
  const pool = postgres.pool();
  await pool.query('CREATE TABLE responses (request text PRIMARY KEY, body jsonb NOT NULL)');
  await pool.query('CREATE TABLE charges (id serial)');
  const charge = async (tx) => (await tx.query('INSERT INTO charges DEFAULT VALUES RETURNING id')).rows[0];
  const failing = (tx) => charge(tx).then(() => Promise.reject('declined'));
  const nodes = [open(), open()];

  await expect(idempotent(nodes[0], pool, 'ann', 'k', failing)).rejects.toBe('declined');
  const responses = await Promise.all([...nodes, ...nodes].map((locks) => idempotent(locks, pool, 'ann', 'k', charge)));
  expect(responses).toEqual([{ id: 2 }, { id: 2 }, { id: 2 }, { id: 2 }]);
  expect(await idempotent(nodes[0], pool, 'bob', 'k', charge)).toEqual({ id: 3 });
  expect(await postgres.query('SELECT id FROM charges')).toEqual([{ id: 2 }, { id: 3 }]);
});

test('the health check fails on a store that answers but takes no lock', async () => {
  const { canLock } = await recipe('A health check');
  const locks = open();
  await expect.poll(() => canLock(locks)).toBe(true);
  expect(await whileFull(() => canLock(locks))).toBe(false);
  await expect.poll(() => canLock(locks)).toBe(true);
});

test('Terminus reports it', async () => {
  const { HealthController } = await recipe('A health check with Terminus');
  class App {}
  const imports = [TerminusModule, SingleFlightModule.forRoot({ redis: redis.url, namespace: 'shop', logger: false })];
  Module({ imports, controllers: [HealthController] })(App);
  const app = await NestFactory.create(App, { logger: false, abortOnError: false });
  onTestFinished(() => app.close());
  await app.listen(0, '127.0.0.1');
  const check = async () => {
    const response = await fetch(`${await app.getUrl()}/health`);
    return [response.status, (await response.json()).details.locks];
  };
  await expect.poll(check).toEqual([200, { status: 'up' }]);
  expect(await whileFull(check)).toEqual([503, { status: 'down', code: 'STORE_UNAVAILABLE' }]);
});
