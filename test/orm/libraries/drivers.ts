import mysql from 'mysql2/promise';
import pg from 'pg';
import postgres from 'postgres';

const COLUMNS = `9007199254740993::bigint AS big, 19.990::numeric AS price, '{"a": [1, null]}'::jsonb AS doc,
  '2027-01-05 07:00+00'::timestamptz AS at, '\\x00ff'::bytea AS bytes, '{1,2}'::int[] AS list, point(1, 2) AS place,
  'NaN'::float AS nan, '字' AS "$", '1 year 2 mons -3 days 04:05:06.789'::interval AS span`;
const SPANS = ['0', '1 day', '-1 hour -0.5 sec', '10 sec', '10.25 sec', '0.000001 sec', '3 years 100 min'];
const MYSQL_COLUMNS = `9007199254740993 AS big, 19.990 AS price, JSON_OBJECT('a', 1) AS doc, x'00ff' AS bytes,
  TIMESTAMP '2027-01-05 07:00:00' AS at, POINT(1, 2) AS place, TIME '04:05:06' AS span, s.seq FROM seq_1_to_2 s`;

const spansOf = (rows) => rows.map(({ span }) => [span.toPostgres(), span.toISO(), span.toISOString(), span.days]);
const columnOf = (column) => [column.name, column.table, column.orgTable, column.schema, column.type, column.flags];
const plain = (object) => ({ ...object });

export async function open(urls) {
  const pool = new pg.Pool({ connectionString: urls.postgres });
  const sql = postgres(urls.postgres, { types: { bigint: postgres.BigInt } });
  const my = mysql.createPool({ uri: urls.mariadb, supportBigNumbers: true });
  const ofPg = ({ command, rowCount, oid, rows, fields }) => ({
    command,
    rowCount,
    oid,
    rows,
    fields: fields.map(plain),
  });
  const ofMysql = ([rows, columns]) => [rows, columns.map(columnOf)];
  const cases = {
    'pg rows': { load: async () => (await pool.query(`SELECT ${COLUMNS}`)).rows, use: spansOf },
    'pg intervals': {
      load: async () => (await pool.query('SELECT unnest($1::interval[]) AS span', [SPANS])).rows,
      use: spansOf,
    },
    'pg result': { load: () => pool.query(`SELECT ${COLUMNS}`), fields: ofPg },
    'pg results as arrays': {
      load: () => pool.query({ text: 'SELECT 1 AS a; SELECT 2 WHERE false', rowMode: 'array' }),
      fields: (results) => results.map(ofPg),
    },
    'postgres.js result': {
      load: () => sql`SELECT ${sql.unsafe(COLUMNS)} WHERE ${1} = 1`,
      use: (rows) => [
        [rows.count, rows.command, rows.statement.string, Object.keys(rows), rows.map((row) => row.big)],
        [rows.columns, rows.statement.columns].map((columns) => columns.map(({ name, type }) => [name, type])),
      ],
    },
    'postgres.js values': { load: () => sql`SELECT 1, 'a'`.values(), use: (rows) => rows.count },
    'postgres.js no rows': { load: () => sql`SELECT 1 WHERE false`, use: (rows) => rows.count },
    'mysql2 query': { load: () => my.query(`SELECT ${MYSQL_COLUMNS}`), fields: ofMysql },
    'mysql2 execute': { load: () => my.execute(`SELECT ${MYSQL_COLUMNS}`), fields: ofMysql },
    'mysql2 header': { load: () => my.query('DO 1'), fields: ([header, columns]) => [plain(header), columns] },
  };
  return { types: [], cases, close: () => Promise.all([pool.end(), sql.end(), my.end()]) };
}
