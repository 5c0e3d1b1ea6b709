// needs: postgres, redis
// Follows docs/getting-started.md: applies each step's changes, runs its commands, and expects what the page shows.
import { type ChildProcess, exec, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { startPostgres } from './support/postgres.js';
import { startRedis } from './support/redis.js';
import { adopt, end, freePort } from './support/server.js';

const blocksOf = (text: string, language: string) =>
  [...text.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\`$`, 'gms'))].map(([, block]) => block);

function applyDiff(source: string, diff: string) {
  const [before, after] = [/^\+.*\n/gm, /^-.*\n/gm].map((others) => diff.replace(others, '').replace(/^./gm, ''));
  expect(source).toContain(before);
  return source.replace(before, () => after);
}

test('each step shows what the page says', async () => {
  const [postgres, redis, ...ports] = await Promise.all([startPostgres(), startRedis(), freePort(), freePort()]);
  mkdirSync('.tmp', { recursive: true });
  const dir = mkdtempSync('.tmp/tour-');
  let servers: ChildProcess[] = [];
  let log = '';
  const stopServers = () => Promise.all(servers.map((server) => end(server)));
  onTestFinished(async () => {
    await stopServers();
    await Promise.all([postgres.stop(), redis.stop()]);
    rmSync(dir, { recursive: true });
  });
  const options = { cwd: dir, env: { ...process.env, DATABASE_URL: postgres.url, REDIS_URL: redis.url } };

  async function restart(source: string, count: number) {
    await stopServers();
    writeFileSync(`${dir}/server.ts`, source);
    const start = (port: number) => adopt(spawn(process.execPath, ['--import=tsx', 'server.ts', `${port}`], options));
    servers = ports.slice(0, count).map(start);
    for (const server of servers) server.stderr.on('data', (chunk) => (log += chunk));
    await Promise.all(servers.map((server) => once(server.stdout, 'data')));
  }

  async function run(typed: string) {
    const command = typed.replace(/\b300([01])\b/g, (_, at) => `${ports[at]}`);
    const [, method = 'GET', address] = /^curl (?:-X (\w+) )?(\S+)/.exec(command) ?? [];
    if (address) return (await fetch(`http://${address}`, { method })).text();
    return (await promisify(exec)(command.replace('npx tsx', 'node --import=tsx'), options)).stdout.trim();
  }

  const page = readFileSync('docs/getting-started.md', 'utf8');
  let [source, burst] = blocksOf(page, 'ts');
  writeFileSync(`${dir}/burst.ts`, burst);
  for (const [at, step] of page
    .split(/^## \d\. /m)
    .slice(1)
    .entries()) {
    const diffs = blocksOf(step, 'diff');
    source = diffs.reduce(applyDiff, source);
    if (at === 0 || diffs.length > 0) await restart(source, at < 2 ? 1 : 2);
    for (const [, command, shown] of blocksOf(step, 'console')
      .join('')
      .matchAll(/^\$ (.*)\n((?:[^$].*\n)*)/gm)) {
      expect([command, await run(command)]).toEqual([command, shown.trim()]);
    }
  }

  await redis.kill();
  expect(await run('curl 127.0.0.1:3000/products/999')).toBe('{"id":999,"name":"Product 999"}');
  await expect.poll(() => log).toMatch(/Redis is unavailable/);
}, 120_000);
