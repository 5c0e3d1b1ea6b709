import 'reflect-metadata';
import { AsyncLocalStorage } from 'node:async_hooks';
import { IncomingMessage, ServerResponse } from 'node:http';
import { Socket } from 'node:net';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { type Cache, cachedMethod, createCache, InTransaction, Invalidates, SingleFlight, UsageError } from 'herdgate';
import { createLocks, Locked, type Locks, LockTimeoutError } from 'herdgate/lock';
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';

/** Another library's decorator, under either protocol. Its wrappers all have the same source text. */
function traced(target, _property, descriptor) {
  const original = descriptor?.value ?? target;
  const wrapper = function (...args) {
    return original.apply(this, args);
  };
  Reflect.defineMetadata('traced', true, wrapper);
  return descriptor ? { ...descriptor, value: wrapper } : wrapper;
}

export function behaviour({ gate, gatedLoader, startRedis }) {
  let cache: Cache;
  let locks: Locks;
  let runs: number;
  let lines: string[];
  beforeEach(() => {
    lines = [];
    cache = createCache({ logger: { warn: (line) => lines.push(line) } });
    locks = createLocks();
    runs = 0;
  });
  afterEach(() => Promise.all([cache.close(), locks.close()]));

  describe('@SingleFlight', () => {
    test('concurrent calls run the method once, on its instance, and each gets a copy', async () => {
      const loader = gatedLoader();
      class Products {
        #table = 'products';
        @SingleFlight({ cache })
        async find(id) {
          return { id, table: this.#table, price: await loader.load() };
        }
      }
      const products = new Products();
      const calls = Promise.all(Array.from({ length: 100 }, () => products.find(7)));
      await loader.started;
      loader.finish(5);
      const rows = await calls;
      expect(rows).toEqual(Array(100).fill({ id: 7, table: 'products', price: 5 }));
      expect([new Set(rows).size, loader.calls]).toEqual([100, 1]);
      expect((await products.find('7')).id).toBe('7');
    });

    test('the method keeps its name, length and metadata, and a static one works', async () => {
      class Products {
        @SingleFlight({ cache })
        @traced
        async find() {}
        @SingleFlight({ cache })
        static async count(_from, _to) {
          return ++runs;
        }
        rows = [];
      }
      expect(Reflect.getMetadata('traced', Products.prototype.find)).toBe(true);
      expect([Products.count.name, Products.count.length]).toEqual(['count', 2]);
      expect([await Products.count(), await Products.count()]).toEqual([1, 1]);
      await cache.invalidateCall('Products.count');
      expect(await Products.count()).toBe(2);
    });

    test('a second instance is refused without key, and kept apart with one', async () => {
      class Orders {
        constructor(tenant) {
          this.tenant = tenant;
        }
        @SingleFlight({ cache })
        async unsafe() {
          return this.tenant;
        }
        @SingleFlight({
          cache,
          key() {
            return this.tenant;
          },
        })
        async safe() {
          return this.tenant;
        }
      }
      const [a, b] = [new Orders('a'), new Orders('b')];
      expect(await a.unsafe()).toBe('a');
      await expect(b.unsafe()).rejects.toThrow(/Orders\.unsafe: a second instance.*`key`/);
      await expect(Object.create(a, { tenant: { value: 'c' } }).unsafe()).rejects.toThrow(/second instance/);
      await expect(Object.freeze(new Orders('d')).unsafe()).rejects.toThrow(/second instance/);
      expect(await new Proxy(a, {}).unsafe()).toBe('a');
      expect([await a.safe(), await b.safe()]).toEqual(['a', 'b']);
      expect({ ...a }).toEqual({ tenant: 'a' });
    });

    test('a key that cannot see the instance does not let a second one in, and sameData does', async () => {
      class Orders {
        #tenant;
        constructor(tenant) {
          this.#tenant = tenant;
        }
        @SingleFlight({ cache, key: (id) => id })
        async blind(_id) {
          return this.#tenant;
        }
        @SingleFlight({ cache, sameData: true })
        async countries() {
          return ++runs;
        }
        @SingleFlight({
          cache,
          key(id) {
            return [this.#tenant, id];
          },
        })
        async find(_id) {
          return `${this.#tenant}#${++runs}`;
        }
      }
      const [a, b] = [new Orders('a'), new Orders('b')];
      expect(await a.blind(1)).toBe('a');
      await expect(b.blind(1)).rejects.toThrow(/second instance.*`key`.*`sameData: true`/);
      expect([await a.countries(), await b.countries()]).toEqual([1, 1]);
      expect([await a.find(1), await b.find(1), await new Orders('a').find(1)]).toEqual(['a#2', 'b#3', 'a#2']);
      await cache.invalidateCall('Orders.find', 1);
      expect([await a.find(1), await b.find(1)]).toEqual(['a#4', 'b#5']);
    });

    test('a key with a misspelt field caches nothing', async () => {
      class Orders {
        @SingleFlight({ cache, key: (req, page) => [req.user.id, page] })
        async list(req, _page) {
          return req.user.sub;
        }
      }
      const orders = new Orders();
      for (const sub of ['ann', 'bob']) expect(await orders.list({ user: { sub } }, 1)).toBe(sub);
      expect(lines).toEqual([expect.stringMatching(/"Orders.list" is not cached.*\?\? null/)]);
    });

    test('in development, a class that is defined again replaces the old one and its results', async () => {
      vi.stubEnv('NODE_ENV', 'development');
      onTestFinished(() => void vi.unstubAllEnvs());
      cache = createCache({ logger: false });
      const evaluate = (text) => {
        class Page {
          @SingleFlight({ cache })
          async title() {
            return `${text}#${++runs}`;
          }
        }
        return new Page();
      };
      expect(await evaluate('old').title()).toBe('old#1');
      const page = evaluate('new');
      expect([await page.title(), await page.title()]).toEqual(['new#2', 'new#2']);
    });

    test('it takes resultTags, storeIf and version, and cachedMethod refreshes, inspects and invalidates', async () => {
      class Posts {
        #site = 'blog';
        @SingleFlight({ cache, version: 2, resultTags: (post) => `site:${post.site}`, storeIf: (post) => post.id > 0 })
        async find(id) {
          return { id, site: this.#site, run: ++runs };
        }
      }
      const posts = new Posts();
      const { refresh, inspect, invalidate } = cachedMethod(posts, 'find');
      const run = async (id) => (await posts.find(id)).run;
      expect([await run(1), await run(1), await run(0), await run(0)]).toEqual([1, 1, 2, 3]);
      expect([(await refresh(1)).run, await run(1)]).toEqual([4, 4]);
      expect(await inspect(1)).toMatchObject({ state: 'fresh', tags: ['site:blog'] });
      await invalidate(1);
      expect([(await inspect(1)).state, await run(1)]).toEqual(['missing', 5]);
      await cache.invalidateTags('site:blog');
      expect(await run(1)).toBe(6);
      expect(() => cachedMethod(posts, 'fnid')).toThrow(/"fnid" is not a @SingleFlight method of Posts/);
    });

    test('a cache function is asked at each call, so instances and tenants can have caches of their own', async () => {
      class Orders {
        @SingleFlight({ cache: (self) => self.cache })
        async list() {
          return ++runs;
        }
      }
      const other = createCache();
      onTestFinished(() => other.close());
      const [a, b] = [Object.assign(new Orders(), { cache }), Object.assign(new Orders(), { cache: other })];
      expect([await a.list(), await b.list(), await a.list()]).toEqual([1, 2, 1]);
      a.cache = other;
      await expect(a.list()).rejects.toThrow(/second instance/);
      await expect(new Orders().list()).rejects.toThrow(/cache must come from createCache/);
    });

    test('subclasses do not share results, and an override can call super', async () => {
      class Repository {
        @SingleFlight({ cache, key: (id) => id })
        async find(id) {
          return `${this.table}:${id}#${++runs}`;
        }
      }
      class Users extends Repository {
        table = 'users';
      }
      class Orders extends Repository {
        table = 'orders';
        @SingleFlight({ cache })
        async find(id) {
          return `<${await super.find(id)}>`;
        }
        @Invalidates({ methods: { find: (id) => [id] } })
        async update(_id) {}
      }
      const [users, orders] = [new Users(), new Orders()];
      expect([await users.find(1), await orders.find(1)]).toEqual(['users:1#1', '<orders:1#2>']);
      await orders.update(1);
      expect([await users.find(1), await orders.find(1)]).toEqual(['users:1#1', '<orders:1#3>']);
    });

    test('subclasses that share a given name need a key', async () => {
      class Repository {
        @SingleFlight({ cache, name: 'rows' })
        async all() {
          return this.constructor.name;
        }
      }
      expect(await new (class Users extends Repository {})().all()).toBe('Users');
      await expect(new (class Orders extends Repository {})().all()).rejects.toThrow(/`key`/);
    });

    test('a second class of the same name is refused, also behind wrappers that look alike', async () => {
      const make = (table, key) => {
        class Repository {
          @SingleFlight({ cache, key })
          @traced
          async all() {
            return table;
          }
        }
        return new Repository();
      };
      expect(await make('users', () => 'users').all()).toBe('users');
      expect(await make('orders', () => 'orders').all()).toBe('orders');
      expect(() => make('payments')).toThrow(/"Repository\.all" too.*`key`/);
      expect(() => {
        class Repository {
          @SingleFlight({ cache, key: () => 'users' })
          @traced
          async all() {
            return 'other code';
          }
        }
        return new Repository();
      }).toThrow(/its own `name`/);
    });

    test('a request as argument needs a key, and a handler that answers by itself is refused', async () => {
      const request = Object.assign(new IncomingMessage(new Socket()), { user: 'ann' });
      class Controller {
        @SingleFlight({ cache })
        async unkeyed(_req) {}
        @SingleFlight({ cache, key: (req) => req.user })
        async keyed(req) {
          return req === request;
        }
        @SingleFlight({ cache, key: (req) => req.user })
        async answering(_req, res) {
          res.end();
        }
      }
      const controller = new Controller();
      await expect(controller.unkeyed(request)).rejects.toThrow(/IncomingMessage.*`key`/);
      await expect(controller.unkeyed({ req: request })).rejects.toThrow(/`key`/);
      expect(await controller.keyed(request)).toBe(true);
      const response = new ServerResponse(request);
      await expect(controller.answering(request, response)).rejects.toThrow(/send the response itself/);
    });

    test.each([{}, { isFailure: () => true, fallback: () => 'degraded' }])('a stream is never shared', async (more) => {
      class Reports {
        @SingleFlight({ cache, ...more })
        async download() {
          return Readable.from([`copy ${++runs}`]);
        }
      }
      const reports = new Reports();
      for (let round = 0; round < 5; round++) {
        const bodies = await Promise.all(Array.from({ length: 3 }, () => reports.download().then(text)));
        expect(bodies.sort()).toEqual([1, 2, 3].map((n) => `copy ${round * 3 + n}`).sort());
      }
    });

    test('invalidateCall uses the key function before the first call, and misses nothing where it cannot', async () => {
      const server = await startRedis();
      const open = () => createCache({ redis: server.url, namespace: 'shop', memory: false, storeTimeoutMs: 10_000 });
      const [reader, writer, worker] = [open(), open(), open()];
      onTestFinished(async () => {
        await Promise.all([reader.close(), writer.close(), worker.close()]);
        await server.stop();
      });
      const start = (cache) => {
        class Products {
          @SingleFlight({ cache, key: ({ id }) => id })
          async find({ id }) {
            return `${id}#${++runs}`;
          }
        }
        return new Products();
      };
      const products = start(reader);
      const both = async () => [await products.find({ id: 1 }), await products.find({ id: 2 })];
      expect(await both()).toEqual(['1#1', '2#2']);
      start(writer);
      await writer.invalidateCall('Products.find', { id: 1 });
      expect(await both()).toEqual(['1#3', '2#2']);
      await worker.invalidateCall('Products.find', { id: 1 });
      expect(await both()).toEqual(['1#4', '2#5']);
    });

    test('mistakes are named', async () => {
      const define = (options) => () => {
        class Products {
          @SingleFlight(options)
          async find() {}
        }
        return Products;
      };
      expect(define(undefined)).toThrow(/cache must be given.*herdgate\/nestjs/);
      expect(define({ cache, ttl: 5 })).toThrow(/Did you mean ttlMs/);
      expect(define({ cache: {} })).toThrow(UsageError);
      expect(() => {
        class Products {
          @SingleFlight({ cache }) find = async () => {};
        }
        return Products;
      }).toThrow(/goes on a method/);
      class Products {
        @SingleFlight({ cache })
        async find() {}
      }
      const { find } = new Products();
      await expect(find()).rejects.toThrow(/not on its instance/);
      await expect(new (class extends Products {})().find()).rejects.toThrow(/no name.*`name`/);
    });
  });

  test('the advice in the errors works', async () => {
    const make = (name, key) => {
      class Rows {
        @SingleFlight({ cache, name, key })
        async find(_id, _res) {
          return `${name}#${++runs}`;
        }
      }
      return new Rows();
    };
    make();
    expect(() => make()).toThrow('each its own `name`');
    const [users, orders] = [make('users'), make('orders')];
    expect([await users.find.bind(users)(1), await orders.find(1), await users.find(1)]).toEqual([
      'users#1',
      'orders#2',
      'users#1',
    ]);

    const handler = make('handler', (id) => id);
    expect(await handler.find(1, new ServerResponse(new IncomingMessage(new Socket())))).toBe('handler#3');

    class Writer {
      @Invalidates({ cache, methods: { find: (id) => [id] } })
      async wrongly(_id) {}
      @Invalidates({ cache, calls: { users: (id) => [id] } })
      async update(_id) {}
    }
    await expect(new Writer().wrongly(1)).rejects.toThrow('use `calls`');
    await new Writer().update(1);
    expect(await users.find(1)).toBe('users#4');
    expect(() => SingleFlight(Writer.prototype, 'update', {})).toThrow('needs parentheses');
  });

  describe('@Invalidates', () => {
    test('removes methods, calls, tags and keys after a write, and nothing before it or after an answer', async () => {
      const list = cache.wrap('list', () => ++runs);
      class Products {
        @SingleFlight({ cache })
        async find(_id) {
          return ++runs;
        }
        @Invalidates({
          cache,
          methods: { find: (id) => [id] },
          calls: { list: () => [] },
          tags: (id) => `product:${id}`,
          keys: ['count'],
        })
        async update(_id, write) {
          return write;
        }
      }
      const products = new Products();
      const read = async () => [
        await products.find(1),
        await products.find(2),
        await list(),
        await cache.getOrRebuild('page', () => ++runs, { tags: 'product:1' }),
        await cache.getOrRebuild('count', () => ++runs),
      ];
      expect(await read()).toEqual([1, 2, 3, 4, 5]);
      await expect(products.update(1, Promise.reject({ status: 409 }))).rejects.toEqual({ status: 409 });
      const write = gate();
      const updating = products.update(1, write.opened);
      expect(await read()).toEqual([1, 2, 3, 4, 5]);
      write.open('saved');
      expect(await updating).toBe('saved');
      expect(await read()).toEqual([6, 2, 7, 8, 9]);
      await expect(products.update('1', Promise.reject(new Error('no mail')))).rejects.toThrow('no mail');
      expect(await read()).toEqual([10, 2, 11, 12, 13]);
    });

    test('says so when a name or a tag cannot be what was meant', async () => {
      cache.wrap('catalogue', () => 1);
      class Products {
        @Invalidates({ cache, calls: { catalouge: () => [], remote: () => [] }, tags: (row) => `product:${row.id}` })
        async update(_row) {}
      }
      await new Products().update({ sku: 7 });
      expect(lines).toEqual([
        expect.stringContaining('Did you mean "catalogue"?'),
        expect.stringMatching(/Products.update may remove nothing: one of its tags holds undefined/),
      ]);
    });

    test("keeps to the instance's key and the caller's scope, and can hold the key", async () => {
      const tenant = new AsyncLocalStorage();
      class Orders {
        region = 'eu';
        @SingleFlight({
          cache,
          scope: () => tenant.getStore(),
          key() {
            return this.region;
          },
        })
        async list() {
          return ++runs;
        }
        @Invalidates({ methods: { list: () => [] }, holdMs: 60_000 })
        async add() {}
      }
      const orders = new Orders();
      const list = (name) => tenant.run(name, () => orders.list());
      expect([await list('a'), await list('b')]).toEqual([1, 2]);
      await tenant.run('a', () => orders.add());
      expect([await list('a'), await list('a'), await list('b')]).toEqual([3, 4, 2]);
    });

    test('a mistake stops the write', async () => {
      class Products {
        @SingleFlight({ cache })
        async find() {}
        @Invalidates({ methods: { fnid: () => [] } })
        async misspelt() {
          runs++;
        }
        @Invalidates({ methods: { find: (id) => id } })
        async noList() {
          runs++;
        }
        @Invalidates({ cache, tags: () => undefined })
        async noTag() {
          runs++;
        }
      }
      await expect(new Products().misspelt()).rejects.toThrow(/"fnid" is not a @SingleFlight method/);
      await expect(new Products().noList(1)).rejects.toThrow(/array of arguments/);
      await expect(new Products().noTag()).rejects.toThrow(/tag must be a string/);
      expect(runs).toBe(0);
    });

    test('a write that succeeded does not fail because Redis is down', async () => {
      const server = await startRedis();
      const shared = createCache({ redis: server.url, namespace: 'shop', logger: false });
      onTestFinished(() => shared.close());
      class Products {
        @SingleFlight({ cache: shared })
        async find() {
          return ++runs;
        }
        @Invalidates({ methods: { find: () => [] } })
        async update() {
          await server.stop();
          return 'saved';
        }
      }
      const products = new Products();
      expect([await products.find(), await products.update(), await products.find()]).toEqual([1, 'saved', 2]);
    });
  });

  test('@InTransaction commits, then invalidates, then releases, and shares nothing meanwhile', async () => {
    const [written, commit] = [gate(), gate()];
    const row = { committed: 1, pending: undefined };
    class Prices {
      @SingleFlight({ cache })
      async find(sees = 'committed') {
        return row[sees];
      }
      @Locked({ locks, key: 'price' })
      @Invalidates({ methods: { find: () => [] } })
      async set(price) {
        row.pending = price;
      }
      @InTransaction()
      async update(price) {
        await this.set(price);
        written.open(await this.find('pending'));
        await commit.opened;
        Object.assign(row, { committed: price, pending: undefined });
      }
    }
    const prices = new Prices();
    const updating = prices.update(2);
    expect([await written.opened, await prices.find(), await locks.tryAcquire('price')]).toEqual([2, 1, null]);
    const next = locks.withLock('price', () => cache.getOrRebuild('unlocked', () => prices.find()));
    commit.open();
    await updating;
    expect([await next, await prices.find(), await prices.find('pending')]).toEqual([2, 2, undefined]);
    expect(() => InTransaction(Prices.prototype)).toThrow('@InTransaction()');
  });

  describe('@Locked', () => {
    test('keeps a read-modify-write exact across instances, and releases after an error', async () => {
      const stock = { a: 0, b: 0 };
      class Stock {
        @Locked({ locks, key: (sku) => `stock:${sku}` })
        async add(sku, fails) {
          const before = stock[sku];
          await new Promise(setImmediate);
          if (fails) throw new Error('refused');
          stock[sku] = before + 1;
        }
      }
      await expect(new Stock().add('a', true)).rejects.toThrow('refused');
      await Promise.all(Array.from({ length: 40 }, (_, n) => new Stock().add(n % 2 ? 'a' : 'b')));
      expect(stock).toEqual({ a: 20, b: 20 });
    });

    test('passes the lease, enters again with it, and times out without it', async () => {
      class Accounts {
        locks = locks;
        @Locked({ locks: (self) => self.locks, key: (from, to) => [from, to], leaseAt: 2 })
        async transfer(from, _to, lease) {
          return [lease.keys, await this.debit(from, lease), await this.debit(from).catch((error) => error)];
        }
        @Locked({ locks, key: (account) => account, leaseAt: 1, waitMs: 0 })
        async debit(_account, lease) {
          return typeof lease.fence;
        }
      }
      expect(await new Accounts().transfer('b', 'a')).toEqual([['a', 'b'], 'bigint', expect.any(LockTimeoutError)]);
    });

    test('mistakes are named', async () => {
      const define = (options) => {
        class Job {
          @Locked(options)
          async run() {}
        }
        return Job;
      };
      expect(() => define({ locks })).toThrow(/key must be the lock's name/);
      expect(() => define({ key: 'a' })).toThrow(/locks must be given/);
      expect(() => define({ locks, key: 'a', wait: 5 })).toThrow(/Did you mean waitMs/);
      await expect(new (define({ locks, key: () => undefined }))().run()).rejects.toThrow(/must be a string/);
    });
  });
}
