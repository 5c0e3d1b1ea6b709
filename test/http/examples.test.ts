import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'vitest';
import { clientOf, times } from '../express/support.js';
import { adopt, end } from '../support/server.js';

test.for(['express', 'fastify', 'hono'])(
  'the %s shop caches, keeps customers apart, purges on writes and shuts down',
  async (name, { expect, onTestFinished }) => {
    const { REDIS_URL, DATABASE_URL, ...env } = process.env;
    const child = adopt(
      spawn(process.execPath, ['--import', 'tsx', `examples/${name}/server.ts`], {
        env: { ...env, PORT: '0' },
        stdio: ['ignore', 'pipe', 'inherit'],
      }),
    );
    onTestFinished(() => end(child));
    const get = clientOf(Number(/:(\d+)/.exec(String(await once(child.stdout, 'data')))[1]));
    const json = async (path, headers = {}) => JSON.parse((await get(path, headers)).body);

    await times(30, () => get('/products/7'));
    expect((await json('/stats')).queries).toBe(1);

    if (name === 'express') {
      await times(30, () => get('/products'));
      expect((await json('/stats')).queries).toBe(2);
      await get('/products/7', { 'content-type': 'application/json' }, { method: 'PATCH', body: '{"price":650}' });
      expect([(await json('/products/7')).price, (await json('/products'))[6].price]).toEqual([650, 650]);
    }

    const orders = () => times(2, (at) => json('/me/orders', { 'x-customer': String(at) }));
    expect(await orders()).toEqual([[], []]);
    await get('/products/7/buy', { 'x-customer': '1' }, { method: 'POST' });
    expect(await orders()).toEqual([[], [{ product: 7 }]]);
    expect([(await get('/me/orders')).status, (await get('/products/x')).status]).toEqual([401, 404]);

    child.kill('SIGTERM');
    expect(await once(child, 'exit')).toEqual([0, null]);
  },
);
