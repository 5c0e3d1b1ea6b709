import { describe, expect, test } from 'vitest';
import { Simulation, spreads } from './simulation.js';

const SPREADS = Object.keys(spreads) as (keyof typeof spreads)[];
const ENDLESS = Number.POSITIVE_INFINITY;

describe.each(SPREADS)('load times that are %s', (spread) => {
  test.each([
    [2, 20, 1],
    [2, 100, 32],
    [10, 10_000, 2],
    [20, 1, 1],
    [20, 20, 4],
    [50, 1000, 8],
    [100, 50, 32],
    [500, 20, 1],
  ])(
    '%i workers x %i ms stay busy and bounded under the endless demand of %i processes',
    (workers, loadMs, processes) => {
      const simulation = new Simulation({ workers, loadMs, processes, spread, seed: workers + processes });
      // No process goes below four loads, and a wait of a few milliseconds is not taken for a queue.
      const least = Math.max(workers, 4 * processes) * (1 + 5 / loadMs);
      const loads = (count: number) => Math.max(40, count / workers);
      const early = simulation.run(loads(10_000));
      simulation.run(loads(80_000));
      const late = simulation.run(loads(20_000));
      expect(late.used).toBeGreaterThan(0.75);
      expect(late.mean).toBeLessThan(Math.max(8 * least, Math.min(20 * least, 2 * early.mean)));
      expect(simulation.processes.some(({ limit }) => limit.isOverloaded)).toBe(true);
    },
  );

  test.each([1, 100, 10_000])('a healthy source of %i ms gets all that is asked, also once it is slower', (loadMs) => {
    for (let seed = 1; seed <= 5; seed++) {
      const simulation = new Simulation({ workers: ENDLESS, loadMs, processes: 1, spread, seed });
      simulation.demand = 100;
      const phases = [simulation.run(15), simulation.run(40)];
      simulation.slowness = 10;
      phases.push(simulation.run(100), simulation.run(20));
      expect(phases[1].mean).toBeGreaterThan(95);
      expect(phases[3].mean).toBeGreaterThan(80);
      expect(phases.filter(({ wasOverloaded }) => wasOverloaded)).toEqual([]);
    }
  });

  test('the limit falls while the source hangs, and comes back with it', () => {
    const simulation = new Simulation({ workers: 200, loadMs: 20, processes: 2, spread, seed: 3 });
    simulation.demand = 80;
    simulation.timeoutMs = 1000;
    expect(simulation.run(50).wasOverloaded).toBe(false);
    simulation.isHung = true;
    simulation.run(1000);
    expect(simulation.processes.map(({ limit }) => [limit.value, limit.isOverloaded])).toEqual([
      [4, true],
      [4, true],
    ]);
    simulation.isHung = false;
    simulation.run(200);
    expect(simulation.run(20)).toMatchObject({ peak: 160, wasOverloaded: false });
  });

  test('a pool that becomes ten times slower is still used, and so it is once it is quick again', () => {
    const simulation = new Simulation({ workers: 40, loadMs: 20, processes: 2, spread, seed: 5 });
    simulation.run(200);
    for (const slowness of [10, 1]) {
      simulation.slowness = slowness;
      simulation.run(1000);
      const { used, mean } = simulation.run(200);
      expect(used).toBeGreaterThan(0.7);
      expect(mean).toBeLessThan(8 * 40);
    }
  });
});

test('processes that start one after the other keep 20 workers under 150 loads', () => {
  const shape = { workers: 20, loadMs: 20, processes: 4, spread: 'even' } as const;
  const peaks = Array.from({ length: 30 }, (_, run) => new Simulation({ ...shape, seed: 7919 * run }).run(120).peak);
  expect(Math.max(...peaks)).toBeLessThanOrEqual(150);
});

test('processes that find Redis down at different times keep 20 workers under 250 loads', () => {
  const peaks = Array.from({ length: 30 }, (_, run) => {
    const shape = { workers: 20, loadMs: 20, processes: 4, spread: 'even', startSpan: 8, seed: 7919 * run } as const;
    const simulation = new Simulation(shape);
    for (const { limit } of simulation.processes) limit.hasRivals = true;
    return simulation.run(120).peak;
  });
  expect(Math.max(...peaks)).toBeLessThanOrEqual(250);
});

test('a baseline that was taken from a busy source comes down with its latency', () => {
  const simulation = new Simulation({ workers: ENDLESS, loadMs: 20, processes: 1, spread: 'even', seed: 1 });
  simulation.demand = 50;
  simulation.slowness = 10;
  simulation.run(10);
  simulation.slowness = 1;
  simulation.run(40);
  expect(simulation.processes[0].limit.quickMs).toBeLessThan(60);
});

test('before anything has answered the limit grows with time, but not without end', () => {
  const simulation = new Simulation({ workers: ENDLESS, loadMs: 60_000, processes: 1, spread: 'even', seed: 1 });
  simulation.run(0.25);
  expect(simulation.run(0.5).peak).toBe(250);
});

test('a single worker is found out from the first ten loads', () => {
  const simulation = new Simulation({ workers: 1, loadMs: 10, processes: 1, spread: 'even', seed: 1 });
  expect(simulation.run(500).peak).toBeLessThan(20);
});

test('a limit that is not used goes back to the start', () => {
  const simulation = new Simulation({ workers: ENDLESS, loadMs: 100, processes: 1, spread: 'even', seed: 1 });
  simulation.demand = 500;
  expect(simulation.run(10).peak).toBe(500);
  simulation.demand = 1;
  simulation.run(100);
  expect(simulation.processes[0].limit.value).toBe(10);
});
