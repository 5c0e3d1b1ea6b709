// Four processes sell the same stock from PostgreSQL, once with each strategy of strategies.ts.
import { fork } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import pg from 'pg';
import type { Sale, Takings } from './seller.js';
import { type StrategyName, strategies } from './strategies.js';
import { printRow, reply } from './support.js';

interface Settings {
  units: number;
  workMs: number;
  postgres: string;
  redis: string | undefined;
}

const PROCESSES = 4;

export async function compareStrategies({ units, workMs, postgres, redis }: Settings): Promise<void> {
  const db = new pg.Pool({ connectionString: postgres });
  const table = `flash_sale_${randomBytes(4).toString('hex')}`;
  const env = { ...process.env, SALE_POSTGRES: postgres, SALE_REDIS: redis, SALE_TABLE: table };
  const sellers = Array.from({ length: PROCESSES }, () => fork(new URL('seller.ts', import.meta.url), { env }));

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

  try {
    await Promise.all([
      db.query(
        `CREATE TABLE ${table} (segment int PRIMARY KEY, units int, version int DEFAULT 0, fence bigint DEFAULT 0)`,
      ),
      ...sellers.map(reply),
    ]);
    const where = redis ? 'Redis' : 'PostgreSQL';
    console.log(`${PROCESSES} processes sell ${units} units. A sale takes ${workMs} ms. The locks are in ${where}.\n`);
    printRow('strategy', 'sold', 'oversold', 'in stock', 'sales/s');
    for (const strategy of Object.keys(strategies)) await runSale(strategy as StrategyName);
    console.log();
  } finally {
    for (const seller of sellers) seller.kill();
    await db.query(`DROP TABLE IF EXISTS ${table}, ${table}_locks`);
    await db.end();
  }
}
