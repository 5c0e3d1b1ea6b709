// Runs the named samples of its folder, and writes to queries.json what each asked of the database. Any error ends it.
import { readFileSync, writeFileSync } from 'node:fs';
import { Test } from '@nestjs/testing';
import { createCache } from 'herdgate';
import { createLocks } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import { SingleFlightModule } from 'herdgate/nestjs';
import { Redis } from 'ioredis';

const [url, ...names] = process.argv.slice(2);
const PATIENT = { namespace: 'given', storeTimeoutMs: 10_000 };
const ANSWERS = {
  products: async () => [{ id: 1 }, { id: 2 }],
  query: async () => ({ rows: [{ units: 1, version: 1 }], rowCount: 1 }),
  transaction: (work) => work({}),
  getRepository: () => globalThis.db,
};
const ARGUMENTS = { transfer: ['a', 'b', 5], add: ['a', 5], orders: [{ user: { id: 'ann' } }] };

const recording = (asked) =>
  new Proxy(ANSWERS, {
    get:
      (_, name) =>
      (...args) => {
        asked.push(name);
        return ANSWERS[name]?.(...args) ?? Promise.resolve({ id: 7, stock: 1 });
      },
  });

/** Starts an app with the sample's classes, and calls each of their methods twice. */
async function useClasses(sample) {
  const { AppModule, ...others } = sample;
  const classes = Object.values(others).filter((value) => typeof value === 'function');
  if (classes.length === 0) return;
  const controllers = classes.filter((type) => Reflect.hasMetadata('path', type));
  const providers = classes.filter((type) => !controllers.includes(type));
  const metadata = AppModule
    ? { imports: [AppModule] }
    : { imports: [SingleFlightModule.forRoot({ redis: url, ...PATIENT })], providers, controllers };
  const app = await (await Test.createTestingModule(metadata).compile()).init();
  for (const type of classes) {
    const instance = type.length === 0 ? app.get(type) : new type('acme');
    const methods = Object.getOwnPropertyNames(type.prototype).filter((name) => name !== 'constructor');
    for (const name of methods.flatMap((name) => [name, name])) await instance[name](...(ARGUMENTS[name] ?? [7]));
  }
  await app.close();
}

const redis = new Redis(url);
const queries = {};
for (const name of names) {
  await redis.flushall();
  queries[name] = [];
  const cache = createCache({ redis, ...PATIENT });
  const locks = createLocks({ store: redisStore(redis, { timeoutMs: 10_000 }) });
  const auth = (_req, _res, next) => next();
  Object.assign(globalThis, { redis, cache, locks, auth, userId: () => 'ann', db: recording(queries[name]) });
  await useClasses(await import(`./${name}.mjs`));
  await Promise.all([cache.close(), locks.close()]);
}
const { version } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.resolve('herdgate'))));
writeFileSync('queries.json', JSON.stringify({ version, queries }));
// Samples leave their servers and pools open.
process.exit();
