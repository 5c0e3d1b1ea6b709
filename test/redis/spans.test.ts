// needs: redis
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { test } from 'vitest';
import { startRedis } from '../support/redis.js';
import { started } from './links.js';

test("the clients' spans show commands and keys but no value, and node-redis loads no ioredis", async (context) => {
  const { url } = await started(context, startRedis());
  const app = fileURLToPath(new URL('spans-app.cjs', import.meta.url));
  const report = JSON.parse((await promisify(execFile)(process.execPath, ['--import', 'tsx', app, url])).stdout);
  for (const name of ['ioredis', 'url', 'node-redis']) {
    for (const shown of [report[name].spans, report[name].traced]) {
      context.expect(shown).toContain(`hg:{${name}:set}:e`);
      context.expect(shown).not.toContain('private');
    }
  }
  context.expect([report['node-redis'].hasIoredis, report.url.hasIoredis]).toEqual([false, true]);
});
