/** Every value names its id, so that each result can be checked against the key that was asked for. */
export interface Value {
  id: number;
}

export interface Product extends Value {
  sku: string;
  name: string;
  price: number;
  currency: string;
  inStock: boolean;
  tags: string[];
  seller: { id: number; name: string };
  rating: number;
}

export interface Page extends Value {
  rows: object[];
}

/** About 200 B as JSON, with an array and an object inside. */
export function product(id: number): Product {
  return {
    id,
    sku: `SKU-${100_000 + id}`,
    name: `Stainless steel kettle ${id}`,
    price: 19.99 + (id % 50),
    currency: 'EUR',
    inStock: id % 7 !== 0,
    tags: ['kitchen', 'sale'],
    seller: { id: id % 100, name: 'Northwind Traders' },
    rating: 4.5,
  };
}

/** A flat database row of about 200 B. */
export function order(id: number): Value & Record<string, unknown> {
  return {
    id,
    customerId: id % 977,
    email: `customer${id}@example.com`,
    status: 'shipped',
    total: 42.5 + (id % 90),
    currency: 'EUR',
    paid: true,
    coupon: null,
    address: `${id % 200} Harbour Street, Rotterdam`,
    placedOn: '2026-03-14',
  };
}

/** Makes query results of `length` rows. */
export function page(length: number, row: (id: number) => object = order): (id: number) => Page {
  return (id) => ({ id, rows: Array.from({ length }, (_, at) => row(id + at)) });
}

/** Pages of 100 rows from eight different queries. Past four shapes V8 copies an object the slow way. */
export const mixedPage = (id: number): Page => page(100, (row) => ({ ...order(row), [`column${id % 8}`]: row }))(id);

export const copyProduct = (value: Product): Product => ({
  ...value,
  tags: value.tags.slice(),
  seller: { ...value.seller },
});

export const copyPage = (value: Page): Page => ({ ...value, rows: value.rows.map((row) => ({ ...row })) });

/** About 20 B. */
export const tiny = (id: number): Value & { stock: number } => ({ id, stock: id % 90 });

const dayOf = (id: number): Date => new Date(1_770_000_000_000 + id * 1000);

export const datedOrder = (id: number): Value & Record<string, unknown> => ({
  ...order(id),
  placedOn: dayOf(id),
  shippedOn: dayOf(id + 90_000),
});

/** As an ORM's entity. */
export class Order {
  constructor(id: number) {
    Object.assign(this, datedOrder(id));
  }
}

const shapes: ((id: number) => Value)[] = [
  product,
  order,
  tiny,
  (id) => ({ id, email: `user${id}@example.com`, roles: ['buyer'], profile: { locale: 'nl', theme: 'dark' } }),
  (id) => ({ id, items: [id, id + 1].map((sku) => ({ sku, quantity: 2 })), total: 31.5 }),
  (id) => ({ id, title: `Caring for kettle ${id}`, body: 'Descale it monthly. '.repeat(8), draft: false }),
  (id) => ({ id, flags: { search: true, checkout: id % 2 === 0 }, limits: { daily: 100, burst: 10 } }),
  (id) => ({ id, base: 'EUR', rates: [1.08, 0.85, 161.2, 0.94], source: null }),
];

/** Small values of eight shapes, as one app's cache holds. Code that is fast for one shape only shows here. */
export const mixed = (id: number): Value => (shapes[id % shapes.length] as (id: number) => Value)(id);

const datedShapes: ((id: number) => Value)[] = [
  (id) => ({ ...product(id), updatedAt: dayOf(id) }),
  datedOrder,
  (id) => ({ id, email: `user${id}@example.com`, roles: ['buyer'], profile: { locale: 'nl' }, seenAt: dayOf(id) }),
  (id) => ({ id, title: `Caring for kettle ${id}`, body: 'Descale it monthly. '.repeat(8), publishedAt: dayOf(id) }),
];

/** Rows of four shapes with Dates. Every tenth value is a list of 20 rows of one shape. */
export function serviceValue(id: number): Value {
  const row = datedShapes[(id + Math.floor(id / 10)) % datedShapes.length] as (id: number) => Value;
  return id % 10 === 0 ? page(20, row)(id) : row(id);
}
