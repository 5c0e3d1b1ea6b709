import { mongooseTypes } from 'herdgate/orm';
import { Mongoose } from 'mongoose';

export async function open() {
  const db = new Mongoose({ autoCreate: false, autoIndex: false });
  const types = mongooseTypes(db);
  const { Schema, mongo } = db;
  const id = (number) => new mongo.ObjectId(String(number).padStart(24, '0'));
  const ref = (model) => ({ type: Schema.Types.ObjectId, ref: model });

  const Person = db.model(
    'Person',
    new Schema(
      { name: String, token: { type: String, default: 'unselected' } },
      {
        methods: {
          greet() {
            return `Hello, ${this.name}`;
          },
        },
      },
    ),
  );
  const schema = new Schema(
    {
      price: Schema.Types.Decimal128,
      count: BigInt,
      uuid: Schema.Types.UUID,
      bytes: Buffer,
      at: Date,
      code: { type: String, get: (text) => text?.toUpperCase() },
      tags: [String],
      labels: { type: Map, of: Number },
      free: Schema.Types.Mixed,
      place: { city: String },
      main: new Schema({ size: Number }),
      lines: [{ qty: Number, by: ref('Person') }],
      buyer: ref('Person'),
      fans: [ref('Person')],
    },
    { toJSON: { virtuals: true, getters: true } },
  );
  schema.virtual('units').get(function () {
    return this.lines?.reduce((sum, line) => sum + line.qty, 0);
  });
  schema.virtual('friends', { ref: 'Person', localField: 'fans', foreignField: '_id' });
  const Sale = db.model('Sale', schema);
  const Gift = Sale.discriminator('Gift', new Schema({ card: String }));

  const sale = () => ({
    _id: id(9),
    price: mongo.Decimal128.fromString('19.990'),
    count: mongo.Long.fromString('9007199254740993'),
    uuid: new mongo.UUID('09190f70-3d30-11e5-8814-0f4df9a59c41'),
    bytes: new mongo.Binary(Buffer.of(1, 2)),
    at: new Date(5),
    code: 'abc',
    tags: ['a'],
    labels: { a: 1 },
    free: { empty: {}, id: id(3) },
    place: { city: 'Oslo' },
    main: { _id: id(4), size: 1 },
    lines: [{ _id: id(5), qty: 2, by: id(1) }],
    buyer: id(1),
    fans: [id(1), id(2)],
  });
  // There is no MongoDB server here. This stands in for it, below Mongoose's own queries and `populate`.
  Person.collection.find = async (_filter, { projection }) => ({
    toArray: async () =>
      [1, 2].map((n) => ({ _id: id(n), name: `p${n}`, ...(projection?.name ? {} : { token: 't' }) })),
  });
  Person.collection.findOne = async () => null;

  const fields = (document) => [document.toObject({ minimize: false }), document.toJSON()];
  const state = (document) => [document.constructor.modelName, document.isNew, document.modifiedPaths()];
  const changed = (document) => [document.getChanges(), document.validateSync()];
  const documents = {
    hydrated: {
      load: () => Sale.hydrate(sale()),
      use(document) {
        const read = [state(document), document.units, document.labels.get('a'), document.lines.id(id(5)).qty];
        document.tags.push('b');
        document.lines[0].qty++;
        return [read, document.price.toString(), document.buyer.equals(id(1)), changed(document)];
      },
    },
    populated: {
      load: () => Sale.hydrate(sale()).populate([{ path: 'buyer', select: 'name' }, 'fans', 'lines.by', 'friends']),
      use(document) {
        const ids = ['buyer', 'fans', 'lines.by'].map((path) => String(document.populated(path)));
        const read = [
          state(document),
          ids,
          document.buyer.token,
          document.lines[0].by.greet(),
          document.friends[1].greet(),
        ];
        document.fans.push(id(7));
        return [read, changed(document), document.toObject({ depopulate: true })];
      },
    },
    'populated lean': { load: () => Sale.hydrate(sale()).populate({ path: 'buyer', options: { lean: true } }) },
    projected: { load: () => Person.hydrate({ _id: id(1), name: 'a' }, { name: 1 }), use: (person) => person.token },
    discriminator: {
      load: () => Sale.hydrate({ _id: id(1), __t: 'Gift', card: 'hi' }),
      use: (gift) => gift instanceof Gift,
    },
    changed: {
      load: () =>
        Object.assign(Person.hydrate({ _id: id(1), token: 't' }).set('name', 'b'), { extra: 1, $locals: { a: 1 } }),
      use: (person) => [state(person), changed(person), person.extra, person.$locals],
    },
    unsaved: { load: () => new Person({ _id: id(1), name: 'c' }), use: (person) => person.isNew },
  };
  const cases = Object.fromEntries(Object.entries(documents).map(([name, rest]) => [name, { fields, ...rest }]));
  return {
    types,
    cases: {
      ...cases,
      lean: { load: sale, fields: (lean) => mongo.BSON.EJSON.stringify(lean), use: (lean) => lean.count.add(1) },
    },
    db,
    listed: [Sale],
    notFound: () => Person.findById(id(404)).orFail(),
    close() {},
  };
}
