import 'reflect-metadata';
import type { RequestListener } from 'node:http';
import { Controller, Get, type INestApplication, Injectable, type ModuleMetadata, Param } from '@nestjs/common';
import { APP_INTERCEPTOR, NestFactory } from '@nestjs/core';
import type { Cache } from 'herdgate';
import { SingleFlight, SingleFlightModule } from 'herdgate/nestjs';
import { type Get as Load, TTL_MS } from './caches.js';
import type { Value } from './values.js';

async function start(metadata: ModuleMetadata): Promise<INestApplication> {
  const app = await NestFactory.create({ module: class App {}, ...metadata }, { logger: ['error'] });
  return app.init();
}

/** A Nest app whose one route answers with `find`. */
export async function site(find: Load, metadata?: ModuleMetadata): Promise<RequestListener> {
  @Controller('products')
  class Products {
    @Get(':id')
    find(@Param('id') id: string): Promise<Value> {
      return find(Number(id));
    }
  }
  return (await start({ ...metadata, controllers: [Products] })).getHttpAdapter().getInstance();
}

/** A provider's method behind `@SingleFlight`. */
export async function decorated(cache: Cache, load: Load): Promise<Load> {
  @Injectable()
  class Catalog {
    @SingleFlight()
    find(id: number): Promise<Value> {
      return load(id);
    }
  }
  const app = await start({ imports: [SingleFlightModule.forRoot({ cache })], providers: [Catalog] });
  const catalog = app.get(Catalog);
  return (id) => catalog.find(id);
}

export async function interceptedSite(load: Load): Promise<RequestListener> {
  const { CacheInterceptor, CacheModule } = await import('@nestjs/cache-manager');
  const providers = [{ provide: APP_INTERCEPTOR, useClass: CacheInterceptor }];
  return site(load, { imports: [CacheModule.register({ ttl: TTL_MS })], providers });
}
