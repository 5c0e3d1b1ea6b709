import { Injectable } from '@nestjs/common';
import type { Cache } from 'herdgate';
import { InjectCache, Invalidates, Locked, SingleFlight } from 'herdgate/nestjs';

export class PageQuery {
  page = 1;
}

@Injectable()
export class Products {
  runs = 0;

  constructor(@InjectCache() readonly cache: Cache) {}

  @SingleFlight()
  async list(query: PageQuery): Promise<object> {
    return { page: query.page, run: ++this.runs, since: new Date(0), tags: new Set(['new']) };
  }

  @SingleFlight({ loadTimeoutMs: 1 })
  hung(): Promise<never> {
    return new Promise(() => {});
  }

  @Locked({ key: 'products' })
  @Invalidates({ methods: { list: () => [new PageQuery()] } })
  async update(): Promise<void> {}
}
