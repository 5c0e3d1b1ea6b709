// needs: redis
// A page is built from cached calls, and depends on them.
import express from 'express';
import { transactional } from 'herdgate';
import { frontCache, purge, singleFlight } from 'herdgate/express';
import { expect, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { landed, useServers } from './support.js';

const suite = useCaches('redis');
const serve = useServers();

/** One process of a shop, whose rows are in `names`. */
async function shop(names: Map<number, string>, { options = {}, before = [], isFronted = false } = {}) {
  const cache = await suite.open();
  const findProduct = cache.wrapMany('product', async (ids: number[]) => new Map(ids.map((id) => [id, names.get(id)])));
  let runs = 0;
  const app = express().get(
    '/p/:id',
    before,
    singleFlight({ cache, scope: 'shared', ...options }),
    async (req, res) => {
      res.set('Cache-Control', 'public, max-age=60').send(`${await findProduct(+req.params.id)} ${++runs}`);
    },
  );
  const get = await serve(isFronted ? frontCache({ cache }, app) : app);
  return { cache, findProduct, page: async (id) => (await get(`/p/${id}`).finally(() => landed(cache))).body };
}

test.each([false, true])('a write to a row removes its page in every process (frontCache: %s)', async (isFronted) => {
  const names = new Map([
    [7, 'old'],
    [8, 'other'],
  ]);
  const [here, there] = [await shop(names, { isFronted }), await shop(names, { isFronted })];
  expect([await here.page(7), await here.page(8), await there.page(7)]).toEqual(['old 1', 'other 2', 'old 1']);
  names.set(7, 'new');
  await there.findProduct.invalidate(7);
  expect(await there.page(7)).toBe('new 1');
  await expect.poll(() => here.page(7)).toBe('new 1');
  expect(await here.page(8)).toBe('other 2');
});

test("a cached call in an earlier middleware's hook is no part of the page", async () => {
  const hook = (_req, res, next) => {
    const { end } = res;
    res.end = (...args) => void findProduct(8).then(() => end.apply(res, args));
    next();
  };
  const { page, findProduct } = await shop(
    new Map([
      [7, 'a'],
      [8, 'b'],
    ]),
    { before: [hook] },
  );
  await page(7);
  await findProduct.invalidate(8);
  expect(await page(7)).toBe('a 1');
});

test('versions of a route stand side by side, and a purge removes both', async () => {
  const old = await shop(new Map([[7, 'a']]), { options: { version: '1' } });
  const next = await shop(new Map([[7, 'a']]), { options: { version: '2' } });
  await old.page(8);
  expect([await old.page(7), await next.page(7), await old.page(7)]).toEqual(['a 2', 'a 1', 'a 2']);
  await purge(next.cache, '/p/7');
  expect(await next.page(7)).toBe('a 2');
  await expect.poll(() => old.page(7)).toBe('a 3');
});

test('a route inside a transaction is not cached', async () => {
  const open = (_req, res, next) => transactional(() => new Promise((resolve) => res.on('finish', resolve) && next()));
  const { page } = await shop(new Map([[7, 'a']]), { before: [open] });
  expect([await page(7), await page(7)]).toEqual(['a 1', 'a 2']);
});
