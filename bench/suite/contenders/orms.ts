// The ORMs that can make rows without a server.
import type { CacheOptions } from 'herdgate';
import type { DataType } from 'sequelize';

export interface Orm {
  types: CacheOptions['types'];
  /** Makes an instance of a plain row, as a query does. */
  hydrate(row: object): object;
}

const columns = <Type>(text: Type, number: Type, flag: Type, date: Type): Record<string, Type> => ({
  customerId: number,
  email: text,
  status: text,
  total: number,
  currency: text,
  paid: flag,
  coupon: text,
  address: text,
  placedOn: date,
  shippedOn: date,
});

export const orms = {
  async Sequelize(): Promise<Orm> {
    const [{ DataTypes, Sequelize }, { sequelizeTypes }] = await Promise.all([
      import('sequelize'),
      import('herdgate/orm'),
    ]);
    const sequelize = new Sequelize({ dialect: 'postgres' });
    const { TEXT, DOUBLE, BOOLEAN, DATE } = DataTypes;
    const Order = sequelize.define('Order', columns<DataType>(TEXT, DOUBLE, BOOLEAN, DATE), { timestamps: false });
    return {
      types: sequelizeTypes(sequelize),
      hydrate: (row) => Order.build({ ...row }, { raw: true, isNewRecord: false }),
    };
  },
  async Mongoose(): Promise<Orm> {
    const [{ default: mongoose }, { mongooseTypes }] = await Promise.all([import('mongoose'), import('herdgate/orm')]);
    const fields = { id: Number, ...columns<unknown>(String, Number, Boolean, Date) };
    const Order = mongoose.model('Order', new mongoose.Schema(fields, { autoCreate: false, autoIndex: false }));
    return { types: mongooseTypes(mongoose), hydrate: (row) => Order.hydrate(row) };
  },
};
