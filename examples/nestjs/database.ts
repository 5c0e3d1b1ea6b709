import { PGlite } from '@electric-sql/pglite';
import { Injectable, type OnApplicationShutdown, type OnModuleInit } from '@nestjs/common';
import pg from 'pg';

const url = process.env.DATABASE_URL;

/** PostgreSQL: the server at DATABASE_URL, or else one embedded in this process. */
@Injectable()
export class Database implements OnModuleInit, OnApplicationShutdown {
  /** How many statements have reached the database. */
  queries = 0;
  readonly #client = url ? new pg.Pool({ connectionString: url }).on('error', console.error) : new PGlite();

  async query<Row>(sql: string, ...values: unknown[]): Promise<Row[]> {
    this.queries++;
    const client = this.#client;
    const { rows } = await (client instanceof PGlite ? client.query(sql, values) : client.query(sql, values));
    return rows as Row[];
  }

  async onModuleInit(): Promise<void> {
    await this.query(`CREATE TABLE IF NOT EXISTS nest_products
      (id int PRIMARY KEY, name text NOT NULL, price int NOT NULL, cost int NOT NULL, stock int NOT NULL)`);
    await this.query(`INSERT INTO nest_products
      SELECT n, 'Product ' || n, n * 100, n * 60, 10 FROM generate_series(1, 50) AS n ON CONFLICT DO NOTHING`);
    this.queries = 0;
  }

  onApplicationShutdown(): Promise<void> {
    return this.#client instanceof PGlite ? this.#client.close() : this.#client.end();
  }
}
