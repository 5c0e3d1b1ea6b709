// needs: etcd
import { startEtcd } from '../support/etcd.js';
import { lockContract } from './contract.js';

lockContract('Etcd', {
  opener: new URL('stores/etcd.ts', import.meta.url),
  async start() {
    const server = await startEtcd();
    return { ports: [server.port], stop: server.stop };
  },
  shortLeaseMs: 3000,
});
