// A small shop on Express: a public list served before Express, a shared page, a page per user, and writes that purge.
//
//   [PORT=3000] [DATABASE_URL=postgres://...] [REDIS_URL=redis://...] npm run example:express
//
// With both URLs, any number of these processes share one cache.
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import express, { type Request, type RequestHandler } from 'express';
import { createCache } from 'herdgate';
import { frontCache, purge, singleFlight } from 'herdgate/express';
import { db, shop } from './database.js';

const redis = process.env.REDIS_URL;
const cache = createCache({ ...(redis && { redis }), namespace: 'express-shop' });
const app = express().use(express.json());

// Stands in for real authentication. It comes before singleFlight, so it runs for hits too.
const customerOf = (req: Request): string | undefined => req.get('X-Customer');
const signedIn: RequestHandler = (req, res, next) => (customerOf(req) ? next() : res.sendStatus(401));

app.param('id', (_req, res, next, id) => (/^[1-9]\d{0,8}$/.test(id) ? next() : res.sendStatus(404)));

// Marked public, so frontCache serves it without entering Express.
app.get('/products', async (_req, res) => {
  res.set('Cache-Control', 'public, max-age=10').json(await db.query('SELECT * FROM express_products ORDER BY id'));
});

app.get(
  '/products/:id',
  singleFlight({
    cache,
    scope: 'shared',
    ttlMs: ({ status }) => (status === 404 ? 2000 : 60_000),
    staleIfErrorMs: 600_000,
    tags: (req) => `product:${req.params.id}`,
  }),
  async (req, res) => {
    const product = await shop.product(req.params.id);
    res.status(product ? 200 : 404).json(product ?? { error: 'No such product' });
  },
);

app.patch('/products/:id', async (req, res) => {
  const price = req.body?.price;
  if (!Number.isInteger(price) || price < 0 || price > 1e9) {
    res.status(400).json({ error: 'Send {"price": a whole number of cents}' });
    return;
  }
  const changed = await db.query(
    'UPDATE express_products SET price = $2 WHERE id = $1 RETURNING id',
    req.params.id,
    price,
  );
  await Promise.all([cache.invalidateTags(`product:${req.params.id}`), purge(cache, '/products')]);
  res.sendStatus(changed.length > 0 ? 204 : 404);
});

app.get('/me/orders', signedIn, singleFlight({ cache, scope: customerOf, tags: 'orders' }), async (req, res) => {
  const orders = await shop.orders(customerOf(req));
  res.set('Cache-Control', 'private').json(orders);
});

app.post('/products/:id/buy', signedIn, async (req, res) => {
  const isBought = await shop.buy(customerOf(req), req.params.id);
  await cache.invalidateTags('orders', { scope: () => customerOf(req) });
  res.sendStatus(isBought ? 201 : 404);
});

app.get('/stats', (_req, res) => {
  res.json({ queries: db.queries, calls: cache.stats().calls });
});

const server = createServer(frontCache({ cache, bypass: (req) => req.url === '/stats' }, app));
server.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', () => {
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  console.log(`Listening on ${url}. Try these twice, and watch Cache-Status:
  curl -i ${url}/products
  curl -i ${url}/products/7
  curl -X PATCH ${url}/products/7 -H 'content-type: application/json' -d '{"price":650}'
  curl -X POST ${url}/products/7/buy -H 'x-customer: 1'
  curl -i ${url}/me/orders -H 'x-customer: 1'
  curl ${url}/stats`);
});

for (const signal of ['SIGINT', 'SIGTERM']) {
  process.once(signal, () => server.close(() => Promise.all([cache.close(), db.close()])));
}
