// The whole sale, with one lock and then with ten segments. In each, a buyers' process and a consumer are killed.
import { type ChildProcess, fork } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import pg from 'pg';
import { printRow, reply } from '../support.js';
import { prepareOrders } from './orders.js';
import { Stock } from './stock.js';
import type { Task } from './worker.js';

interface Settings {
  units: number;
  workMs: number;
  postgres: string;
  redis: string;
}

const BUYERS = 3;

export async function runSales(settings: Settings): Promise<void> {
  console.log(
    `${BUYERS} processes reserve ${settings.units} units, and consumers write the orders. One of each is killed.\n`,
  );
  printRow('locks', 'paid', 'in stock', 'oversold', 'lost', 'expired', 'killed', 'orders/s');
  await runSale('one lock', 1, settings);
  await runSale('ten segments', 10, settings);
}

async function runSale(title: string, segments: number, settings: Settings): Promise<void> {
  const { units, postgres, redis } = settings;
  const db = new pg.Pool({ connectionString: postgres });
  const stock = new Stock(new Redis(redis), `flash_sale_${randomBytes(4).toString('hex')}`);
  const env = { ...process.env, SALE_POSTGRES: postgres, SALE_REDIS: redis };
  // The buyers' processes, a spare one, and two consumers.
  const workers = Array.from({ length: BUYERS + 3 }, () => fork(new URL('worker.ts', import.meta.url), { env }));
  try {
    await Promise.all([
      ...workers.map(reply),
      prepareOrders(db, stock),
      stock.fill(Array.from({ length: segments }, (_, at) => Math.floor((units + at) / segments))),
    ]);
    const seconds = await sell(stock, workers, settings);
    const { paid, inStock, expired, orders, lost } = await audit(db, stock, units);
    const killed = workers.filter(({ signalCode }) => signalCode === 'SIGKILL').length;
    printRow(title, paid, inStock, Math.max(0, paid - units), lost, expired, killed, Math.round(orders / seconds));
  } finally {
    await Promise.all(workers.map((worker) => worker.kill() && once(worker, 'exit')));
    await Promise.all([db.query(`DROP TABLE IF EXISTS ${stock.name}`), stock.remove()]);
    await Promise.all([db.end(), stock.redis.quit()]);
  }
}

/** Resolves, once every order is settled and written, to the seconds that it took to sell out. */
async function sell(stock: Stock, workers: ChildProcess[], { units, workMs }: Settings): Promise<number> {
  const [doomedConsumer, consumer, spare, doomedBuyers, ...buyers] = workers as [
    ChildProcess,
    ChildProcess,
    ChildProcess,
    ChildProcess,
  ];
  const sale = stock.name;
  const consume = (worker: ChildProcess, crashes = false): boolean =>
    worker.send({ role: 'consumer', sale, crashes } satisfies Task);
  const buy = (worker: ChildProcess, customers: string, crashAfter?: number): Promise<unknown> => {
    worker.send({ role: 'buyers', sale, customers, workMs, crashAfter } satisfies Task);
    return reply(worker);
  };

  const start = performance.now();
  consume(doomedConsumer, true);
  doomedConsumer.once('exit', () => consumer.connected && consume(consumer));
  await Promise.all([
    // The customers of the process that died send their orders again, with the same ids.
    buy(doomedBuyers, 'first', units / 10).catch(() => buy(spare, 'first')),
    ...buyers.map((worker, at) => buy(worker, `other${at}`)),
  ]);
  const seconds = (performance.now() - start) / 1000;

  const { redis } = stock;
  while ((await redis.exists(stock.key('unpaid'))) || (await redis.xlen(stock.key('events')))) {
    if (!consumer.connected) throw new Error('The consumer failed');
    await sleep(20);
  }
  return seconds;
}

/** `lost` counts the units that are neither paid for nor in stock, and the reservations without a row. */
async function audit(db: pg.Pool, stock: Stock, units: number) {
  const { rows } = await db.query(`
    SELECT count(*)::int AS written, count(*) FILTER (WHERE status = 'expired')::int AS expired,
      coalesce(sum(quantity) FILTER (WHERE status = 'paid'), 0)::int AS paid
    FROM ${stock.name}`);
  const { written, expired, paid }: { written: number; expired: number; paid: number } = rows[0];
  const inStock = (await stock.levels()).reduce((total, count) => total + count, 0);
  const orders = await stock.redis.hlen(stock.key('orders'));
  return { paid, inStock, expired, orders, lost: Math.abs(units - paid - inStock) + Math.abs(orders - written) };
}
