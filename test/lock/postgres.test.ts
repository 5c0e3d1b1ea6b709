// needs: postgres
import { startPostgres } from '../support/postgres.js';
import { lockContract } from './contract.js';

const isWrite = (request: string) => /INSERT|UPDATE `/.test(request);

lockContract('PostgreSQL', {
  opener: new URL('stores/postgres.ts', import.meta.url),
  async start() {
    const server = await startPostgres();
    return { ports: [server.port], stop: server.stop };
  },
  isAcquire: isWrite,
  isRelease: isWrite,
});
