import { once } from 'node:events';
import { createServer } from 'node:http';
import express from 'express';
import { createCache } from 'herdgate';
import { frontCache, purge, singleFlight } from 'herdgate/express';
import { gate } from '../support/gate.js';
import { notify, serve } from '../support/worker.js';

const cache = createCache({ redis: process.env.REDIS_URL, namespace: 'fleet', storeTimeoutMs: 10_000 });
let hold = gate();
let runs = 0;
let arrived = 0;

async function handler(_req, res) {
  const { opened } = hold;
  runs++;
  notify('running');
  await opened;
  res.set('Cache-Control', 'public, max-age=60').send(Buffer.from([0, 255, ...Buffer.from(`${process.pid}/${runs}`)]));
}

const app = express();
app.get('/route/:id', singleFlight({ cache, scope: 'shared' }), handler);
app.get('/front/:id', handler);
const front = frontCache({ cache }, app);
const server = createServer((req, res) => {
  arrived++;
  (req.url.startsWith('/front') ? front : app)(req, res);
});

serve({
  async listen() {
    await Promise.all([cache.ready(), once(server.listen(0, '127.0.0.1'), 'listening')]);
    return server.address().port;
  },
  reset() {
    hold = gate();
    runs = arrived = 0;
  },
  counts: () => ({ runs, arrived }),
  open: () => hold.open(),
  purge: (url: string) => purge(cache, url),
});
