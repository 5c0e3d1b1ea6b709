// needs: redis
import { expect, test } from 'vitest';
import { soak } from './soak.js';

test('a short soak keeps the promises and leaks nothing', { timeout: 120_000 }, async () => {
  const { problems, reads, writes } = await soak({ durationMs: 14_000, maxFaultMs: 700 });
  expect(problems.slice(0, 5)).toEqual([]);
  expect(reads).toBeGreaterThan(1000);
  expect(writes).toBeGreaterThan(10);
});
