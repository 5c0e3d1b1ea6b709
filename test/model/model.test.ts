// needs: redis
// MODEL_SEED and MODEL_RUNS explore further. Real sockets have a say in the order, so a seed does not replay exactly.
import fc from 'fast-check';
import type { Redis } from 'ioredis';
import { type TestContext, test, vi } from 'vitest';
import { started } from '../redis/links.js';
import { startCluster, startRedis } from '../support/redis.js';
import { importRelease } from '../support/release.js';
import { check } from './history.js';
import { RACES, run, schedules, TERMS } from './schedule.js';

const seed = Number(process.env.MODEL_SEED ?? 1);
const numRuns = Number(process.env.MODEL_RUNS ?? 10);
vi.setConfig({ maxConcurrency: 16, testTimeout: 60_000 + numRuns * 3000 });

async function serversFor(kind: string, context: TestContext) {
  return kind === 'a Cluster'
    ? (await started(context, startCluster(2))).nodes
    : [await started(context, startRedis())];
}

// A run mostly waits, for leases and timeouts, so several go side by side.
const LANES = [...Array(5).fill('one server'), 'a Cluster', 'a Cluster', 'the release', 'the release'];

test.concurrent.for([...LANES.entries()])(
  'every schedule keeps the promises (%i), with %s',
  async ([lane, kind], context) => {
    const servers = await serversFor(kind, context);
    const release = kind === 'the release' ? (await importRelease()).createCache : undefined;
    const property = fc.asyncProperty(schedules, async (schedule) => {
      const history = await run(servers, schedule, { release });
      context.expect(check(history, TERMS)).toEqual([]);
      context.expect(history.some((event) => event.type === 'read' && event.value)).toBe(true);
    });
    await fc.assert(property, { seed: seed * 100 + lane, numRuns, endOnFailure: true });
  },
);

test.concurrent.for(['one server', 'a Cluster'])('known races keep the promises, with %s', async (kind, context) => {
  const servers = await serversFor(kind, context);
  for (const [name, race] of Object.entries(RACES))
    context.expect(check(await run(servers, race), TERMS), name).toEqual([]);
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
    keys: ['brief'],
  },
  {
    without: "the commit's look at the tags",
    lua: '~= version then',
    becomes: "== 'never' then",
    breaks: 'no old write',
    race: RACES['a tag is written during the load'],
  },
  {
    without: "the removal of a key's dependents",
    lua: 'invalidateStamp(KEYS[at + 2], found[2], keepStale, hold)',
    becomes: '',
    breaks: 'no old input',
    race: RACES['an input is written after the commit'],
  },
])(
  'without $without, the checker finds a breach of $breaks',
  async ({ lua, becomes, breaks, keys = ['plain'], race }, context) => {
    const server = await started(context, startRedis());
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
      const violations = check(await run([server], race ?? { ...schedule, keys }, { tamper }), TERMS);
      context.expect(rewritten, 'the script has changed, and this test has to follow').toBeGreaterThan(0);
      return !violations.some((violation) => violation.startsWith(breaks));
    });
    const { failed, errorInstance } = await fc.check(property, {
      seed: 1,
      numRuns: race ? 1 : 100,
      endOnFailure: true,
    });
    context
      .expect({ failed, error: errorInstance?.message })
      .toEqual({ failed: true, error: 'Property failed by returning false' });
  },
);
