// The embedded database. PGlite blocks its event loop while it works, so it has a process of its own.
import { json } from 'node:stream/consumers';
import { PGlite } from '@electric-sql/pglite';
import { serve } from '../../test/support/worker.js';
import { listen } from './listen.js';

serve({
  async start(): Promise<string> {
    const database = await PGlite.create();
    return listen(async (request, response) => {
      try {
        const { sql, values } = (await json(request)) as { sql: string; values: unknown[] };
        response.end(JSON.stringify((await database.query(sql, values)).rows));
      } catch (error) {
        response.writeHead(500).end(String(error));
      }
    });
  },
});
