// Makes a cache and locks with one build, and uses them with the errors, decorators and adapters of the other.
import { createRequire } from 'node:module';

const builds = { import: (name) => import(name), require: createRequire(import.meta.url) };
const load = async (build) =>
  Object.assign(
    {},
    ...(await Promise.all(['herdgate', 'herdgate/lock', 'herdgate/express'].map((name) => build(name)))),
  );
const [first] = process.argv.slice(2);
const one = await load(builds[first]);
const other = await load(builds[first === 'import' ? 'require' : 'import']);

const cache = one.createCache();
const locks = one.createLocks({ store: other.memoryStore() });
const classesOf = (error) =>
  Object.keys(other).filter((name) => name.endsWith('Error') && error instanceof other[name]);
const failure = (promise) => promise.catch((error) => classesOf(error).sort());

let runs = 0;
class Products {
  async find() {
    return ++runs;
  }
  async rename() {}
  async outer(lease) {
    return this.inner(lease);
  }
  async inner() {
    return 'inner';
  }
}
function decorate(name, decorator) {
  const descriptor = Object.getOwnPropertyDescriptor(Products.prototype, name);
  Object.defineProperty(Products.prototype, name, decorator(Products.prototype, name, descriptor));
}
decorate('find', other.SingleFlight({ cache }));
decorate('rename', one.Invalidates({ methods: { find: (id) => [id] } }));
decorate('outer', one.Locked({ locks, key: 'product', leaseAt: 0 }));
decorate('inner', other.Locked({ locks, key: 'product', leaseAt: 0, waitMs: 0 }));
const products = new Products();

let attempts = 0;
await one.retryOnConflict(async () => (++attempts === 1 ? other.CONFLICT : 'done'));

console.log(
  JSON.stringify({
    areTwoBuilds: one.UsageError !== other.UsageError,
    usageError: await failure(cache.get(7)),
    loadTimeout: await failure(cache.getOrRebuild('hung', () => new Promise(() => {}), { loadTimeoutMs: 1 })),
    lockTimeout: await locks.withLock('held', () => failure(locks.acquire('held', { waitMs: 0 }))),
    plainError: classesOf(new Error()),
    runs: [await products.find(7), await products.find(7), await products.rename(7).then(() => products.find(7))],
    reentered: await products.outer(),
    attempts,
    purged: await other.purge(cache, '/products').then(() => true),
  }),
);
