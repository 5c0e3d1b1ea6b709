// A serverless host: it sends the response, awaits what `waitUntil` was given, and freezes the process.
import { setTimeout as sleep } from 'node:timers/promises';
import { createCache } from 'herdgate';
import { purge, singleFlight } from 'herdgate/fetch';
import { serve } from '../support/worker.js';

const work: Promise<unknown>[] = [];
const waitUntil = process.env.WAIT_UNTIL ? (promise) => work.push(promise) : undefined;
const cache = createCache({
  redis: process.env.REDIS_URL,
  namespace: process.env.NAMESPACE,
  storeTimeoutMs: 10_000,
  waitUntil,
});
const page = singleFlight({ cache, scope: 'shared' }, () => new Response('page'));

/** It leaves three things running: a refresh in the background, the storing of its page, and a write. */
async function handler(request: Request) {
  await cache.getOrRebuild('row', () => sleep(500, 'new'), { staleMs: 60_000 });
  const response = await page(request);
  void purge(cache, '/other');
  void cache.invalidate('doomed');
  return response;
}

serve({
  async request() {
    await cache.ready();
    const body = await (await handler(new Request('https://shop.test/p'))).text();
    while (work.length > 0) await work.shift();
    process.send({ event: 'frozen', payload: body }, () => process.kill(process.pid, 'SIGSTOP'));
  },
});
