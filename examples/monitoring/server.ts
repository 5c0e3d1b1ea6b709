// A small shop with a cache, a lock and a /metrics page. PORT and REDIS_URL are optional.
import { setTimeout as sleep } from 'node:timers/promises';
import express from 'express';
import { createCache } from 'herdgate';
import { createLocks } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import { registerMetrics } from 'herdgate/prometheus';
import { Registry } from 'prom-client';

const { PORT = '3000', REDIS_URL } = process.env;
const cache = createCache({ redis: REDIS_URL, namespace: 'shop', ttlMs: 1000 });
const locks = createLocks({ store: REDIS_URL ? redisStore(REDIS_URL) : undefined, namespace: 'shop' });

const registry = new Registry();
registerMetrics(registry, { cache, locks });

// The pauses stand in for a database.
const findProduct = cache.wrap('product', (id: string) => sleep(50, { id, title: `Product ${id}` }));
const placeOrder = (id: string): Promise<object> => sleep(10, { ordered: id });

const app = express();
app.get('/products/:id', async (request, response) => {
  response.json(await findProduct(request.params.id));
});
app.post('/products/:id/orders', async (request, response) => {
  const { id } = request.params;
  const order = await locks.withLock(`stock:${id}`, () => placeOrder(id), { name: 'stock' });
  await findProduct.invalidate(id);
  response.json(order);
});
app.get('/metrics', async (_request, response) => {
  response.type(registry.contentType).send(await registry.metrics());
});
app.get('/contended', (_request, response) => {
  response.json({ cache: cache.stats().contended, locks: locks.stats().contended });
});
app.listen(Number(PORT), '127.0.0.1', (error) => {
  if (error) throw error;
  console.log(`Metrics: http://127.0.0.1:${PORT}/metrics`);
});
