import { PGlite } from '@electric-sql/pglite';
import pg from 'pg';

const url = process.env.DATABASE_URL;
const client = url ? new pg.Pool({ connectionString: url }).on('error', console.error) : new PGlite();

/** PostgreSQL: the server at DATABASE_URL, or else one embedded in this process. */
export const db = {
  /** How many statements have reached the database. */
  queries: 0,
  async query(sql: string, ...values: unknown[]): Promise<unknown[]> {
    db.queries++;
    return (await (client instanceof PGlite ? client.query(sql, values) : client.query(sql, values))).rows;
  },
  close: (): Promise<void> => (client instanceof PGlite ? client.close() : client.end()),
};

/** The queries that the Express, Fastify and Hono shops have in common. */
export const shop = {
  product: async (id: unknown): Promise<unknown> =>
    (await db.query('SELECT * FROM express_products WHERE id = $1', id))[0],
  orders: (customer: unknown): Promise<unknown[]> =>
    db.query('SELECT product FROM express_orders WHERE customer = $1 ORDER BY id', customer),
  /** False if there is no such product. */
  async buy(customer: unknown, id: unknown): Promise<boolean> {
    const sql =
      'INSERT INTO express_orders (customer, product) SELECT $1, id FROM express_products WHERE id = $2 RETURNING id';
    return (await db.query(sql, customer, id)).length > 0;
  },
};

await db.query('CREATE TABLE IF NOT EXISTS express_products (id int PRIMARY KEY, name text, price int)');
await db.query('CREATE TABLE IF NOT EXISTS express_orders (id serial PRIMARY KEY, customer text, product int)');
await db.query(`INSERT INTO express_products
  SELECT n, 'Product ' || n, n * 100 FROM generate_series(1, 50) AS n ON CONFLICT DO NOTHING`);
db.queries = 0;
