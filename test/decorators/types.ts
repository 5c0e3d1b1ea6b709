// Only type-checked, under both decorator protocols.
import { applyDecorators, Header } from '@nestjs/common';
import { type Cache, cachedMethod, Invalidates, SingleFlight, type SingleFlightOptions } from 'herdgate';
import { type Lease, Locked, type Locks } from 'herdgate/lock';
import * as nest from 'herdgate/nestjs';
import { type Observable, of } from 'rxjs';

declare const cache: Cache;
declare const locks: Locks;

const SHARED: SingleFlightOptions = { cache, key: (id) => id };

export class Products {
  readonly tenant = 'a';
  readonly cache = cache;

  @SingleFlight({ cache, ttlMs: (row) => (row ? 1000 : 10), tags: (id: number) => `product:${id}` })
  async find(id: number, locale = 'en'): Promise<string> {
    return id + locale;
  }

  @SingleFlight({
    cache: (self: Products) => self.cache,
    key(this: Products, id: number) {
      return [this.tenant, id];
    },
  })
  async generic<T>(_id: number, value: T): Promise<T> {
    return value;
  }

  @Locked({ locks, key: (id) => `product:${id}`, leaseAt: 1 })
  @Invalidates({ methods: { find: (id) => [id] } })
  static async update(_id: number, _lease?: Lease): Promise<void> {}

  // @ts-expect-error: the field is called sub
  @SingleFlight({ cache, key: (request) => request.user.id })
  // @ts-expect-error: the same in Nest
  @nest.SingleFlight({ tags: (request) => request.user.id })
  // @ts-expect-error: the same for a write
  @Invalidates({ methods: { find: (request) => [request.user.id] } })
  // @ts-expect-error: the same for a write in Nest
  @nest.Invalidates({ keys: (request) => request.user.id })
  @SingleFlight({ cache, key: (request, page) => [request.user.sub, page?.toFixed()] })
  async orders(_request: { user: { sub: string } }, _page?: number): Promise<void> {}

  @SingleFlight(SHARED)
  withOptionsDeclaredApart(id: number): Promise<string> {
    return this.find(id);
  }

  // @ts-expect-error: its caller would take the promise for a boolean
  @SingleFlight({ cache })
  isAllowed(): boolean {
    return false;
  }

  // @ts-expect-error: only Nest's decorator knows Observables
  @SingleFlight({ cache })
  @nest.SingleFlight()
  watch(): Observable<number> {
    return of(1);
  }

  // @ts-expect-error: its caller would take the promise for a boolean
  @nest.Locked({ key: 'a' })
  isFree(): boolean {
    return false;
  }
}

export const combined = applyDecorators(nest.SingleFlight({ ttlMs: 1000 }), Header('a', 'b'));

export const refreshed: Promise<string> = cachedMethod(new Products(), 'find').refresh(7);
// @ts-expect-error: the id is a number
cachedMethod(new Products(), 'find').inspect('7');

const findRow = cache.wrapMany(
  'row',
  async (ids: number[]) => new Map(ids.map((id) => [id, id ? { id } : new Error()])),
  {
    tags: (id) => id.toFixed(),
    resultTags: (row) => row?.id.toFixed(),
  },
);
export const rows: Promise<{ id: number } | undefined>[] = [1, 2].map(findRow);

const page = cache.wrap('page', (category: string, n: number) => category + n, {
  tags: (category) => category,
  key: () => 1,
  fallback: () => null,
});
export const first: Promise<string | null> = page('a', 1);
