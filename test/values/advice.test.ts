// Each error about a value, and what its advice tells the user to do.
import { Temporal } from '@js-temporal/polyfill';
import { Connection, DatabaseDriver, EntitySchema, MikroORM, NotFoundError, Platform, wrap } from '@mikro-orm/core';
import { ObjectId } from 'bson';
import { Decimal } from 'decimal.js';
import { createCache } from 'herdgate';
import { expect, test } from 'vitest';
import { isNotFound } from '../../src/cache-aside/values/not-found.js';

const codec = (type, encode, decode) => ({ name: 'Codec', type, encode, decode });
const CODEC = /Give it a codec in the cache's `types`, \{ name, type, encode, decode \}/;

class Customer {
  orders = [];
}
class Order {
  constructor(public customer?: Customer) {}
}
class Secret {
  #text = 's';
  toJSON() {
    return this.#text;
  }
}
const slots = new WeakMap();
const slotsOf = (owner) => slots.get(owner) ?? slots.set(owner, {}).get(owner);
class Money {
  currency = 'EUR';
  constructor(amount) {
    slotsOf(this).amount = amount;
  }
  get amount() {
    return slotsOf(this).amount;
  }
}
class Token {
  constructor(text) {
    slotsOf(this).text = text;
  }
  reveal() {
    return slotsOf(this).text;
  }
}
class Page {
  constructor() {
    Object.defineProperty(this, 'next', { value: () => 2 });
  }
}

const customer = new Customer();
customer.orders.push(new Order(customer));
let deep = {};
for (let depth = 0; depth < 600; depth++) deep = { deep };
const date = Temporal.PlainDate.from('2027-01-05');
const lazy = Object.defineProperty({ id: 1 }, 'total', { get: () => 2 });
const ownJson = Object.defineProperty({ id: 1 }, 'toJSON', { value: () => 'other' });
const match = /a/.exec('a');
const query = new (class Query extends Promise {})(() => {});

/** `types` are listed from the start. The advice leads to `fixed` in the value's place, or to `fixedTypes`. */
const CASES = {
  'an unlisted class': { value: new Order(), says: /value is an instance of Order\. List Order/, fixedTypes: [Order] },
  'private fields': {
    value: new Secret(),
    says: CODEC,
    fixedTypes: [
      codec(
        Secret,
        () => 0,
        () => new Secret(),
      ),
    ],
  },
  'an Error': { value: new Error('no'), says: CODEC, fixedTypes: [codec(Error, (error) => error.message, Error)] },
  'a Decimal': { value: new Decimal('0.1'), says: CODEC, fixedTypes: [codec(Decimal, String, Decimal)] },
  'a listed Decimal': {
    value: new Decimal(1),
    types: [Decimal],
    says: CODEC,
    fixedTypes: [codec(Decimal, String, Decimal)],
  },
  'an ObjectId': {
    value: new ObjectId(),
    says: CODEC,
    fixedTypes: [codec(ObjectId, String, (hex) => new ObjectId(hex))],
  },
  'a Temporal date': {
    value: date,
    says: CODEC,
    fixedTypes: [codec(Temporal.PlainDate, String, Temporal.PlainDate.from)],
  },
  'a listed Temporal date': {
    value: date,
    types: [Temporal.PlainDate],
    says: CODEC,
    fixedTypes: [codec(Temporal.PlainDate, String, Temporal.PlainDate.from)],
  },
  'a getter of hidden state': {
    value: new Money(5),
    types: [Money],
    says: CODEC,
    fixedTypes: [
      codec(
        Money,
        (money) => money.amount,
        (amount) => new Money(amount),
      ),
    ],
  },
  'only hidden state': {
    value: new Token('t'),
    types: [Token],
    says: CODEC,
    fixedTypes: [
      codec(
        Token,
        (token) => token.reveal(),
        (text) => new Token(text),
      ),
    ],
  },
  'a hidden function': {
    value: new Page(),
    types: [Page],
    says: /not enumerable and cannot be stored \(next\)\. Give it a codec/,
    fixedTypes: [
      codec(
        Page,
        () => 0,
        () => new Page(),
      ),
    ],
  },
  'a hidden getter': { value: lazy, says: /\(total\)\. Copy it with \{ \.\.\.object \}/, fixed: { ...lazy } },
  'a hidden toJSON': { value: ownJson, says: /\(toJSON\)\. Copy it/, fixed: { ...ownJson } },
  'a cycle through listed classes': {
    value: customer,
    types: [Customer, Order],
    says: /value\.orders\[0\]\.customer refers back to an object that contains it\. Remove the back-reference/,
    fixed: Object.assign(new Customer(), { orders: [new Order()] }),
  },
  'deep nesting': { value: deep, says: /nested more than 500 deep\. Flatten it/, fixed: Array(600).fill({}) },
  'a function': { value: { id: 1, run() {} }, says: /value\.run is a function\. Leave it out/, fixed: { id: 1 } },
  'a symbol key': { value: { id: 1, [Symbol('s')]: 1 }, says: /Leave that property out/, fixed: { id: 1 } },
  'a promise': { value: [Promise.resolve(1)], says: /is a Promise\. Await it/, fixed: [1] },
  'a query': { value: [query], says: /instance of Query\. Await it/, fixed: [1] },
  'an array with properties': { value: match, says: /Copy it with \[\.\.\.array\]/, fixed: [...match] },
  'an array with holes': { value: new Array(2), says: /Copy it with \[\.\.\.array\]/, fixed: [...new Array(2)] },
  'a Map with properties': {
    value: Object.assign(new Map(), { total: 1 }),
    says: /Put them beside it/,
    fixed: { map: new Map(), total: 1 },
  },
  'an inherited field': { value: Object.create({ id: 1 }), says: /Turn it into plain data/, fixed: { id: 1 } },
  'too much': { value: 'x'.repeat(2 ** 24), says: /Cache smaller parts/, fixed: 'x'.repeat(2 ** 23) },
};

const copyOf = async (value, types = []) => createCache({ types }).getOrRebuild('key', () => value);

test.each(Object.entries(CASES))('%s', async (_, { value, types, says, fixed = value, fixedTypes = types }) => {
  await expect(copyOf(value, types)).rejects.toThrow(says);
  const copy = await copyOf(fixed, fixedTypes);
  expect(copy).toStrictEqual(fixed);
  expect([JSON.stringify(copy), copy.amount, copy.reveal?.()]).toEqual([
    JSON.stringify(fixed),
    fixed.amount,
    fixed.reveal?.(),
  ]);
});

test('a MikroORM entity, listed or not', async () => {
  class Member {}
  const properties = { id: { type: 'number', primary: true }, password: { type: 'string', hidden: true } };
  // @mikro-orm/core has no driver of its own, and making an entity needs none.
  class NoDatabase extends DatabaseDriver {
    platform = new (class extends Platform {})();
    connection = new (class extends Connection {
      getDefaultClientUrl = () => 'none://127.0.0.1';
    })(this.config);
    constructor(config) {
      super(config, []);
    }
  }
  const entities = [new EntitySchema({ class: Member, properties })];
  const orm = MikroORM.initSync({
    driver: NoDatabase,
    dbName: 'none',
    entities,
    connect: false,
    allowGlobalContext: true,
  });
  const member = orm.em.create(Member, { id: 1, password: 'secret' });
  for (const types of [[], [Member]]) await expect(copyOf(member, types)).rejects.toThrow('wrap(entity).toObject()');
  expect(JSON.stringify(await copyOf(wrap(member).toObject()))).toBe(JSON.stringify(member));
  expect(isNotFound(NotFoundError.findOneFailed('Member', { id: 2 }))).toBe(true);
});

test('errors about the `types` option', async () => {
  expect(() => createCache({ types: [Secret] })).toThrow("List it as { name: 'Secret', type: Secret, encode, decode }");
  expect(
    await copyOf(new Secret(), [
      codec(
        Secret,
        () => 0,
        () => new Secret(),
      ),
    ]),
  ).toBeInstanceOf(Secret);

  const Other = class Order {};
  expect(() => createCache({ types: [Order, Other] })).toThrow('their own with { name, type }');
  expect(await copyOf(new Other(), [Order, { name: 'OtherOrder', type: Other }])).toBeInstanceOf(Other);
});
