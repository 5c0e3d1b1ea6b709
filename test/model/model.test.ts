// needs: redis
// MODEL_SEED and MODEL_RUNS explore further. Real sockets have a say in the order, so a seed does not replay exactly.
import fc from 'fast-check';
import type { Redis } from 'ioredis';
import { test, vi } from 'vitest';
import { startRedis } from '../support/redis.js';
import { check } from './history.js';
import { run, schedules, TERMS } from './schedule.js';

const seed = Number(process.env.MODEL_SEED ?? 1);
const numRuns = Number(process.env.MODEL_RUNS ?? 15);
vi.setConfig({ maxConcurrency: 10, testTimeout: 60_000 + numRuns * 3000 });

// A run mostly waits, for leases and timeouts, so several go side by side.
test.concurrent.for([0, 1, 2, 3, 4, 5])('every schedule keeps the promises (%i)', async (lane, context) => {
  const server = await startRedis();
  context.onTestFinished(() => server.stop());
  const property = fc.asyncProperty(schedules, async (schedule) => {
    const history = await run(server, schedule);
    context.expect(check(history, TERMS)).toEqual([]);
    context.expect(history.some((event) => event.type === 'read' && event.value)).toBe(true);
  });
  await fc.assert(property, { seed: seed * 100 + lane, numRuns, endOnFailure: true });
});

test.concurrent.for([
  {
    without: "the commit's ownership check",
    lua: /replies\[i\] = records\[i\] and .*owner.*/,
    becomes: "replies[i], records[i] = 1, records[i] or '|0|0|0|0|0'",
    breaks: 'no old write',
  },
  { without: "the claim's look at the lease", lua: 'if not record then', becomes: 'if true then', breaks: 'one load' },
  {
    without: 'the true time of an entry',
    lua: "local entry = '1|' .. micros",
    becomes: "lifeMs = 60000 local entry = '1|' .. string.format('%d', micros + 1e7)",
    breaks: 'no silent staleness',
    key: 'brief',
  },
])(
  'without $without, the checker finds a breach of $breaks',
  async ({ lua, becomes, breaks, key = 'plain' }, context) => {
    const server = await startRedis();
    context.onTestFinished(() => server.stop());
    let rewritten = 0;
    // Redis never learns the true script, so each call falls back to sending its text.
    const tamper = (redis: Redis) => {
      const send = redis.sendCommand.bind(redis);
      redis.sendCommand = (command, ...rest) => {
        const text = command.name === 'eval' && String(command.args[0]);
        if (text) command.args[0] = text.replace(lua, becomes);
        if (text && command.args[0] !== text) rewritten++;
        return send(command, ...rest);
      };
    };
    const property = fc.asyncProperty(schedules, async (schedule) => {
      const violations = check(await run(server, { ...schedule, keys: [key] }, tamper), TERMS);
      context.expect(rewritten, 'the script has changed, and this test has to follow').toBeGreaterThan(0);
      return !violations.some((violation) => violation.startsWith(breaks));
    });
    const { failed, errorInstance } = await fc.check(property, { seed: 1, numRuns: 100, endOnFailure: true });
    context
      .expect({ failed, error: errorInstance?.message })
      .toEqual({ failed: true, error: 'Property failed by returning false' });
  },
);
