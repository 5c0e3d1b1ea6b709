// needs: redis
import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, test } from 'vitest';
import { type RedisServer, startRedis } from '../support/redis.js';
import { until } from '../support/server.js';
import { startWorker } from '../support/worker.js';

let server: RedisServer;
beforeAll(async () => {
  server = await startRedis();
});
afterAll(() => server.stop());

test.concurrent.for(['node-cron', '@nestjs/schedule'])(
  'with %s on three nodes, no tick runs twice, and the ticks go on after one is killed in mid-run',
  async (scheduler, { expect, onTestFinished }) => {
    const file = new URL('scheduler-worker.ts', import.meta.url);
    const nodes = await Promise.all([-150, 0, 150].map((skew) => startWorker(file, { env: { SKEW_MS: `${skew}` } })));
    onTestFinished(async () => void (await Promise.all(nodes.map((node) => node.kill()))));

    const seen = { fired: [], started: [], finished: [] };
    let killedIn: number;
    let lastBefore = Infinity;
    for (const node of nodes) {
      for (const [event, ticks] of Object.entries(seen)) node.events.on(event, (tick) => ticks.push(tick));
      node.events.on('started', (tick) => {
        if (killedIn !== undefined || tick <= lastBefore) return node.call('finish').catch(() => {});
        killedIn = tick;
        return node.kill();
      });
    }
    const namespace = randomUUID();
    await Promise.all(nodes.map((node) => node.call(scheduler, server.url, namespace)));
    await until(() => seen.finished.length > 0);
    lastBefore = Math.max(...seen.fired);
    await until(() => seen.finished.filter((tick) => tick > killedIn).length === 2, 40_000);

    expect(seen.started).toEqual([...new Set(seen.started)]);
    expect(seen.finished).not.toContain(killedIn);
    // The other nodes did try that tick.
    expect(seen.fired.filter((tick) => tick === killedIn).length).toBeGreaterThanOrEqual(2);
  },
);
