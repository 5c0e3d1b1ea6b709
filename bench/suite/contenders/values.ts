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

export const copyProduct = (value: Product): Product => ({
  ...value,
  tags: value.tags.slice(),
  seller: { ...value.seller },
});

export const copyPage = (value: Page): Page => ({ ...value, rows: value.rows.map((row) => ({ ...row })) });
