import { differs } from '../../cache-aside/values/classes.js';
import type { Any } from '../../cache-aside/values/kind.js';
import type { TypeFamily, ValueType } from '../../cache-aside/values/kinds.js';
import { Refusal } from '../../cache-aside/values/refusal.js';
import { assertHas, unknownModel } from './checks.js';

/** A model's name, and that of its database, since each tenant's connection can have the same models. */
type ModelId = [model: string, database: string | null];

interface StoredDocument {
  model: ModelId;
  /** What the database would have sent, with documents in the place of the ids that were populated. */
  data: object;
  /** The query's projection. Without it, a field that was not selected would get its default. */
  selected?: object;
  isNew?: true;
  modified?: string[];
  /** Of the document, under the path '', and of its subdocuments. */
  extras: Record<string, Extras>;
}

/** What a document holds beside its data. */
interface Extras {
  populated: [path: string, ids: unknown, model: ModelId | null, isLean: boolean][];
  fields: Record<string, unknown>;
}

/**
 * The `types` for the documents of all of Mongoose's connections, also of models that are defined later, and for
 * ObjectId and the other BSON values that `lean()` returns.
 *
 * @param name Tells two copies of Mongoose in one cache apart. It is stored with the values.
 * @example createCache({ redis, namespace: 'shop', types: mongooseTypes(mongoose) })
 */
export function mongooseTypes(mongoose: { readonly connections: readonly object[] }, name = 'mongoose'): ValueType[] {
  assertHas(mongoose, 'connections', 'mongooseTypes', "Mongoose's default export");
  const { Model, mongo } = mongoose as Any;
  const documents: TypeFamily = {
    name,
    covers: (value) => value instanceof Model,
    encode(document) {
      assertComesBack(document, mongoose);
      return store(document);
    },
    decode: (stored) => restore(stored, mongoose),
  };
  const { EJSON } = mongo.BSON;
  const bson: TypeFamily = {
    name: `${name}.bson`,
    covers: (value) => '_bsontype' in value,
    encode: (value) =>
      value._bsontype === 'ObjectId' ? value.toHexString() : EJSON.serialize(value, { relaxed: false }),
    decode: (data) =>
      typeof data === 'string' ? new mongo.ObjectId(data) : EJSON.deserialize(data, { relaxed: false }),
  };
  return [documents, bson];
}

const idOf = (model: Any): ModelId => [model.modelName, model.db.name ?? null];

function findModel([name, database]: ModelId, mongoose: Any): Any {
  const connections = mongoose.connections.flatMap((connection: Any) => [connection, ...connection.otherDbs]);
  const connection = connections.find((found: Any) => (found.name ?? null) === database && found.models[name]);
  return connection?.models[name];
}

/** A copy is made as a query makes one, so the schema's `init` hooks run again, on what they have already changed. */
function assertComesBack(document: Any, mongoose: Any): void {
  const what = `a document of ${document.constructor.modelName}`;
  if (findModel(idOf(document.constructor), mongoose) !== document.constructor) {
    throw new Refusal(`${what}, a model that its name and its database's do not identify`, 'Cache its toJSON()');
  }
  if (differs(document, restore(store(document), mongoose), textOf)) {
    throw new Refusal(
      `${what} that would not come back the same, as when an init hook changes it`,
      'Cache its toJSON()',
    );
  }
}

/** The data too, since a schema's `toJSON` can hide fields. */
function textOf(document: Any): string {
  return JSON.stringify([document, dataOf(document, '', {})], (_key, part) =>
    typeof part === 'bigint' ? `${part}` : part,
  );
}

function store(document: Any): StoredDocument {
  const extras: Record<string, Extras> = {};
  const stored: StoredDocument = { model: idOf(document.constructor), data: dataOf(document, '', extras), extras };
  if (document.$__.selected) stored.selected = document.$__.selected;
  if (document.$isNew) stored.isNew = true;
  if (document.isModified()) stored.modified = document.directModifiedPaths();
  return stored;
}

/** A document's or subdocument's data. What else it holds is added to `extras`. */
function dataOf(document: Any, path: string, extras: Record<string, Extras>): object {
  const populated = Object.entries<Any>(document.$__.populated ?? {}).map(([at, { value, options }]) => {
    const model = Object.getOwnPropertySymbols(options ?? {})
      .map((key) => options[key])
      .find((found) => found?.modelName);
    return [at, toRaw(value, path, {}), model ? idOf(model) : null, Boolean(options?.options?.lean)];
  }) as Extras['populated'];
  const fields = Object.entries(document).filter(([key]) => !/^\$|^_doc$|^__/.test(key) && !(key in document._doc));
  if (document.$__.locals) fields.push(['$locals', document.$__.locals]);
  if (populated.length > 0 || fields.length > 0) extras[path] = { populated, fields: Object.fromEntries(fields) };
  return toRaw({ ...document._doc, ...document.$$populatedVirtuals }, path, extras);
}

/** Takes off Mongoose's wrappers. A populated document stays as it is, and is stored as one of its own. */
function toRaw(value: Any, path: string, extras: Record<string, Extras>): Any {
  if (typeof value !== 'object' || value === null) return value;
  if (value.$isSubdocument) return dataOf(value, path, extras);
  if (value.isMongooseBuffer) return value.toObject();
  const member = (key: string | number, item: unknown) => toRaw(item, path ? `${path}.${key}` : String(key), extras);
  if (Array.isArray(value)) return Array.from(value, (item, index) => member(index, item));
  const isPlain = Object.getPrototypeOf(Object.getPrototypeOf(value) ?? Object.prototype) === null;
  if (!isPlain && !value.$isMongooseMap) return value;
  const entries: [string, unknown][] = isPlain ? Object.entries(value) : [...value];
  return Object.fromEntries(entries.map(([key, item]) => [key, member(key, item)]));
}

function restore({ model, data, selected, isNew, modified = [], extras }: StoredDocument, mongoose: Any): object {
  const Model = findModel(model, mongoose) ?? unknownModel(model[0]);
  const document = new Model(undefined, selected, { skipId: true, isNew: false, willInit: true });
  // Before the data, or Mongoose would cast the populated documents to ids.
  if (extras['']) addExtras(document, extras[''], mongoose);
  document.$init(data);
  for (const [path, ofSubdocument] of Object.entries(extras)) {
    if (path !== '') addExtras(document.get(path, null, { getters: false }), ofSubdocument, mongoose);
  }
  for (const path of modified) document.markModified(path);
  if (isNew) document.$isNew = true;
  return document;
}

function addExtras(document: Any, { populated, fields }: Extras, mongoose: Any): void {
  for (const [path, ids, model, lean] of populated) {
    // Mongoose reads a populated path's model from these options, under a symbol that it does not export.
    const get = (options: Any, key: string | symbol) =>
      typeof key === 'symbol' ? model && findModel(model, mongoose) : options[key];
    document.$populated(path, ids, new Proxy({ options: { lean } }, { get }));
  }
  Object.assign(document, fields);
}
