import { Controller, Get, Module, Param, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { SINGLE_FLIGHT_CACHE, SingleFlight, SingleFlightModule } from 'herdgate/nestjs';
import { gatedLoader } from '../support/gate.js';
import { serve } from '../support/worker.js';

const loader = gatedLoader();
let arrived = 0;

@Controller()
class Products {
  @Get(':id')
  @UseGuards({ canActivate: () => ++arrived > 0 })
  @SingleFlight()
  async find(@Param('id') id: string) {
    await loader.load();
    return { id, loadedBy: process.pid };
  }
}

serve({
  async listen(redis, platform) {
    const options = { redis, namespace: 'shop', storeTimeoutMs: 10_000, leaseMs: 30_000 };
    @Module({ imports: [SingleFlightModule.forRoot(options)], controllers: [Products] })
    class AppModule {}
    const adapter = platform === 'fastify' ? [new FastifyAdapter()] : [];
    const app = await NestFactory.create(AppModule, ...adapter, { logger: false });
    await app.get(SINGLE_FLIGHT_CACHE).ready();
    await app.listen(0, '127.0.0.1');
    return app.getUrl();
  },
  arrived: () => arrived,
  finish: () => loader.finish(),
  runs: () => loader.calls,
});
