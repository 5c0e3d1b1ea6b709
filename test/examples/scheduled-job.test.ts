// needs: postgres
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

test('each tick is finished once, and another node takes over from the one that crashed', async () => {
  const { stdout } = await promisify(execFile)('npm', ['run', '--silent', 'example:scheduled-job']);
  const found = (pattern: RegExp) => [...stdout.matchAll(pattern)].map(([, match]) => match);
  const [crashed, ...others] = found(/^(\S+) has crashed$/gm);

  expect(found(/^tick (\d): \S+ finishes$/gm).sort()).toEqual(['1', '2', '3', '4', '5']);
  expect(found(/^tick (\d): \S+ starts$/gm).sort()).toEqual(['1', '2', '3', '4', '5']);
  expect(others).toEqual([]);
  expect(found(/^tick 3: (\S+) starts$/gm)).toEqual([crashed]);
  const successors = found(/^tick 3: (\S+) takes over \(attempt 2\)$/gm);
  expect(found(/^tick 3: (\S+) finishes$/gm)).toEqual(successors);
  expect(successors).not.toContain(crashed);
});
