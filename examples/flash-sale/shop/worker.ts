// One process of the shop. sale.ts tells it to serve buyers or to write orders.
import { setTimeout as sleep } from 'node:timers/promises';
import { createLocks } from 'herdgate/lock';
import { redisStore } from 'herdgate/lock/redis';
import { Redis } from 'ioredis';
import pg from 'pg';
import { reserve, type Shop } from './checkout.js';
import { writeOrders } from './orders.js';
import { Stock } from './stock.js';

export type Task = { sale: string } & (
  | { role: 'buyers'; customers: string; workMs: number; crashAfter: number | undefined }
  | { role: 'consumer'; crashes: boolean }
);

const CUSTOMERS_AT_ONCE = 8;
const PAY_MS = 500;

const redis = new Redis(process.env.SALE_REDIS as string);
const db = new pg.Pool({ connectionString: process.env.SALE_POSTGRES });
// A crash holds up its segments for one lease, so it is short. The fences make that safe.
const locks = createLocks({ store: redisStore(redis), leaseMs: 250, waitMs: 60_000 });

const crash = (): void => void process.kill(process.pid, 'SIGKILL');

/** Every tenth customer wants three units, and one in twenty never pays. It ends when not one unit is left. */
async function serveBuyers(shop: Shop, customers: string, crashAfter?: number): Promise<void> {
  let next = 0;
  const serve = async (): Promise<void> => {
    for (;;) {
      const number = next++;
      const order = { id: `${customers}-${number}`, quantity: number % 10 === 9 ? 3 : 1 };
      const isReserved = await reserve(shop, order);
      // Between a reservation and its payment, while the other customers of this process hold locks.
      if (crashAfter !== undefined && (number >= crashAfter || !isReserved)) crash();
      if (isReserved && number % 20 !== 1) await shop.stock.pay(order.id);
      if (!isReserved && order.quantity === 1) return;
    }
  };
  await Promise.all(Array.from({ length: CUSTOMERS_AT_ONCE }, serve));
}

/** If it crashes, it does so at the worst moment: its rows are written, and its events not yet confirmed. */
async function consume(stock: Stock, crashes: boolean): Promise<never> {
  for (;;) {
    await stock.returnUnpaid();
    await writeOrders(db, stock, `consumer-${process.pid}`, crashes ? crash : undefined);
    await sleep(20);
  }
}

await locks.withLock('warm-up', () => {});
process.on('message', async (task: Task) => {
  const stock = new Stock(redis, task.sale);
  if (task.role === 'consumer') return consume(stock, task.crashes);
  const shop = { stock, locks, workMs: task.workMs, payMs: PAY_MS };
  await serveBuyers(shop, task.customers, task.crashAfter);
  process.send?.('sold out');
});
process.on('disconnect', () => process.exit());
process.send?.('ready');
