const { Test } = require('@nestjs/testing');
const { SingleFlightModule } = require('herdgate/nestjs');
const { PageQuery, Products } = require('./products.js');

test('a testing module caches, locks and invalidates', async () => {
  const testing = await Test.createTestingModule({
    imports: [SingleFlightModule.forRoot()],
    providers: [Products],
  }).compile();
  const products = testing.get(Products);
  const row = { page: 1, run: 1, since: new Date(0), tags: new Set(['new']) };
  expect(await Promise.all([products.list(new PageQuery()), products.list(new PageQuery())])).toEqual([row, row]);
  await products.update();
  expect(await products.list(new PageQuery())).toEqual({ ...row, run: 2 });
  await expect(products.hung()).rejects.toMatchObject({ status: 503 });
  await testing.close();
});
