// One node of a fleet, with a real scheduler on a clock that is wrong and timers that fire early.
import { createLocks } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import { gate } from '../support/gate.js';
import { notify, serve } from '../support/worker.js';

const EVERY_TWO_SECONDS = '*/2 * * * * *';
const everyMs = 2000;
const leaseMs = 1500;

const RealDate = Date;
const skewMs = Number(process.env.SKEW_MS);
globalThis.Date = class extends RealDate {
  constructor(...args) {
    super(...(args.length > 0 ? args : [RealDate.now() + skewMs]));
  }
  static now = () => RealDate.now() + skewMs;
} as DateConstructor;
const realSetTimeout = setTimeout;
globalThis.setTimeout = ((run, ms, ...args) => realSetTimeout(run, ms > 100 ? ms - 3 : ms, ...args)) as never;

/** The tick that this node's own clock is nearest to. */
const currentTick = () => Math.round(Date.now() / everyMs);

let run = gate();

async function report(tick: number) {
  run = gate();
  notify('started', tick);
  await run.opened;
  notify('finished', tick);
}

serve({
  finish: () => run.open(),

  async 'node-cron'(url: string, namespace: string) {
    const cron = await import('node-cron');
    const locks = createLocks({ store: redisStore(url), namespace, leaseMs });
    await locks.inspect('warm-up');
    cron.schedule(EVERY_TWO_SECONDS, () => {
      const tick = currentTick();
      notify('fired', tick);
      return locks.runOnce('report', { everyMs }, () => report(tick));
    });
  },

  async '@nestjs/schedule'(redis: string, namespace: string) {
    const { Module } = await import('@nestjs/common');
    const { NestFactory } = await import('@nestjs/core');
    const { Cron, ScheduleModule } = await import('@nestjs/schedule');
    const { RunOnce, SINGLE_FLIGHT_LOCKS, SingleFlightModule } = await import('herdgate/nestjs');
    class Reports {
      send() {
        return report(currentTick());
      }
      count() {
        notify('fired', currentTick());
      }
    }
    const decorators = [Cron(EVERY_TWO_SECONDS), RunOnce({ everyMs, leaseMs })];
    const decorate = (method: string, list) => {
      const descriptor = Object.getOwnPropertyDescriptor(Reports.prototype, method);
      Object.defineProperty(Reports.prototype, method, Reflect.decorate(list, Reports.prototype, method, descriptor));
    };
    // Either order of the two decorators works.
    decorate('send', skewMs > 0 ? decorators : decorators.reverse());
    decorate('count', [Cron(EVERY_TWO_SECONDS)]);
    class App {}
    const imports = [ScheduleModule.forRoot(), SingleFlightModule.forRoot({ redis, namespace })];
    Module({ imports, providers: [Reports] })(App);
    const app = await NestFactory.createApplicationContext(App, { logger: ['error'] });
    await app.get(SINGLE_FLIGHT_LOCKS).inspect('warm-up');
  },
});
