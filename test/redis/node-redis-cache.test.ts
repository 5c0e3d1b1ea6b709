// needs: redis
import { describe } from 'vitest';
import { behaviour } from '../cache/behaviour.js';
import { useCaches } from '../support/caches.js';
import { useLibrary } from '../support/clients.js';
import { startCluster } from '../support/redis.js';

useLibrary('redis');

describe('standalone', () => behaviour(useCaches()));
// One node, since some cases expect reads of different keys to be answered in order. test/faults has more nodes.
describe('a Cluster client', () => behaviour(useCaches('redis', () => startCluster(1))));
describe('between caches', async () => void (await import('../cache/between-caches.test.js')));
