// A small shop on Hono: a shared page, a page per user, and a write that purges.
//
//   [PORT=3000] [DATABASE_URL=postgres://...] [REDIS_URL=redis://...] npm run example:hono
import { serve } from '@hono/node-server';
import { createCache } from 'herdgate';
import { purge, singleFlight } from 'herdgate/fetch';
import { type Context, Hono, type MiddlewareHandler } from 'hono';
import { db, shop } from '../express/database.js';

const redis = process.env.REDIS_URL;
const cache = createCache({ ...(redis && { redis }), namespace: 'hono-shop' });
const app = new Hono();

// Stands in for real authentication. It comes before the cached handler, so it runs for hits too.
const customerOf = (request: Request): string | undefined => request.headers.get('x-customer') ?? undefined;
const signedIn: MiddlewareHandler = async (c, next) => (customerOf(c.req.raw) ? next() : c.body(null, 401));

const product = singleFlight({ cache, scope: 'shared', ignoreQuery: ['utm_*'] }, async (_request, c: Context) => {
  const found = await shop.product(c.req.param('id'));
  return found ? c.json(found) : c.json({ error: 'No such product' }, 404);
});
app.get('/products/:id{\\d{1,9}}', (c) => product(c.req.raw, c));

const orders = singleFlight({ cache, scope: customerOf }, async (request) => {
  return Response.json(await shop.orders(customerOf(request)));
});
app.get('/me/orders', signedIn, (c) => orders(c.req.raw));

app.post('/products/:id{\\d{1,9}}/buy', signedIn, async (c) => {
  const isBought = await shop.buy(customerOf(c.req.raw), c.req.param('id'));
  await purge(cache, '/me/orders');
  return c.body(null, isBought ? 201 : 404);
});

app.get('/stats', (c) => c.json({ queries: db.queries, calls: cache.stats().calls }));

const server = serve(
  { fetch: app.fetch, port: Number(process.env.PORT ?? 3000), hostname: '127.0.0.1' },
  ({ port }) => {
    const url = `http://127.0.0.1:${port}`;
    console.log(`Listening on ${url}. Try these twice, and watch Cache-Status:
  curl -i ${url}/products/7
  curl -X POST ${url}/products/7/buy -H 'x-customer: 1'
  curl -i ${url}/me/orders -H 'x-customer: 1'
  curl ${url}/stats`);
  },
);

for (const signal of ['SIGINT', 'SIGTERM']) {
  process.once(signal, () => server.close(() => Promise.all([cache.close(), db.close()])));
}
