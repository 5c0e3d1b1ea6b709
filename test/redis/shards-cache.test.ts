// needs: redis, twemproxy
import { describe } from 'vitest';
import { behaviour } from '../cache/behaviour.js';
import { useCaches } from '../support/caches.js';
import { startCluster, startOneAddressCluster, startTwemproxy } from '../support/redis.js';

// One node, since some cases expect reads of different keys to be answered in order. test/faults has more nodes.
describe('a Cluster client', () => behaviour(useCaches('redis', () => startCluster(1))));
describe('a Cluster behind one address', () => behaviour(useCaches('redis', startOneAddressCluster)));
describe('twemproxy', () => behaviour(useCaches('redis', () => startTwemproxy())));
