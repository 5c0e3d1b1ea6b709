// Only type-checked, under both decorator protocols.
import { applyDecorators, Header } from '@nestjs/common';
import { type Cache, Invalidates, SingleFlight } from 'herdgate';
import { type Lease, Locked, type Locks } from 'herdgate/lock';
import * as nest from 'herdgate/nestjs';
import { type Observable, of } from 'rxjs';

declare const cache: Cache;
declare const locks: Locks;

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
