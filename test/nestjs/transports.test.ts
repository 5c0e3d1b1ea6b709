// needs: redis
// Nest outside HTTP, beside the real BullMQ and the real microservices package.
import { BullModule, getQueueToken, Processor, WorkerHost } from '@nestjs/bullmq';
import { Controller, Inject, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientProxyFactory, Ctx, MessagePattern, Payload, Transport } from '@nestjs/microservices';
import { Locked, SINGLE_FLIGHT_LOCKS, SingleFlight, SingleFlightModule } from 'herdgate/nestjs';
import { firstValueFrom } from 'rxjs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { gate } from '../support/gate.js';
import { globalModule, startContext } from './lifecycle.js';

const suite = useCaches();
const address = () => ({ host: '127.0.0.1', port: Number(new URL(suite.server.url).port) });

class Reports {
  @SingleFlight()
  async total(day) {
    return `total of ${day}`;
  }
  @Locked({ key: 'private-key', waitMs: 0 })
  async archive() {}
}

describe.each(['first', 'last'])('beside BullMQ, imported %s', (place) => {
  async function start(process) {
    @Processor('reports')
    class Jobs extends WorkerHost {
      @Inject(Reports) reports;
      process(job) {
        return process(this.reports, job);
      }
    }
    @Module({ imports: [BullModule.registerQueue({ name: 'reports' })], providers: [Jobs] })
    class JobsModule {}
    const imports = [
      BullModule.forRoot({ connection: address() }),
      globalModule({ provide: Reports, useValue: new Reports() }),
      JobsModule,
    ];
    const app = await startContext(place, imports, {
      redis: suite.server.url,
      namespace: 'jobs',
      storeTimeoutMs: 10_000,
    });
    // BullMQ's keys have no expiry, which the suite checks for.
    const stop = () => app.close().then(() => suite.server.call('flushall'));
    return { app, stop, queue: app.get(getQueueToken('reports')) };
  }

  test('a job that is running at shutdown keeps the cache and the locks', async () => {
    const [started, resume, results] = [gate(), gate(), []];
    const { stop, queue } = await start(async (reports) => {
      started.open();
      await resume.opened;
      results.push(await reports.total('today'), await reports.archive());
    });
    await queue.add('total', {});
    await started.opened;
    const stopping = stop();
    setImmediate(resume.open);
    await stopping;
    expect(results).toEqual(['total of today', undefined]);
  });

  test("a job's failure says what happened", async () => {
    const { app, stop, queue } = await start((reports) => reports.archive());
    const lease = await app.get(SINGLE_FLIGHT_LOCKS).acquire('private-key');
    const { id } = await queue.add('archive', {});
    await expect
      .poll(async () => (await queue.getJob(id)).failedReason)
      .toBe('Service Unavailable: the wait for a lock timed out (LOCK_TIMEOUT)');
    await lease.release();
    await stop();
  });
});

describe('a microservice', () => {
  const transport = () => ({ transport: Transport.REDIS, options: address() });
  async function start(options) {
    let runs = 0;
    @Controller()
    class Messages {
      @MessagePattern('total')
      @SingleFlight(options)
      async total(@Payload() day, @Ctx() _context) {
        return day === 'hung' ? new Promise(() => {}) : `${day}#${++runs}`;
      }
    }
    @Module({ imports: [SingleFlightModule.forRoot()], controllers: [Messages] })
    class Root {}
    const app = await NestFactory.createMicroservice(Root, { ...transport(), logger: false, abortOnError: false });
    onTestFinished(() => app.close());
    await app.listen();
  }

  test('does not start with @Ctx() and no key', async () => {
    await expect(start({})).rejects.toThrow(/Messages.total: it takes @Ctx\(\).*`key`/);
  });

  test('with a key, it caches, and tells its client what went wrong', async () => {
    await start({ key: (day) => day, loadTimeoutMs: 200 });
    const client = ClientProxyFactory.create(transport());
    onTestFinished(() => client.close());
    const ask = (day) => firstValueFrom(client.send('total', day));
    expect([await ask('today'), await ask('today')]).toEqual(['today#1', 'today#1']);
    await expect(ask('hung')).rejects.toMatchObject({
      message: 'Service Unavailable: a load timed out (LOAD_TIMEOUT)',
    });
  });
});
