// needs: zookeeper
import { startZooKeeper } from '../support/zookeeper.js';
import { lockContract } from './contract.js';

lockContract('ZooKeeper', {
  opener: new URL('stores/zookeeper.ts', import.meta.url),
  async start() {
    const server = await startZooKeeper();
    return { ports: [server.port], stop: server.stop };
  },
  shortLeaseMs: 3000,
});
