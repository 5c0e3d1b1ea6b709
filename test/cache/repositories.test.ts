// needs: redis, postgres
// The recipes of docs/values.md, against the real libraries.
import { ObjectId } from 'bson';
import { Decimal } from 'decimal.js';
import { DataSource, EntitySchema } from 'typeorm';
import { expect, onTestFinished, test } from 'vitest';
import { useCaches } from '../support/caches.js';
import { startPostgres } from '../support/postgres.js';

const suite = useCaches();
const never = () => new Promise<never>(() => {});

const decimal = {
  name: 'Decimal',
  type: Decimal,
  encode: (value) => value.toJSON(),
  decode: (text) => new Decimal(text),
};
const objectId = {
  name: 'ObjectId',
  type: ObjectId,
  encode: (id) => id.toHexString(),
  decode: (hex) => new ObjectId(hex),
};

class Customer {
  declare name: string;
  greeting() {
    return `Hello, ${this.name}`;
  }
}
class Order {}

test('TypeORM entities come back as entities, with their relations, and can be saved', async () => {
  const postgres = await startPostgres();
  const id = { type: Number, primary: true, generated: true };
  const transformer = { to: (value) => value?.toString(), from: (text) => new Decimal(text) };
  const entities = [
    new EntitySchema({
      name: 'Customer',
      target: Customer,
      columns: { id, name: { type: String }, avatar: { type: 'bytea' } },
      relations: { orders: { type: 'one-to-many', target: 'Order', inverseSide: 'customer', cascade: true } },
    }),
    new EntitySchema({
      name: 'Order',
      target: Order,
      columns: { id, total: { type: 'numeric', transformer }, placedAt: { type: 'timestamptz', createDate: true } },
      relations: { customer: { type: 'many-to-one', target: 'Customer', inverseSide: 'orders' } },
    }),
  ];
  const db = await new DataSource({ type: 'postgres', url: postgres.url, entities, synchronize: true }).initialize();
  onTestFinished(() => db.destroy().then(postgres.stop));
  const customers = db.getRepository(Customer);
  await customers.save({ name: 'first', avatar: Buffer.from([1]), orders: [{ total: new Decimal('19.99') }] });
  const find = () => customers.findOne({ where: { id: 1 }, relations: { orders: true } });

  await expect((await suite.open()).getOrRebuild('customer:1', find)).rejects.toThrow(/instance of Customer.*types/);
  const types = [Customer, Order, decimal];
  await (await suite.open({ types })).getOrRebuild('customer:1', find);
  const customer = await (await suite.open({ types })).getOrRebuild('customer:1', never);
  expect(customer).toStrictEqual(await find());
  expect([customer.greeting(), customer.orders[0].total.times(100).toNumber()]).toEqual(['Hello, first', 1999]);

  customer.name = 'second';
  await db.manager.save(customer);
  expect((await find()).name).toBe('second');
});

test('Decimal and ObjectId work as values and as arguments', async () => {
  const open = async () => (await suite.open({ types: [decimal, objectId] })).wrap('price', load);
  let loads = 0;
  const load = (_id) => ({ _id, price: new Decimal('0.1').plus('1e-18'), load: ++loads });
  const id = new ObjectId();
  const first = await (await open())(id);
  const second = await (await open())(new ObjectId(id.toHexString()));
  expect([second._id.equals(id), second.price.equals(first.price), second.load]).toEqual([true, true, 1]);
});
