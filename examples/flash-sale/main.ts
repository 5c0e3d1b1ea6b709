// Four processes sell the same stock from PostgreSQL, once with each strategy of strategies.ts.
//
//   npm run example:flash-sale -- [--units 1000] [--work-ms 5] [--postgres URL] [--redis URL]
//
// Without --postgres it starts a server of its own. With --redis the locks live there, and the stock stays in SQL.
import { type ChildProcess, fork } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { parseArgs } from 'node:util';
import pg from 'pg';
import { startPostgres } from '../../test/support/postgres.js';
import type { Sale, Takings } from './seller.js';
import { type StrategyName, strategies } from './strategies.js';

const PROCESSES = 4;

const { values: args } = parseArgs({
  options: {
    units: { type: 'string', default: '1000' },
    'work-ms': { type: 'string', default: '5' },
    postgres: { type: 'string' },
    redis: { type: 'string' },
  },
});
const units = Number(args.units);
const workMs = Number(args['work-ms']);
if (!Number.isInteger(units) || units < 1) throw new Error(`--units must be a whole number from 1, not ${args.units}`);
if (!(workMs >= 0)) throw new Error(`--work-ms must be a number from 0, not ${args['work-ms']}`);

const server = args.postgres ? undefined : await startPostgres({ durable: true });
const url = args.postgres ?? server?.url;
const db = new pg.Pool({ connectionString: url });
const table = `flash_sale_${randomBytes(4).toString('hex')}`;
const env = { ...process.env, SALE_POSTGRES: url, SALE_REDIS: args.redis, SALE_TABLE: table };
const sellers = Array.from({ length: PROCESSES }, () => fork(new URL('seller.ts', import.meta.url), { env }));

function reply<T>(seller: ChildProcess): Promise<T> {
  return new Promise((resolve, reject) => {
    seller.once('message', resolve).once('exit', () => reject(new Error('A seller failed')));
  });
}

async function runSale(strategy: StrategyName): Promise<void> {
  await db.query(`TRUNCATE ${table}`);
  await db.query(`INSERT INTO ${table} SELECT n, ($1 + n) / $2::int FROM generate_series(0, $2 - 1) AS n`, [
    units,
    strategies[strategy].segments,
  ]);
  // Twice as many customers as units.
  const sale: Sale = { strategy, customers: Math.ceil((units * 2) / PROCESSES), workMs };
  for (const seller of sellers) seller.send(sale);
  const takings = await Promise.all(sellers.map((seller) => reply<Takings>(seller)));
  const sold = takings.reduce((sum, { sold }) => sum + sold, 0);
  const perSecond = Math.round((sold * 1000) / Math.max(...takings.map(({ ms }) => ms)));
  const { rows } = await db.query(`SELECT sum(units) AS left FROM ${table}`);
  printRow(strategy, sold, Math.max(0, sold - units), rows[0].left, perSecond);
}

function printRow(name: string, ...cells: (string | number)[]): void {
  console.log(name.padEnd(14) + cells.map((cell) => String(cell).padStart(12)).join(''));
}

try {
  await Promise.all([
    db.query(
      `CREATE TABLE ${table} (segment int PRIMARY KEY, units int, version int DEFAULT 0, fence bigint DEFAULT 0)`,
    ),
    ...sellers.map(reply),
  ]);
  const where = args.redis ? 'Redis' : 'PostgreSQL';
  console.log(`${PROCESSES} processes sell ${units} units. A sale takes ${workMs} ms. The locks are in ${where}.\n`);
  printRow('strategy', 'sold', 'oversold', 'in stock', 'sales/s');
  for (const strategy of Object.keys(strategies)) await runSale(strategy as StrategyName);
} finally {
  for (const seller of sellers) seller.kill();
  await db.query(`DROP TABLE IF EXISTS ${table}, ${table}_locks`);
  await db.end();
  await server?.stop();
}
