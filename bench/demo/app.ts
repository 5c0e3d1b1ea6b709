// One process of the product service.
import { createServer } from 'node:http';
import express from 'express';
import { Redis } from 'ioredis';
import { serve } from '../../test/support/worker.js';
import { Database } from './database.js';
import { listen } from './listen.js';
import { VARIANTS, type Variant } from './variants.js';

let database: Database;
let redis: Redis | undefined;
let run: string;
let findProduct = async (id: number): Promise<unknown> => ({ id });
const unanswered = new Set<Promise<unknown>>();

const app = express().get('/products/:id', async (request, response) => {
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

  async use(variant: Variant, ttlMs: number): Promise<void> {
    const read = await VARIANTS[variant]({ redis, namespace: `${run}_${variant.replace(/\W/g, '_')}`, ttlMs });
    findProduct = (id) => read(`product:${id}`, () => database.product(id, variant));
  },

  /** Clients that hang up leave their queries behind, which must not slow the next variant. */
  async drain(): Promise<void> {
    while (unanswered.size > 0) await Promise.allSettled(unanswered);
  },
});
