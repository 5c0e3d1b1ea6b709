import { Readable } from 'node:stream';
import {
  applyDecorators,
  Catch,
  ClassSerializerInterceptor,
  Controller,
  createParamDecorator,
  Get,
  Header,
  HttpCode,
  Inject,
  Injectable,
  Next,
  NotFoundException,
  Param,
  ParseIntPipe,
  Query,
  Req,
  Res,
  Session,
  Sse,
  StreamableFile,
  UseGuards,
  UseInterceptors,
  ValidationPipe,
} from '@nestjs/common';
import { APP_FILTER, REQUEST } from '@nestjs/core';
import { Exclude, Type } from 'class-transformer';
import { IsInt } from 'class-validator';
import { WaitTimeoutError } from 'herdgate';
import { InjectCache, SINGLE_FLIGHT_CACHE, SingleFlight, toHttpException } from 'herdgate/nestjs';
import { of } from 'rxjs';
import { expect, test } from 'vitest';
import { gatedLoader } from '../support/gate.js';
import { as, startApp } from './apps.js';

const CurrentUser = createParamDecorator((_, context) => context.switchToHttp().getRequest().headers.user);
const WholeRequest = createParamDecorator((_, context) => context.switchToHttp().getRequest());
const signedIn = { canActivate: (context) => 'user' in context.switchToHttp().getRequest().headers };

export function httpBehaviour(platform) {
  const serve = (controller, more) => startApp({ platform, controllers: [controller], ...more });

  test('routes, guards, pipes and headers work in any order, for every request', async () => {
    let runs = 0;
    @Controller()
    class Shop {
      @SingleFlight()
      @Get('above/:id')
      @UseGuards(signedIn)
      @Header('shop', 'yes')
      @HttpCode(203)
      async above(@Param('id', ParseIntPipe) id: number) {
        return { id, run: ++runs };
      }
      @Get('below/:id')
      @UseGuards(signedIn)
      @applyDecorators(SingleFlight(), Header('shop', 'yes'), HttpCode(203))
      below(@Param('id', ParseIntPipe) id: number) {
        return of({ id, run: ++runs });
      }
    }
    const { request } = await serve(Shop);
    for (const [index, route] of ['/above', '/below'].entries()) {
      for (const response of await Promise.all(['7', '07', '7'].map((id) => request(`${route}/${id}`, as('ann'))))) {
        expect([response.status, response.headers.get('shop')]).toEqual([203, 'yes']);
        expect(await response.json()).toEqual({ id: 7, run: index + 1 });
      }
      expect((await request(`${route}/7`)).status).toBe(403);
      expect((await request(`${route}/x`, as('ann'))).status).toBe(400);
    }
  });

  test('a validated DTO is a key, and an entity is serialised on a hit as on a miss', async () => {
    let runs = 0;
    class PageQuery {
      @Type(() => Number) @IsInt() page: number;
    }
    class User {
      @Exclude() password = 'secret';
    }
    @Controller()
    @UseInterceptors(ClassSerializerInterceptor)
    class Users {
      @Get()
      @SingleFlight()
      async list(@Query() query: PageQuery) {
        return [Object.assign(new User(), { page: query.page, isDto: query instanceof PageQuery, run: ++runs })];
      }
    }
    const setUp = (app) => app.useGlobalPipes(new ValidationPipe({ transform: true }));
    const { json } = await serve(Users, { setUp, options: { types: [User] } });
    for (const page of [1, 2, 1, 1]) expect(await json(`/?page=${page}`)).toEqual([{ page, isDto: true, run: page }]);

    const unlisted = await serve(Users, { setUp });
    expect(await unlisted.json('/?page=1')).toEqual({ statusCode: 500, message: 'Internal server error' });
  });

  test('users get their own results: by parameter, by key, and from a request-scoped provider', async () => {
    let runs = 0;
    @Injectable()
    class Orders {
      constructor(@Inject(REQUEST) readonly request) {}
      @SingleFlight({
        key() {
          return this.request.headers.user;
        },
      })
      async list() {
        return [this.request.headers.user, ++runs];
      }
    }
    @Controller()
    class Me {
      constructor(readonly orders: Orders) {}
      @Get('scoped')
      scoped() {
        return this.orders.list();
      }
    }
    @Controller()
    class Account {
      @Get('parameter')
      @SingleFlight()
      async parameter(@CurrentUser() user) {
        return [user, ++runs];
      }
      @Get('key')
      @SingleFlight({ key: (request) => request.headers.user })
      async key(@Req() request, @Res({ passthrough: true }) _response) {
        return [request.headers.user, ++runs];
      }
      @Get('hidden')
      @SingleFlight()
      async hidden(@WholeRequest() _request) {
        return ++runs;
      }
    }
    const { json, request } = await startApp({ platform, controllers: [Me, Account], providers: [Orders] });
    for (const path of ['/scoped', '/parameter', '/key']) {
      runs = 0;
      for (const user of ['ann', 'bob', 'ann', 'bob']) {
        expect(await json(path, as(user))).toEqual([user, user === 'ann' ? 1 : 2]);
      }
    }
    expect([(await request('/hidden', as('ann'))).status, runs]).toEqual([500, 2]);
  });

  test.each([
    ['@Req()', Req(), Get(), {}, /takes @Req\(\).*`key`/],
    ['@Session()', Session(), Get(), {}, /takes @Session\(\).*`key`/],
    ['a passthrough @Res()', Res({ passthrough: true }), Get(), {}, /takes @Res\(\).*`key`/],
    ['@Res(), even with a key', Res(), Get(), { key: () => 1 }, /answers by itself/],
    ['@Next()', Next(), Get(), { key: () => 1 }, /answers by itself/],
    ['@Sse()', Query(), Sse(), {}, /cannot be shared/],
  ])('a handler with %s stops the app', async (_, parameter, route, options, message) => {
    @Controller()
    class Unsafe {
      @route
      @SingleFlight(options)
      async handle(@parameter _value) {}
    }
    await expect(serve(Unsafe)).rejects.toThrow(message);
  });

  test('NotFoundException is an answer, and each request gets a file of its own', async () => {
    let runs = 0;
    @Controller()
    class Files {
      @Get(':name')
      @SingleFlight({ fallback: () => 'degraded' })
      async get(@Param('name') name: string) {
        runs++;
        if (name === 'missing') throw new NotFoundException('No such file');
        const file = new StreamableFile(Readable.from(['whole ', 'file']));
        return name === 'emitted' ? of(file) : file;
      }
    }
    const { json, request } = await serve(Files);
    for (let n = 0; n < 5; n++)
      expect(await json('/missing')).toMatchObject({ statusCode: 404, message: 'No such file' });
    const names = ['/a', '/a', '/a', '/emitted', '/emitted'];
    const bodies = await Promise.all(names.map((name) => request(name).then((response) => response.text())));
    expect([bodies, runs]).toEqual([Array(5).fill('whole file'), 10]);
  });

  const slowController = (loader) => {
    @Controller()
    class Slow {
      @InjectCache() cache;
      @Get('decorated')
      @SingleFlight({ waitMs: 0 })
      async decorated() {
        return loader.load();
      }
      @Get('injected')
      injected() {
        return this.cache.getOrRebuild('private-key', loader.load, { waitMs: 0 });
      }
      @Get('breaker/:id')
      @SingleFlight({ isFailure: () => true })
      async broken(@Param('id') _id) {
        throw new Error('The database is down');
      }
    }
    return Slow;
  };

  /** The response to a request that finds the key being rebuilt. */
  async function whileLoading(path, more) {
    const loader = gatedLoader();
    const { request } = await serve(slowController(loader), more);
    const leader = request(path);
    await loader.started;
    const response = await request(path);
    loader.finish('value');
    expect(await (await leader).text()).toBe('value');
    return response;
  }

  test.each(['/decorated', '/injected'])('a wait that runs out is a 503 with Retry-After: %s', async (path) => {
    const response = await whileLoading(path);
    expect([response.status, response.headers.get('retry-after')]).toEqual([503, '1']);
    expect(await response.json()).toMatchObject({ statusCode: 503, message: 'Service Unavailable' });
  });

  test('an open breaker is a 503', async () => {
    const { request } = await serve(slowController(), { options: { breaker: { volumeThreshold: 2 } } });
    const statuses = [];
    for (const id of [1, 2, 3, 4]) statuses.push((await request(`/breaker/${id}`)).status);
    expect([statuses[0], statuses[3]]).toEqual([500, 503]);
  });

  test("the app's own filters come first", async () => {
    const filter = (types, statusOf) => {
      @Catch(...types)
      class Filter {
        catch(error, host) {
          host.switchToHttp().getResponse().status(statusOf(error)).send('mine');
        }
      }
      return { providers: [{ provide: APP_FILTER, useClass: Filter }] };
    };
    const responses = [
      await whileLoading(
        '/decorated',
        filter([], (error) => error.getStatus()),
      ),
      await whileLoading(
        '/injected',
        filter([], (error) => toHttpException(error).getStatus()),
      ),
      await whileLoading(
        '/injected',
        filter([WaitTimeoutError], () => 429),
      ),
    ];
    expect(await Promise.all(responses.map(async (r) => `${r.status} ${await r.text()}`))).toEqual([
      '503 mine',
      '503 mine',
      '429 mine',
    ]);
  });

  test('a request under way at shutdown still gets its value', async () => {
    const loader = gatedLoader();
    const { app, request } = await serve(slowController(loader), {
      providers: [{ provide: 'hook', useValue: { beforeApplicationShutdown: () => loader.finish('value') } }],
    });
    const cache = app.get(SINGLE_FLIGHT_CACHE);
    const response = request('/decorated', { headers: { connection: 'close' } }).then((r) => r.text());
    await loader.started;
    await app.close();
    expect(await response).toBe('value');
    await expect(cache.get('a')).rejects.toThrow(/closed/);
  });
}
