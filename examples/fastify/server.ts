// A small shop on Fastify: a shared page, a page per user, and a write that purges.
//
//   [PORT=3000] [DATABASE_URL=postgres://...] [REDIS_URL=redis://...] npm run example:fastify
import Fastify, { type FastifyReply, type FastifyRequest } from 'fastify';
import { createCache } from 'herdgate';
import { purge, singleFlight } from 'herdgate/fastify';
import { db, shop } from '../express/database.js';

type ById = { Params: { id: string } };

const redis = process.env.REDIS_URL;
const cache = createCache({ ...(redis && { redis }), namespace: 'fastify-shop' });
const app = Fastify();

// Stands in for real authentication. `onRequest` comes before the cache, so it runs for hits too.
const customerOf = (request: FastifyRequest): string | undefined => request.headers['x-customer']?.toString();
const signedIn = async (request: FastifyRequest, reply: FastifyReply): Promise<unknown> =>
  customerOf(request) ? undefined : reply.code(401).send();

const shared = singleFlight({ cache, scope: 'shared', ignoreQuery: ['utm_*'] });
app.get<ById>('/products/:id(^\\d{1,9}$)', shared, async (request, reply) => {
  return (await shop.product(request.params.id)) ?? reply.code(404).send({ error: 'No such product' });
});

const perCustomer = singleFlight({ cache, scope: customerOf });
app.get('/me/orders', { onRequest: signedIn, ...perCustomer }, (request) => shop.orders(customerOf(request)));

app.post<ById>('/products/:id(^\\d{1,9}$)/buy', { onRequest: signedIn }, async (request, reply) => {
  const isBought = await shop.buy(customerOf(request), request.params.id);
  await purge(cache, '/me/orders');
  return reply.code(isBought ? 201 : 404).send();
});

app.get('/stats', () => ({ queries: db.queries, calls: cache.stats().calls }));

const url = await app.listen({ port: Number(process.env.PORT ?? 3000), host: '127.0.0.1' });
console.log(`Listening on ${url}. Try these twice, and watch Cache-Status:
  curl -i ${url}/products/7
  curl -X POST ${url}/products/7/buy -H 'x-customer: 1'
  curl -i ${url}/me/orders -H 'x-customer: 1'
  curl ${url}/stats`);

for (const signal of ['SIGINT', 'SIGTERM']) {
  process.once(signal, () => app.close(() => Promise.all([cache.close(), db.close()])));
}
