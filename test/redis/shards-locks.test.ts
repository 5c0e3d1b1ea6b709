// needs: redis, twemproxy
import { lockContract } from '../lock/contract.js';
import { startOneAddressCluster, startTwemproxy } from '../support/redis.js';

for (const [name, start] of [
  ['a Cluster behind one address', startOneAddressCluster],
  ['twemproxy', startTwemproxy],
] as const) {
  lockContract(name, {
    opener: new URL('lock-opener.ts', import.meta.url),
    async start() {
      const { port, stop } = await start();
      return { ports: [port], config: 'url', stop };
    },
    lacks: ['proxy', 'release'],
  });
}
