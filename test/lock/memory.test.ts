import { lockContract } from './contract.js';

lockContract('the memory store', {
  opener: new URL('stores/memory.ts', import.meta.url),
  start: async () => ({ ports: [], stop() {} }),
  shortLeaseMs: 300,
  lacks: ['processes', 'proxy', 'release'],
});
