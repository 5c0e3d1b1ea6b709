// One process of the product service.
import { createServer } from 'node:http';
import express from 'express';
import { Redis } from 'ioredis';
import { serve } from '../../test/support/worker.js';
import type { Span } from './analysis.js';
import { Database } from './database.js';
import { listen } from './listen.js';
import { VARIANTS, type Variant } from './variants.js';

let database: Database;
let redis: Redis | undefined;
let run: string;
let findProduct = async (id: number): Promise<unknown> => ({ id });
const unanswered = new Set<Promise<unknown>>();
let spans: Span[] = [];
let redisFailures = 0;

const app = express();

app.get('/time', async (_request, response) => {
  response.json(await database.time());
});

app.get('/products/:id', async (request, response) => {
  const product = findProduct(Number(request.params.id));
  unanswered.add(product);
  response.json(await product.finally(() => unanswered.delete(product)));
});

serve({
  /** Until a variant is chosen it answers without the database, for the warm-up. */
  start: (): Promise<string> => listen(createServer(app), 'http'),

  connect(id: string, databaseUrl: string, redisUrl: string | undefined): void {
    run = id;
    database = new Database(databaseUrl, run);
    redis = redisUrl === undefined ? undefined : new Redis(redisUrl);
  },

  /** Starts with an empty cache. `label` tells its queries from the others in the database's log. */
  async use(variant: Variant, label: string, ttlMs: number): Promise<void> {
    const namespace = `${run}_${label.replace(/\W/g, '_')}`;
    const read = await VARIANTS[variant]({ redis, namespace, ttlMs, onRedisFailure: () => redisFailures++ });
    spans = [];
    findProduct = (id) =>
      read(`product:${id}`, async () => {
        const arrived = Date.now();
        const product = await database.product(id, label);
        spans.push({ arrived, finished: Date.now() });
        return product;
      });
  },

  /** When each query since `use` was sent and answered. */
  spans: (): Span[] => spans,

  redisFailures: (): number => redisFailures,

  /** Clients that hang up leave their queries behind, which must not slow the next variant. */
  async drain(): Promise<void> {
    while (unanswered.size > 0) await Promise.allSettled(unanswered);
  },
});
