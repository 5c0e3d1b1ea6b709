// The shop's tables and its one expensive query, on PostgreSQL or on the embedded PGlite.
import pg from 'pg';
import { type Connection, connectPglite, connectPostgres } from './connection.js';

export const HOT_PRODUCTS = [1, 2, 3];
export const ORDERS = 60_000;

/** One row of the log that the database keeps. Times are in milliseconds, on the database's clock. */
export interface LoggedQuery {
  product: number;
  arrived: number;
  finished: number;
}

export class Database {
  readonly #schema: string;
  readonly #isEmbedded: boolean;
  readonly #connection: Connection;

  /** Everything that it creates is in `schema`, a name that no other run has. */
  constructor(url: string, schema: string) {
    this.#schema = pg.escapeIdentifier(schema);
    this.#isEmbedded = url.startsWith('pglite:');
    this.#connection = this.#isEmbedded ? connectPglite(url) : connectPostgres(url, schema);
  }

  createSchema(): Promise<unknown> {
    return this.#query(`create schema ${this.#schema}`);
  }

  async seed(): Promise<void> {
    await this.#query(`
      create table ${this.#schema}.orders as
      select n % 6 as product, n * 37 % 9973 as customer, 500 + n * 7919 % 4501 as cents
      from generate_series(1, ${ORDERS}) as n`);
    await this.#query(`
      create table ${this.#schema}.queries (variant text, product int, arrived timestamptz, finished timestamptz)`);
  }

  /** A product's sales figures, from a scan and two sorts. The same statement logs that it ran. */
  async product(id: number, variant: string): Promise<unknown> {
    // PGlite has one session and cannot see its own queue. It shares this machine's clock, so it is told the time.
    const sentAt = this.#isEmbedded ? new Date() : null;
    const [product] = await this.#query(
      `with sales as (
         select $1::int as id, count(distinct customer)::int as customers, sum(cents)::int as revenue,
           percentile_disc(0.5) within group (order by cents) as median
         from ${this.#schema}.orders where product = $1 % 6
       ), logged as (
         insert into ${this.#schema}.queries
         select $2, id, coalesce($3, statement_timestamp()), clock_timestamp() from sales
       )
       select * from sales`,
      [id, variant, sentAt],
    );
    return product;
  }

  /** The cheapest query there is. */
  time(): Promise<unknown> {
    return this.#query('select now()');
  }

  /** A variant's queries, in order of arrival. */
  log(variant: string): Promise<LoggedQuery[]> {
    return this.#query(
      `select product, floor(extract(epoch from arrived) * 1000)::float8 as arrived,
         floor(extract(epoch from finished) * 1000)::float8 as finished
       from ${this.#schema}.queries where variant = $1 order by arrived`,
      [variant],
    );
  }

  /** Ends this run's other sessions first: one that is in the middle of a query could deadlock with the drop. */
  async dropSchema(): Promise<void> {
    await this.#query(
      `select pg_terminate_backend(pid) from pg_stat_activity
       where '"' || application_name || '"' = $1 and pid <> pg_backend_pid()`,
      [this.#schema],
    );
    await this.#query(`drop schema ${this.#schema} cascade`);
  }

  close(): Promise<void> {
    return this.#connection.end();
  }

  async #query<Row>(sql: string, values: unknown[] = []): Promise<Row[]> {
    return (await this.#connection.query(sql, values)).rows as Row[];
  }
}
