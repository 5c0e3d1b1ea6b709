import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';

test('the example shop caches, invalidates, sells no unit twice, and stops on SIGTERM', async () => {
  const { scripts } = JSON.parse(readFileSync('package.json', 'utf8'));
  const [program, ...args] = scripts['example:nestjs'].split(' ');
  const env = { ...process.env, PORT: '0', DATABASE_URL: undefined, REDIS_URL: undefined };
  const shop = spawn(`node_modules/.bin/${program}`, args, { env });
  const exited = once(shop, 'exit');
  onTestFinished(() => void shop.kill());
  let output = '';
  for (const stream of [shop.stdout, shop.stderr]) stream.on('data', (text) => (output += text));
  await expect.poll(() => output, { timeout: 50_000 }).toContain('Listening');
  const [url] = /http:\/\/[\d.]+:\d+/.exec(output);
  const send = (path, init) => fetch(url + path, init);
  const get = (path) => send(path).then((response) => response.json());
  const many = (count, make) => Promise.all(Array.from({ length: count }, make));

  const product = { id: 7, name: 'Product 7', price: 700, stock: 10 };
  expect(await many(50, () => get('/products/7'))).toEqual(Array(50).fill(product));
  expect((await many(20, () => get('/products?page=1'))).map((page) => page[6])).toEqual(Array(20).fill(product));
  expect((await get('/stats')).queries).toBe(2);
  expect([(await send('/products/99')).status, (await send('/products?page=0')).status]).toEqual([404, 400]);

  await send('/products/7', {
    method: 'PATCH',
    headers: { 'content-type': 'application/json' },
    body: '{"price":650}',
  });
  expect([(await get('/products/7')).price, (await get('/products'))[6].price]).toEqual([650, 650]);

  const purchases = await many(15, () => send('/products/7/buy', { method: 'POST' }));
  expect(purchases.map(({ status }) => status).sort()).toEqual([...Array(10).fill(201), ...Array(5).fill(409)]);
  expect((await get('/products/7')).stock).toBe(0);

  shop.kill();
  await exited;
  await expect(send('/stats')).rejects.toThrow();
  expect(output).not.toMatch(/WARN|ERROR/);
});
