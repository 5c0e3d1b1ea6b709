// Four ways to sell one unit. Each reads the stock, does the guarded work, and writes the stock back.
import { setTimeout as sleep } from 'node:timers/promises';
import { CONFLICT, type Lease, type Locks, retryOnConflict } from 'herdgate/lock';
import type { Pool } from 'pg';

export interface Shop {
  db: Pool;
  locks: Locks;
  /** Has a row for each segment of the stock. */
  table: string;
  /** How long the guarded work takes, standing in for a price check or a payment. */
  workMs: number;
  /** The segments that this process has found empty. */
  empty: Set<number>;
}

interface Strategy {
  segments: number;
  /** False if the stock is sold out. */
  sell(shop: Shop): Promise<boolean>;
}

const SEGMENTS = 10;

async function readStock(shop: Shop, segment: number): Promise<{ units: number; version: number }> {
  const { rows } = await shop.db.query(`SELECT units, version FROM ${shop.table} WHERE segment = $1`, [segment]);
  if (rows[0].units === 0) shop.empty.add(segment);
  return rows[0];
}

async function sellLocked(shop: Shop, segment: number, { fence }: Lease): Promise<boolean> {
  const { units } = await readStock(shop, segment);
  if (units === 0) return false;
  await sleep(shop.workMs);
  // The fence turns away a holder that was paused past its lease, once a later holder has written.
  const { rowCount } = await shop.db.query(
    `UPDATE ${shop.table} SET units = $2, fence = $3 WHERE segment = $1 AND fence < $3`,
    [segment, units - 1, fence],
  );
  if (rowCount === 0) throw new Error('The lock was lost, so the sale was refused');
  return true;
}

export const strategies = {
  'no lock': {
    segments: 1,
    async sell(shop) {
      const { units } = await readStock(shop, 0);
      if (units === 0) return false;
      await sleep(shop.workMs);
      // The bug: others have sold from the same reading.
      await shop.db.query(`UPDATE ${shop.table} SET units = $1`, [units - 1]);
      return true;
    },
  },

  'one lock': {
    segments: 1,
    sell: (shop) => shop.locks.withLock('stock', (lease) => sellLocked(shop, 0, lease)),
  },

  'ten segments': {
    segments: SEGMENTS,
    async sell(shop) {
      const sellFrom = (segment: number, lease: Lease) => sellLocked(shop, segment, lease);
      // An empty segment is not an empty shop: move on until all of them are.
      while (shop.empty.size < SEGMENTS) {
        if (await shop.locks.withSegment('stock', SEGMENTS, sellFrom, { skip: shop.empty })) return true;
      }
      return false;
    },
  },

  optimistic: {
    segments: 1,
    sell: (shop) =>
      retryOnConflict(
        async () => {
          const { units, version } = await readStock(shop, 0);
          if (units === 0) return false;
          await sleep(shop.workMs);
          const { rowCount } = await shop.db.query(
            `UPDATE ${shop.table} SET units = $1, version = version + 1 WHERE version = $2`,
            [units - 1, version],
          );
          return rowCount === 1 || CONFLICT;
        },
        // All buyers want one row, which is the worst case for this strategy.
        { attempts: 10_000 },
      ),
  },
} satisfies Record<string, Strategy>;

export type StrategyName = keyof typeof strategies;
