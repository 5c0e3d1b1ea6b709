import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import pg from 'pg';

/** What the demonstration needs of a database client. */
export interface Connection {
  query(sql: string, values?: unknown[]): Promise<{ rows: unknown[] }>;
  end(): Promise<void>;
}

export function connectPostgres(url: string, applicationName: string): Connection {
  const pool = new pg.Pool({
    connectionString: url,
    application_name: applicationName,
    connectionTimeoutMillis: 10_000,
  });
  // An idle connection that breaks is replaced; a query that fails reports for itself.
  return pool.on('error', () => {});
}

/**
 * One connection carries all of a process's queries. With one each, a busy PGlite would accept them late, and the
 * variants that query most would look slower than they are.
 */
export function connectPglite(url: string): Connection {
  const { hostname, port } = new URL(url);
  const socket = connect({ host: hostname, port: Number(port), noDelay: true });
  // A broken connection ends the answers, and so fails the queries.
  socket.on('error', () => {});
  const answers = createInterface(socket)[Symbol.asyncIterator]();
  return {
    async query(sql, values) {
      socket.write(`${JSON.stringify([sql, values])}\n`);
      const { value, done } = await answers.next();
      const answer = done ? { error: 'PGlite has exited' } : JSON.parse(value);
      if (answer.error) throw new Error(answer.error);
      return answer;
    },
    end: async () => void socket.destroy(),
  };
}
