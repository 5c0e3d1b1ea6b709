import { Body, Controller, Get, Inject, Param, ParseIntPipe, Patch, Post, Query, ValidationPipe } from '@nestjs/common';
import { IsInt, Max, Min } from 'class-validator';
import type { Cache } from 'herdgate';
import { InjectCache } from 'herdgate/nestjs';
import { Database } from './database.js';
import { PageQuery, type Product, ProductsService } from './products.service.js';

class PriceChange {
  @IsInt() @Min(0) @Max(1_000_000) price!: number;
}

// tsx emits no type metadata, so this example names its DTOs and its providers. An app built by Nest's CLI need not.
const validated = (expectedType: new () => object): ValidationPipe =>
  new ValidationPipe({ expectedType, transform: true, whitelist: true });

@Controller()
export class ProductsController {
  constructor(
    @Inject(ProductsService) private readonly products: ProductsService,
    @Inject(Database) private readonly db: Database,
    @InjectCache() private readonly cache: Cache,
  ) {}

  @Get('products')
  list(@Query(validated(PageQuery)) query: PageQuery): Promise<Product[]> {
    return this.products.list(query);
  }

  @Get('products/:id')
  find(@Param('id', ParseIntPipe) id: number): Promise<Product> {
    return this.products.find(id);
  }

  @Patch('products/:id')
  setPrice(@Param('id', ParseIntPipe) id: number, @Body(validated(PriceChange)) body: PriceChange): Promise<Product> {
    return this.products.setPrice(id, body.price);
  }

  @Post('products/:id/buy')
  buy(@Param('id', ParseIntPipe) id: number): Promise<Product> {
    return this.products.buy(id);
  }

  @Get('stats')
  stats(): object {
    return { queries: this.db.queries, calls: this.cache.stats().calls };
  }
}
