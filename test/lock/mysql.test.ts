// needs: mariadb
import { startMariaDb } from '../support/mariadb.js';
import { lockContract } from './contract.js';

const isWrite = (request: string) => /INSERT|UPDATE `/.test(request);

lockContract('MariaDB', {
  opener: new URL('stores/mysql.ts', import.meta.url),
  async start() {
    const server = await startMariaDb();
    return { ports: [server.port], stop: server.stop };
  },
  isAcquire: isWrite,
  isRelease: isWrite,
});
