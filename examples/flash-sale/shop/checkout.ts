// Reserving: the only step of the sale that takes a lock.
import { setTimeout as sleep } from 'node:timers/promises';
import { type Lease, LockLostError, type Locks } from 'herdgate/lock';
import type { Held, Order, Stock } from './stock.js';

export interface Shop {
  stock: Stock;
  locks: Locks;
  /** How long the work between reading and reserving takes, standing in for a price that depends on the stock. */
  workMs: number;
  /** How long a reservation waits for its payment. */
  payMs: number;
}

const sum = (counts: number[]): number => counts.reduce((total, count) => total + count, 0);

/** Resolves to false only if all segments together have too little. Repeating an order reserves nothing more. */
export async function reserve(shop: Shop, order: Order): Promise<boolean> {
  const { stock, locks } = shop;
  for (;;) {
    const [levels, isKnown] = await Promise.all([stock.levels(), stock.has(order.id)]);
    if (isKnown) return true;
    if (sum(levels) < order.quantity) return false;

    // The levels only say where to look. They are read again under the lock, and may have changed.
    const isTooLow = (segment: number): boolean => (levels[segment] as number) < order.quantity;
    const attempt = levels.every((_, segment) => isTooLow(segment))
      ? gatherAndReserve(shop, order, fullest(levels, order.quantity))
      : locks.withSegment(stock.name, levels.length, (segment, { fence }) => reserveIn(shop, order, [segment, fence]), {
          skip: isTooLow,
        });
    try {
      if (await attempt) return true;
    } catch (error) {
      // The reservation may or may not have been made. The next round finds out by the order's id.
      if (!(error instanceof LockLostError)) throw error;
    }
  }
}

async function reserveIn({ stock, workMs, payMs }: Shop, order: Order, held: Held): Promise<boolean> {
  if ((await stock.read(held)) < order.quantity) return false;
  await sleep(workMs);
  return stock.reserve(held, order, payMs);
}

/** The fewest segments that together have `quantity`. */
function fullest(levels: number[], quantity: number): number[] {
  const segments = [...levels.keys()].sort((a, b) => (levels[b] as number) - (levels[a] as number));
  const chosen: number[] = [];
  for (const segment of segments) {
    if (sum(chosen.map((at) => levels[at] as number)) < quantity) chosen.push(segment);
  }
  return chosen;
}

/** For an order that no segment can serve alone: moves the stock of the others into the first. */
function gatherAndReserve(shop: Shop, order: Order, segments: number[]): Promise<boolean> {
  const { stock, locks } = shop;
  const nameOf = (segment: number): string => `${stock.name}#${segment}`;
  // One call takes all the locks in sorted order, so two such orders cannot wait for each other.
  return locks.withLock(segments.map(nameOf), async (lease: Lease) => {
    const [target, ...sources] = segments.map((segment): Held => [segment, lease.fenceOf(nameOf(segment))]) as [
      Held,
      ...Held[],
    ];
    for (const source of sources) {
      const count = await stock.read(source);
      if (count > 0) await stock.move(source, target[0], count);
    }
    return reserveIn(shop, order, target);
  });
}
