import { ConflictException, Inject, Injectable, NotFoundException } from '@nestjs/common';
import { Exclude, plainToInstance, Type } from 'class-transformer';
import { IsInt, Max, Min } from 'class-validator';
import { Invalidates, Locked, SingleFlight } from 'herdgate/nestjs';
import { Database } from './database.js';

/** Listed in the module's `types`, so that a hit is a Product too, and the serialiser hides its cost. */
export class Product {
  id!: number;
  name!: string;
  price!: number;
  stock!: number;
  @Exclude({ toPlainOnly: true }) cost!: number;
}

export class PageQuery {
  @Type(() => Number) @IsInt() @Min(1) @Max(1000) page = 1;
}

const PAGE_SIZE = 10;

/** What a write to one product makes out of date. */
const PRODUCT_CHANGED = { methods: { find: (id: number) => [id] }, tags: 'product-pages' };

@Injectable()
export class ProductsService {
  constructor(@Inject(Database) private readonly db: Database) {}

  @SingleFlight({ ttlMs: 30_000 })
  find(id: number): Promise<Product> {
    return this.one('SELECT * FROM nest_products WHERE id = $1::bigint', id);
  }

  @SingleFlight({ ttlMs: 5_000, staleMs: 60_000, tags: 'product-pages' })
  async list({ page }: PageQuery): Promise<Product[]> {
    const sql = 'SELECT * FROM nest_products ORDER BY id LIMIT $1 OFFSET $2';
    return plainToInstance(Product, await this.db.query(sql, PAGE_SIZE, (page - 1) * PAGE_SIZE));
  }

  @Invalidates(PRODUCT_CHANGED)
  setPrice(id: number, price: number): Promise<Product> {
    return this.one('UPDATE nest_products SET price = $2 WHERE id = $1::bigint RETURNING *', id, price);
  }

  /** Reads, decides and writes. Without the lock, two buyers could get the last unit. */
  @Locked({ key: (id: number) => `stock:${id}`, waitMs: 5_000 })
  @Invalidates(PRODUCT_CHANGED)
  async buy(id: number): Promise<Product> {
    const { stock } = await this.one('SELECT * FROM nest_products WHERE id = $1::bigint', id);
    if (stock === 0) throw new ConflictException('Sold out');
    return this.one('UPDATE nest_products SET stock = $2 WHERE id = $1 RETURNING *', id, stock - 1);
  }

  private async one(sql: string, id: number, ...values: unknown[]): Promise<Product> {
    const [row] = await this.db.query(sql, id, ...values);
    if (!row) throw new NotFoundException(`No product ${id}`);
    return plainToInstance(Product, row);
  }
}
