// Uses the subpaths on the oldest peers, and prints what each did.
require('reflect-metadata');
const { Module } = require('@nestjs/common');
const { NestFactory } = require('@nestjs/core');
const { createCache } = require('herdgate');
const { createLocks } = require('herdgate/lock');
const { mysqlStore } = require('herdgate/lock/mysql');
const { SINGLE_FLIGHT_CACHE, SingleFlightModule } = require('herdgate/nestjs');
const { registerMetrics } = require('herdgate/prometheus');
const mysql = require('mysql2/promise');
const { Registry } = require('prom-client');

async function nest() {
  class App {}
  Module({ imports: [SingleFlightModule.forRoot({ redis: process.env.REDIS_URL, namespace: 'nest' })] })(App);
  const app = await NestFactory.createApplicationContext(App, { logger: false });
  return app
    .get(SINGLE_FLIGHT_CACHE)
    .getOrRebuild('key', () => 'works')
    .finally(() => app.close());
}

async function prometheus() {
  const [registry, cache] = [new Registry(), createCache()];
  registerMetrics(registry, { cache });
  await cache.getOrRebuild('key', () => 1);
  const text = await registry.metrics();
  return /^herdgate_\w+_total\{.*\} 1$/m.test(text) && /^herdgate_\w+_count\{.*\} 1$/m.test(text) ? 'works' : text;
}

async function mysql2() {
  const pool = mysql.createPool(process.env.MYSQL_URL);
  try {
    const locks = createLocks({ store: mysqlStore(pool), namespace: 'old' });
    const second = await locks.withLock('lock', () =>
      locks.acquire('lock', { waitMs: 0 }).catch((error) => error.code),
    );
    await locks.close();
    const [rows] = await createCache().getOrRebuild('key', () => pool.query("SELECT 'works' AS answer"));
    return second === 'LOCK_TIMEOUT' ? rows[0].answer : second;
  } finally {
    await pool.end();
  }
}

Promise.all([nest(), prometheus(), mysql2()]).then((results) => console.log(results.join()));
