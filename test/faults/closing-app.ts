// Connects to each kind of Redis. When its input ends, it reads once more, closes, and has nothing left to do.
import { text } from 'node:stream/consumers';
import { createCache } from 'herdgate';
import { connect, disconnect } from '../support/clients.js';
import { until } from '../support/server.js';
import { isHealthy } from './health.js';

const { url, seeds, sentinel } = JSON.parse(process.argv[2]);
const clients = await Promise.all(
  ['ioredis', 'redis'].flatMap((library) =>
    [{ url }, { seeds }, sentinel].map((target) => connect(target, { library })),
  ),
);
const caches = [url, ...clients].map((redis) => createCache({ redis, namespace: 'closing' }));
await until(() => Promise.all(caches.map((cache) => cache.ready())).then(() => caches.every(isHealthy)));
console.log('ready');

await text(process.stdin);
await Promise.all(caches.map((cache) => cache.getOrRebuild('k', () => 1)));
// The subscribers' replacements are now stuck in their handshakes.
await until(() => caches.every((cache) => cache.stats().redis.subscriber === 'down'));
await new Promise((resolve) => setTimeout(resolve, 200));
await Promise.all(caches.map((cache) => cache.close()));
await Promise.all(clients.map(disconnect));
