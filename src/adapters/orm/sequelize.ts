import { UsageError } from '../../base/errors.js';
import type { Any } from '../../cache-aside/values/kind.js';
import type { TypeFamily, ValueType } from '../../cache-aside/values/kinds.js';
import { Refusal } from '../../cache-aside/values/refusal.js';
import { assertHas, unknownModel } from './checks.js';

/** A row as it is stored. What is empty is left out. */
interface StoredRow {
  model: string;
  /** A model is named after its class, and a minifier may give that name to another in the next build. */
  table: string;
  dataValues: Record<string, unknown>;
  /** The arguments of the `Model.schema()` that the row was read through. */
  schema?: [string, string];
  isNew?: true;
  /** The earlier values of the attributes that were changed and not saved. */
  previous?: Record<string, unknown>;
  /** Attributes with a getter that the query did not select, so that `toJSON` leaves them out. */
  unselected?: string[];
  /** The names under which `dataValues` has included rows. */
  included?: string[];
  /** The `include` with which `reload()` repeats the query. False after a scope or an include with conditions. */
  reloadWith?: object[] | false;
  /** Fields that a hook or the class put on the instance. */
  fields?: Record<string, unknown>;
}

const INTERNALS = new Set(['dataValues', '_previousDataValues', 'uniqno', '_changed', '_options', 'isNewRecord']);

/**
 * The `types` for the models of a Sequelize instance, also those that are defined later.
 *
 * @param name Tells two instances of one cache apart. It is stored with the values.
 * @example createCache({ redis, namespace: 'shop', types: sequelizeTypes(sequelize) })
 */
export function sequelizeTypes(sequelize: { readonly models: object }, name = 'sequelize'): ValueType[] {
  assertHas(sequelize, 'modelManager', 'sequelizeTypes', 'a Sequelize instance');
  const models = sequelize.models as Record<string, Any>;
  const rows: TypeFamily = {
    name,
    covers: (value) => '_initValues' in value && value.sequelize === sequelize,
    encode: (row) => store(row, models[row.constructor.name]),
    decode(stored: StoredRow) {
      const model = models[stored.model];
      return model?.tableName === stored.table ? restore(stored, model) : unknownModel(stored.model);
    },
  };
  return [rows];
}

function store(row: Any, model: Any): StoredRow {
  const { _schema, _schemaDelimiter, scoped } = row.constructor;
  const { attributes, include = [], includeNames = [] } = row._options;
  if (row.isNewRecord && include.length > 0) throw new Refusal('an unsaved row with included rows', 'Save it first');
  const stored: StoredRow = { model: model.name, table: model.tableName, dataValues: row.dataValues };
  if (_schema !== model._schema) stored.schema = [_schema, _schemaDelimiter];
  if (row.isNewRecord) stored.isNew = true;
  if (row.changed()) stored.previous = Object.fromEntries(row.changed().map((key: string) => [key, row.previous(key)]));
  const unselected = attributes ? Object.keys(row._customGetters).filter((key) => !attributes.includes(key)) : [];
  if (unselected.length > 0) stored.unselected = unselected;
  if (includeNames.length > 0) stored.included = includeNames;
  // A row that came from the cache has it already.
  const reloadWith = row._options.reloadWith ?? (!scoped && include.every(isPlainInclude) && toIncludeOption(include));
  if (reloadWith === false || reloadWith.length > 0) stored.reloadWith = reloadWith;
  const fields = Object.entries(row).filter(([key]) => !INTERNALS.has(key) && !includeNames.includes(key));
  if (fields.length > 0) stored.fields = Object.fromEntries(fields);
  return stored;
}

function isPlainInclude({
  where,
  on,
  limit,
  order,
  paranoid,
  model,
  originalAttributes = [],
  include = [],
}: Any): boolean {
  if (where || on || limit || order || paranoid === false || model.scoped) return false;
  return originalAttributes.every((name: unknown) => typeof name === 'string') && include.every(isPlainInclude);
}

/** Sequelize adds the include of a junction table by itself, and marks it `_pseudo`. */
function toIncludeOption(includes: Any[]): object[] {
  return includes
    .filter((include) => !include._pseudo)
    .map(({ as, required, originalAttributes, through, include }) => ({
      association: as,
      required,
      ...(originalAttributes && { attributes: originalAttributes }),
      ...(through?.originalAttributes && { through: { attributes: through.originalAttributes } }),
      ...(include && { include: toIncludeOption(include) }),
    }));
}

function restore(stored: StoredRow, base: Any): object {
  const { dataValues, schema, previous = {}, unselected, included, reloadWith = [] } = stored;
  const model = schema ? base.schema(...schema) : base;
  const row = model.build({}, { raw: true, isNewRecord: false });
  row.dataValues = dataValues;
  row._previousDataValues = { ...dataValues, ...previous };
  row.isNewRecord = stored.isNew === true;
  for (const key in previous) row.changed(key, true);
  if (unselected) row._options.attributes = Object.keys(row._customGetters).filter((key) => !unselected.includes(key));
  if (included) {
    const includeMap = Object.fromEntries(included.map((as) => [as, includeOf(model, as)]));
    Object.assign(row._options, { include: reloadWith || [], includeNames: included, includeMap });
    for (const as of included) if (as in dataValues) row[as] = dataValues[as];
  }
  row._options.reloadWith = reloadWith;
  if (reloadWith === false) Object.defineProperty(row, 'reload', { value: refuseReload });
  return Object.assign(row, stored.fields);
}

/** What `row.set(as, value)` needs. A name that is no association's is that of a junction table. */
function includeOf(model: Any, as: string): object {
  const association = model.associations[as] ?? { isSingleAssociation: true, target: model.sequelize.models[as] };
  return { association, model: association.target };
}

/** Without the conditions it would give rows and columns that the query left out. */
async function refuseReload(): Promise<never> {
  const cause = 'This row came from the cache, which cannot store the scope or the conditions of its query';
  throw new UsageError('UNSUPPORTED', `${cause}. Run the query again in place of reload()`);
}
