// Writing orders: a consumer copies the stream's events to PostgreSQL, outside every lock.
import type { Pool } from 'pg';
import type { Stock } from './stock.js';

type Entry = [entryId: string, fields: string[]];

const GROUP = 'orders';
const BATCH = 100;
/** An event that a consumer has had for this long without confirming it goes to another. */
const ABANDONED_MS = 500;

/** The table has the stock's name. */
export async function prepareOrders(db: Pool, stock: Stock): Promise<void> {
  await db.query(`CREATE TABLE ${stock.name} (id text PRIMARY KEY, quantity int NOT NULL, status text NOT NULL)`);
  await stock.redis.xgroup('CREATE', stock.key('events'), GROUP, 0, 'MKSTREAM');
}

/** Writes the next events and says how many there were. An event leaves the stream only after its row is committed. */
export async function writeOrders(
  db: Pool,
  stock: Stock,
  consumer: string,
  afterWrite = (): void => {},
): Promise<number> {
  const stream = stock.key('events');
  const entries = await nextEntries(stock, consumer);
  if (entries.length === 0) return 0;

  // The latest event of each order, sorted, so that two consumers lock their rows in one order.
  const latest = new Map(entries.map(([, [, id, , quantity, , status]]) => [id as string, { id, quantity, status }]));
  const rows = [...latest.keys()].sort().map((id) => latest.get(id));
  // The id is the primary key, and paid and expired are final. So an event that comes twice, or late, changes nothing.
  await db.query(
    `INSERT INTO ${stock.name} AS stored SELECT * FROM json_populate_recordset(null::${stock.name}, $1)
     ON CONFLICT (id) DO UPDATE SET status = excluded.status WHERE stored.status = 'reserved'`,
    [JSON.stringify(rows)],
  );
  afterWrite();
  const entryIds = entries.map(([entryId]) => entryId);
  await stock.redis
    .multi()
    .xack(stream, GROUP, ...entryIds)
    .xdel(stream, ...entryIds)
    .exec();
  return entries.length;
}

async function nextEntries(stock: Stock, consumer: string): Promise<Entry[]> {
  const { redis } = stock;
  const stream = stock.key('events');
  const [, abandoned] = await redis.xautoclaim(stream, GROUP, consumer, ABANDONED_MS, 0, 'COUNT', BATCH);
  if ((abandoned as Entry[]).length > 0) return abandoned as Entry[];
  const fresh = await redis.xreadgroup('GROUP', GROUP, consumer, 'COUNT', BATCH, 'STREAMS', stream, '>');
  return (fresh as [string, Entry[]][] | null)?.[0]?.[1] ?? [];
}
