// A small shop on Nest: cached reads, writes that invalidate them, and a purchase under a lock.
//
//   [PORT=3000] [DATABASE_URL=postgres://...] [REDIS_URL=redis://...] npm run example:nestjs
//
// With both URLs, any number of these processes share one cache and one set of locks.
import 'reflect-metadata';
import { ClassSerializerInterceptor, Module } from '@nestjs/common';
import { NestFactory, Reflector } from '@nestjs/core';
import { SingleFlightModule } from 'herdgate/nestjs';
import { Database } from './database.js';
import { ProductsController } from './products.controller.js';
import { Product, ProductsService } from './products.service.js';

@Module({
  imports: [SingleFlightModule.forRoot({ redis: process.env.REDIS_URL, namespace: 'nest-shop', types: [Product] })],
  controllers: [ProductsController],
  providers: [Database, ProductsService],
})
class ShopModule {}

const app = await NestFactory.create(ShopModule, { logger: ['error', 'warn'] });
app.useGlobalInterceptors(new ClassSerializerInterceptor(app.get(Reflector)));
app.enableShutdownHooks();
await app.listen(process.env.PORT ?? 3000, '127.0.0.1');

const url = await app.getUrl();
console.log(`Listening on ${url}. Try:
  curl ${url}/products/7
  curl '${url}/products?page=2'
  curl -X PATCH ${url}/products/7 -H 'content-type: application/json' -d '{"price":650}'
  curl -X POST ${url}/products/7/buy
  curl ${url}/stats`);
