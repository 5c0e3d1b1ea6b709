import { createRequire } from 'node:module';
import { prismaTypes } from 'herdgate/orm';

export async function open(urls) {
  const require = createRequire(new URL('../prisma/package.json', import.meta.url));
  const { Prisma, PrismaClient } = require('@prisma/client');
  const { PrismaPg } = require('@prisma/adapter-pg');
  const db = new PrismaClient({ adapter: new PrismaPg({ connectionString: urls.postgres }) });
  const computing = db.$extends({
    result: {
      customer: { name: { needs: { first: true, last: true }, compute: ({ first, last }) => `${first} ${last}` } },
      order: { cents: { needs: { total: true }, compute: ({ total }) => total.times(100) } },
    },
  });
  const query = { where: { id: 9007199254740993n }, include: { orders: { orderBy: { id: 'asc' } } } };
  const totals = ({ orders }) => orders.map(({ total }) => [total.plus(1).toFixed(2), total instanceof Prisma.Decimal]);
  // Such a row is a proxy, which prints as the row without its computed fields.
  const read = (row) => Object.fromEntries(Object.entries(row));
  const cases = {
    relations: { load: () => db.customer.findUnique(query), use: totals },
    'computed fields': {
      load: () => computing.customer.findUnique(query),
      fields: (customer) => ({ ...read(customer), orders: customer.orders.map(read) }),
      use: (customer) => [customer.name, customer.orders[0].cents.toNumber(), totals(customer)],
    },
    aggregate: { load: () => db.order.aggregate({ _sum: { total: true }, _count: true }) },
    raw: { load: () => db.$queryRaw`SELECT count(*), 1.50::numeric AS price, now()::date AS day FROM "Order"` },
  };
  async function seed() {
    await db.$executeRaw`CREATE TABLE "Customer" (id bigint PRIMARY KEY, first text, last text, avatar bytea, profile jsonb)`;
    await db.$executeRaw`CREATE TABLE "Order" (id int PRIMARY KEY, total numeric, "placedAt" timestamp, "customerId" bigint)`;
    const create = ['19.99', '0.100000000000000000001'].map((total, id) => ({ id, total, placedAt: new Date(id) }));
    const fields = { first: 'A', last: 'B', avatar: Uint8Array.of(1), profile: { $: [1, { v: null }] } };
    await db.customer.create({ data: { ...query.where, ...fields, orders: { create } } });
  }
  return {
    types: prismaTypes(Prisma),
    cases,
    seed,
    db,
    listed: [Prisma.Decimal],
    notFound: () => db.order.findUniqueOrThrow({ where: { id: 404 } }),
    close: () => db.$disconnect(),
  };
}
