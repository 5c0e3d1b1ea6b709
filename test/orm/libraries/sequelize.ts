import { sequelizeTypes } from 'herdgate/orm';
import { DataTypes, Model, Op, Sequelize } from 'sequelize';

export async function open(urls, url = urls.postgres) {
  const db = new Sequelize(url, { logging: false });
  const types = sequelizeTypes(db);
  class User extends Model {
    greet() {
      return `Hello, ${this.name}`;
    }
  }
  const attributes = {
    name: DataTypes.STRING,
    secret: DataTypes.STRING,
    visits: DataTypes.BIGINT,
    settings: DataTypes.JSON,
    shout: {
      type: DataTypes.VIRTUAL,
      get() {
        return this.name?.toUpperCase();
      },
    },
  };
  User.init(attributes, { sequelize: db, scopes: { public: { attributes: ['id', 'name'] } } });
  const Bill = db.define('bill', { total: DataTypes.DECIMAL(30, 20), scan: DataTypes.BLOB, isPaid: DataTypes.BOOLEAN });
  const Role = db.define('role', { title: DataTypes.STRING });
  User.hasMany(Bill);
  Bill.belongsTo(User);
  User.belongsToMany(Role, { through: 'grant' });

  const fields = (rows) =>
    [rows].flat().map((row) => [Object.keys(row).sort(), row.toJSON(), row.get({ plain: true })]);
  const state = (row) => [row.constructor.name, row.isNewRecord, row.changed(), row.previous(), row.extra];
  const reloaded = async (row) => [state(row), (await row.reload()).toJSON()];
  const rows = {
    includes: {
      load: () => User.findByPk(1, { include: [{ model: Bill, include: [User] }, Role] }),
      use: async (user) => [
        user.greet(),
        user.bills[0].User.shout,
        user.roles[0].grant.roleId,
        await user.countBills(),
      ],
    },
    reload: {
      load: () =>
        User.findByPk(1, {
          include: [
            { model: Bill, attributes: ['id', 'total'] },
            { model: Role, through: { attributes: [] } },
          ],
        }),
      use: reloaded,
    },
    'some attributes': {
      load: () => User.findAll({ attributes: ['id', [db.fn('length', db.col('name')), 'size']] }),
      use: ([user]) => [user.get('size'), user.secret],
    },
    'separate and filtered': {
      load: () => User.findByPk(1, { include: { model: Bill, where: { total: { [Op.gt]: 1 } }, limit: 1 } }),
    },
    scope: { load: () => User.scope('public').findByPk(1), use: (user) => [user instanceof User, user.greet()] },
    changed: { load: async () => Object.assign(await User.findByPk(1), { name: 'b', extra: 1 }), use: state },
    unsaved: { load: () => User.build({ name: 'c' }), use: state },
  };
  async function seed() {
    await db.sync();
    const bills = [{ total: '1.00000000000000000001', scan: Buffer.of(1), isPaid: true }];
    const user = { name: 'a', secret: 's', visits: '9007199254740993', settings: { a: [1] } };
    await User.create({ ...user, bills, roles: [{ title: 'admin' }] }, { include: [Bill, Role] });
  }
  return {
    types,
    cases: Object.fromEntries(Object.entries(rows).map(([name, rest]) => [name, { fields, ...rest }])),
    seed,
    db,
    listed: [User, Bill, Role],
    notFound: () => User.findByPk(404, { rejectOnEmpty: true }),
    close: () => db.close(),
  };
}
