// The embedded database. PGlite blocks its event loop while it works, so it has a process of its own.
// A query is a line of JSON, and so is its answer. They are answered in order, so answers need no ids.
import { createServer } from 'node:net';
import { createInterface } from 'node:readline';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { PGlite } from '@electric-sql/pglite';
import { serve } from '../../test/support/worker.js';
import { listen } from './listen.js';

serve({
  async start(): Promise<string> {
    const database = await PGlite.create();
    async function answer(line: string): Promise<unknown> {
      // Reads the sockets first. Otherwise queries would queue by connection, and not in order of arrival.
      await nextTurn();
      try {
        return await database.query(...(JSON.parse(line) as [sql: string, values: unknown[]]));
      } catch (error) {
        return { error: String(error) };
      }
    }
    let queue: Promise<unknown> = Promise.resolve();
    const server = createServer({ noDelay: true }, (socket) => {
      const lines = createInterface(socket).on('error', () => socket.destroy());
      lines.on('line', (line) => {
        queue = queue.then(async () => socket.write(`${JSON.stringify(await answer(line))}\n`));
      });
    });
    return listen(server, 'pglite');
  },
});
