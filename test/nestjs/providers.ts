import { Inject, Injectable, Scope } from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { cachedMethod, createCache, SingleFlight as PlainSingleFlight } from 'herdgate';
import {
  InjectCache,
  InTransaction,
  Invalidates,
  Locked,
  SINGLE_FLIGHT_CACHE,
  SINGLE_FLIGHT_LOCKS,
  SingleFlight,
} from 'herdgate/nestjs';
import {
  concat,
  defer,
  EMPTY,
  isObservable,
  lastValueFrom,
  map,
  Observable,
  of,
  Subject,
  throwError,
  toArray,
} from 'rxjs';
import { expect, test } from 'vitest';
import { gate } from '../support/gate.js';
import { startApp } from './apps.js';

const start = async (provider, options) => {
  const { app } = await startApp({ providers: [provider], options });
  return [app.get(provider), app];
};
const all = (observable) => lastValueFrom(observable.pipe(toArray()));

export function providerBehaviour() {
  test('a provider whose instances could be mixed up stops the app unless it has a key', async () => {
    class Base {
      @SingleFlight()
      async find() {}
    }
    @Injectable({ scope: Scope.REQUEST })
    class PerRequest extends Base {}
    @Injectable({ scope: Scope.TRANSIENT })
    class Transient extends Base {}
    @Injectable()
    class Dependent extends Base {
      constructor(@Inject(REQUEST) readonly request) {
        super();
      }
    }
    @Injectable({ scope: Scope.REQUEST })
    class Plain {
      @PlainSingleFlight({ cache: createCache() })
      async find() {}
    }
    for (const provider of [PerRequest, Transient, Dependent, Plain]) {
      await expect(start(provider)).rejects.toThrow(new RegExp(`${provider.name}.find: .*request-scoped.*\`key\``));
    }
    const twice = ['a', 'b'].map((provide) => ({ provide, useClass: Base }));
    await expect(startApp({ providers: twice })).rejects.toThrow(/second instance.*`key`/);
  });

  test('two providers of one name, and a misspelt method, stop the app', async () => {
    const make = () => {
      class Repository {
        @SingleFlight()
        async find() {}
      }
      return Repository;
    };
    await expect(startApp({ providers: [make(), make()] })).rejects.toThrow(/"Repository\.find" too.*`key`/);
    class Writer {
      @Invalidates({ methods: { fnid: () => [] } })
      async update() {}
    }
    await expect(start(Writer)).rejects.toThrow(/"fnid" is not a @SingleFlight method/);
  });

  test('a request-scoped provider needs a key that sees the request, or sameData', async () => {
    const provider = (options) => {
      @Injectable({ scope: Scope.REQUEST })
      class Countries {
        @SingleFlight(options)
        async find(_id) {
          return Math.random();
        }
      }
      return Countries;
    };
    await expect(startApp({ providers: [provider({ key: (id) => id })] })).rejects.toThrow(/request-scoped.*sameData/);
    const Countries = provider({ sameData: true });
    const { app } = await startApp({ providers: [Countries] });
    expect(await (await app.resolve(Countries)).find(1)).toBe(await (await app.resolve(Countries)).find(1));
  });

  test("a misspelt name in calls stops the app, and an unknown one is told to Nest's logger", async () => {
    class Catalog {
      @InjectCache() cache;
      @SingleFlight()
      async list() {}
      onModuleInit() {
        this.cache.wrap('prices', () => 1);
      }
    }
    const lines = [];
    const setUp = (app) => app.useLogger({ log() {}, error() {}, warn: (line) => lines.push(line) });
    const startWith = (name) => {
      class Writer {
        @Invalidates({ calls: { [name]: () => [] } })
        async update() {}
      }
      return startApp({ providers: [Writer, Catalog], setUp });
    };
    for (const name of ['Catalog.lsit', 'Catalogue.list', 'Catalog.everything']) {
      await expect(startWith(name)).rejects.toThrow(/Writer.update: `calls` has .* Did you mean "Catalog.list"/);
    }
    await expect(startWith('price')).rejects.toThrow('Did you mean "prices"');
    for (const name of ['Catalog.list', 'prices', 'Billing.invoice']) await startWith(name);
    expect(lines).toEqual([expect.stringContaining('"Billing.invoice", but nothing in this app')]);
  });

  test('a DTO is keyed by its class, fields and getters, and copied; hidden state needs a key', async () => {
    let user = 'ann';
    class Page {
      page = 1;
      since = new Date(0);
      get skip() {
        return (this.page - 1) * 10;
      }
    }
    class Current {
      get id() {
        return user;
      }
    }
    class Secret {
      #id = user;
      id = () => this.#id;
    }
    class Search {
      runs = 0;
      @SingleFlight()
      async list(query) {
        return `${query.constructor.name} ${query.skip ?? query.id} #${++this.runs}`;
      }
    }
    const [search, app] = await start(Search);
    const page = new Page();
    const first = search.list(page);
    page.page = 2;
    expect([await first, await search.list(page), await search.list(new Page())]).toEqual([
      'Page 0 #1',
      'Page 10 #2',
      'Page 0 #1',
    ]);
    await app.get(SINGLE_FLIGHT_CACHE).invalidateCall('Search.list', new Page());
    expect([await search.list(new Page()), await search.list(page)]).toEqual(['Page 0 #3', 'Page 10 #2']);
    expect(await search.list(new Current())).toBe('Current ann #4');
    user = 'bob';
    expect(await search.list(new Current())).toBe('Current bob #5');
    await expect(search.list(new Secret())).rejects.toThrow(/instance of Secret.*`key`/);
  });

  test('a method that returns an Observable still does: lazily, once, with every value', async () => {
    const seen = [];
    class Feed {
      runs = 0;
      @SingleFlight({ ttlMs: (last) => seen.push(last) && 60_000 })
      declared(kind): Observable<number> {
        this.runs++;
        return { many: of(1, 2, 3), none: EMPTY, broken: throwError(() => new RangeError('broken')) }[kind];
      }
    }
    const [feed] = await start(Feed);
    const many = feed.declared('many');
    expect([many instanceof Observable, feed.runs]).toEqual([true, 0]);
    expect(await Promise.all([all(many), all(many), all(feed.declared('many'))])).toEqual(Array(3).fill([1, 2, 3]));
    expect([feed.runs, seen]).toEqual([1, [3]]);
    expect([await all(feed.declared('none')), await all(feed.declared('none')), feed.runs]).toEqual([[], [], 2]);
    await expect(all(feed.declared('broken'))).rejects.toThrow(RangeError);
  });

  test("resultTags and storeIf see an Observable's last value, and what was built on it goes with it", async () => {
    class Feed {
      runs = 0;
      @SingleFlight({ resultTags: (last) => `run:${last}`, storeIf: (last) => last > 1 })
      latest(): Observable<number> {
        return of(0, ++this.runs);
      }
      @SingleFlight()
      async page() {
        return lastValueFrom(this.latest());
      }
    }
    const [feed, app] = await start(Feed);
    expect([await all(feed.latest()), await feed.page(), await all(feed.latest())]).toEqual([[0, 1], 2, [0, 2]]);
    await app.get(SINGLE_FLIGHT_CACHE).invalidateTags('run:2');
    expect(await feed.page()).toBe(3);
    expect(await all(await cachedMethod(feed, 'latest').refresh())).toEqual([0, 4]);
  });

  test('so does one that does not declare it, or that promises one, also on a hit', async () => {
    class Feed {
      runs = 0;
      @SingleFlight()
      inferred() {
        return defer(async () => ++this.runs);
      }
      @SingleFlight()
      async promised() {
        return of(++this.runs);
      }
      @SingleFlight()
      echo(value) {
        return Promise.resolve(value);
      }
    }
    const [feed] = await start(Feed);
    const lookalike = { '~herdgate:emitted:1': true, values: [1] };
    for (let round = 0; round < 2; round++) {
      expect(isObservable(feed.inferred())).toBe(true);
      expect(await lastValueFrom(feed.inferred().pipe(map((n) => n * 10)))).toBe(10);
      expect(await lastValueFrom(defer(() => feed.inferred()))).toBe(1);
      expect(await all(await feed.promised())).toEqual([2]);
      expect(await feed.echo(lookalike)).toEqual(lookalike);
    }
  });

  test('an Observable that stays open is a stream: each caller subscribes for itself', async () => {
    let open = 0;
    class Feed {
      @SingleFlight()
      live(): Observable<string> {
        return new Observable((subscriber) => {
          open++;
          subscriber.next('hello');
          return () => open--;
        });
      }
    }
    const [feed] = await start(Feed);
    const heard = [];
    const subscriptions = [1, 2].map(() => feed.live().subscribe((value) => heard.push(value)));
    await expect.poll(() => heard).toEqual(['hello', 'hello']);
    expect(open).toBe(2);
    for (const subscription of subscriptions) subscription.unsubscribe();
    expect(open).toBe(0);
  });

  test('an Observable that never answers is unsubscribed when the load times out', async () => {
    const silent = new Subject();
    class Feed {
      @SingleFlight({ loadTimeoutMs: 20 })
      hung(): Observable<string> {
        return silent;
      }
    }
    const [feed] = await start(Feed);
    await expect(all(feed.hung())).rejects.toMatchObject({ status: 503, cause: { code: 'LOAD_TIMEOUT' } });
    await expect.poll(() => silent.observed).toBe(false);
  });

  test('@InTransaction lasts until an Observable has completed', async () => {
    class Stock {
      runs = 0;
      @SingleFlight()
      async count() {
        return ++this.runs;
      }
      @InTransaction()
      recount(): Observable<number> {
        return concat(
          defer(() => this.count()),
          defer(() => this.count()),
        );
      }
    }
    const [stock] = await start(Stock);
    expect([await stock.count(), await all(stock.recount()), await stock.count()]).toEqual([1, [2, 3], 1]);
  });

  test('an Observable write holds its lock, and invalidates, when it completes', async () => {
    const [started, written] = [gate(), gate()];
    class Stock {
      runs = 0;
      @SingleFlight()
      async count() {
        return ++this.runs;
      }
      @Locked({ key: 'stock' })
      @Invalidates({ methods: { count: () => [] } })
      reserve(): Observable<string> {
        return defer(() => {
          started.open();
          return written.opened;
        });
      }
    }
    const [stock, app] = await start(Stock);
    const holders = async () => (await app.get(SINGLE_FLIGHT_LOCKS).inspect('stock')).holders.length;
    const reserving = all(stock.reserve());
    await started.opened;
    expect([await stock.count(), await stock.count(), await holders()]).toEqual([1, 1, 1]);
    written.open('done');
    expect([await reserving, await stock.count(), await holders()]).toEqual([['done'], 2, 0]);
  });
}
