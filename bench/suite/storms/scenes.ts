// What happens in each storm on a cache.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Member } from '../contenders/members.js';
import { product } from '../contenders/values.js';
import { fill } from '../contenders/workloads.js';
import { machineTime, scatter } from '../harness/loop.js';
import type { Fleet, Scene } from './fleet.js';
import { lasting, type Pace, Traffic } from './traffic.js';

/** Each key is asked for once. */
export function coldKeys(pace: Pace): Scene {
  return async (fleet) =>
    void (await fleet.database.withOtherQueries(fleet.traffic.send(pace, (n) => fleet.read(n, n))));
}

export function randomKeys(pace: Pace, keys: number): Scene {
  return async (fleet) => void (await fleet.traffic.send(pace, (n) => fleet.read(n, Math.floor(scatter(n) * keys))));
}

/** A burst of new keys, and then a stream of new keys whose loads take another time. */
export function burstThenStream(burst: number, stream: Pace, streamLoadMs: number): Scene {
  return async (fleet) => {
    const start = machineTime();
    await fleet.traffic.send({ count: burst, perSecond: Infinity }, (n) => fleet.read(n, n));
    const burstMs = machineTime() - start;
    fleet.loadMs = streamLoadMs;
    await fleet.traffic.send(stream, (n) => fleet.read(n, burst + n));
    return { 'burst answered after': burstMs };
  };
}

export function withRedisDead(scene: Scene): Scene {
  return async (fleet, join) => {
    (await fleet.redisSignaller())('SIGKILL');
    return scene(fleet, join);
  };
}

/** Stops Redis's process. Resolves once it is stopped, with a promise of the pause's end. */
async function pauseRedis(fleet: Fleet, ms: number): Promise<{ ended: Promise<void> }> {
  const signal = await fleet.redisSignaller();
  signal('SIGSTOP');
  return { ended: sleep(ms).then(() => signal('SIGCONT')) };
}

const store = (member: Member, count: number): Promise<void> =>
  fill((id) => member.set(product(id)).then(() => ({ id })), count);

const CALM_MS = 500;

/** Every read is of a key that Redis holds and no memory tier does, and the writes are to other keys. */
export function pauseUnderHits(pauseMs: number, readsPerSecond: number, writesPerSecond: number): Scene {
  return async (fleet, join) => {
    const durationMs = pauseMs + 3 * CALM_MS;
    const reads = lasting(durationMs, readsPerSecond);
    await store(await join(async (id) => product(id), fleet.place), reads.count);
    await Promise.all([
      fleet.traffic.send(reads, (n) => fleet.read(n, n)),
      fleet.traffic.send(lasting(durationMs, writesPerSecond), (n) => fleet.member(n)?.set(product(reads.count + n))),
      sleep(CALM_MS).then(async () => (await pauseRedis(fleet, pauseMs)).ended),
    ]);
  };
}

/** How long a confirmed write may take to reach the other caches. */
const NOTICE_MS = 50;

export function writesToOneKey(reads: Pace, writes: Pace): Scene {
  return async (fleet) => {
    let [noticed, old] = [0, 0];
    const write = async (n: number): Promise<void> => {
      const version = ++fleet.version;
      await fleet.member(n)?.invalidate([1]);
      setTimeout(() => {
        noticed = Math.max(noticed, version);
      }, NOTICE_MS);
    };
    const read = async (n: number): Promise<void> => {
      const oldest = noticed;
      if (((await fleet.read(n, 1))?.version ?? 0) < oldest) old++;
    };
    await Promise.all([fleet.traffic.send(reads, read), new Traffic().send(writes, write)]);
    return { 'old values': old };
  };
}

/** One call invalidates the keys from `others` on. Afterwards every cache reads the keys before them. */
export function invalidationInPause(pauseMs: number, invalidated: number, others: number, caches: number): Scene {
  return async (fleet) => {
    const writer = fleet.member(0) as Member;
    await store(writer, others + invalidated);
    const { ended } = await pauseRedis(fleet, pauseMs);
    const ids = Array.from({ length: invalidated }, (_, n) => others + n);
    const written = fleet.traffic.send({ count: 1, perSecond: Infinity }, () => writer.invalidate(ids));
    // A write that was not confirmed is made up for when Redis is back.
    await Promise.all([written, ended.then(() => sleep(2 * CALM_MS))]);
    await fleet.traffic.send({ count: others * caches, perSecond: 8000 }, (n) => fleet.read(n, Math.floor(n / caches)));
    const reloads = fleet.database.loads;
    // Only a loaded value has a version.
    const values = await Promise.all(ids.filter((_, n) => n % 100 === 0).map((id, n) => fleet.read(n, id)));
    return {
      'other keys reloaded': reloads,
      'old values': values.filter((value) => value?.version === undefined).length,
    };
  };
}
