import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { SingleFlightModule } from 'herdgate/nestjs';
import { onTestFinished } from 'vitest';

/** Starts an app on a free loopback port, until the test ends. `options` are those of `forRoot`. */
export async function startApp({ platform = 'express', options = {}, setUp = (_app) => {}, ...metadata }) {
  @Module({ imports: [SingleFlightModule.forRoot(options)], ...metadata })
  class AppModule {}
  const adapter = platform === 'express' ? new ExpressAdapter() : new FastifyAdapter();
  const app = await NestFactory.create(AppModule, adapter, { logger: false, abortOnError: false });
  onTestFinished(() => app.close());
  setUp(app);
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const request = (path, init) => fetch(url + path, init);
  return { app, request, json: (path, init) => request(path, init).then((response) => response.json()) };
}

export const as = (user) => ({ headers: { user } });
