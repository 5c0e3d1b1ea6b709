import { fieldsKind, hasHiddenState } from '../../cache-aside/values/classes.js';
import type { Any, Kind } from '../../cache-aside/values/kind.js';
import type { TypeFamily, ValueType } from '../../cache-aside/values/kinds.js';
import { assertHas, unknownModel } from './checks.js';

/**
 * The `types` for the entities of a TypeORM data source, and for the classes embedded in them. The data source need not
 * be initialised yet.
 *
 * @param name Tells two data sources of one cache apart. It is stored with the values.
 * @example createCache({ redis, namespace: 'shop', types: typeormTypes(dataSource) })
 */
export function typeormTypes(
  dataSource: { readonly entityMetadatas: readonly object[] },
  name = 'typeorm',
): ValueType[] {
  assertHas(dataSource, 'entityMetadatas', 'typeormTypes', 'a DataSource');
  let listed: readonly object[] | undefined;
  /** Each class's kind, under its prototype and under its tag. */
  let kinds = new Map<object | string, Kind>();

  function kindOf(key: object | string): Kind | undefined {
    // TypeORM makes a new list whenever it builds its metadata.
    if (listed !== dataSource.entityMetadatas) {
      listed = dataSource.entityMetadatas;
      kinds = kindsOf(listed);
    }
    return kinds.get(key);
  }

  const entities: TypeFamily = {
    name,
    copiesFields: true,
    covers: (value) => kindOf(Object.getPrototypeOf(value)) !== undefined,
    encode(value) {
      const { tag, encode } = kindOf(Object.getPrototypeOf(value)) as Kind;
      return { entity: tag, fields: encode(value) };
    },
    decode: ({ entity, fields }) => (kindOf(entity) ?? unknownModel(entity)).decode(fields),
  };
  return [entities];
}

function kindsOf(metadatas: readonly Any[]): Map<object | string, Kind> {
  const kinds = new Map<object | string, Kind>();
  function add(tag: string, type: unknown): void {
    if (typeof type !== 'function' || hasHiddenState(type)) return;
    const kind = fieldsKind(tag, type);
    kinds.set(tag, kind).set(type.prototype, kind);
  }
  for (const { tablePath, name, target, allEmbeddeds } of metadatas) {
    // A minifier may give a class's name to another in the next build, and several entities can share a table.
    const tag = `${tablePath}:${name}`;
    add(tag, target);
    for (const { propertyPath, type } of allEmbeddeds) add(`${tag}.${propertyPath}`, type);
  }
  return kinds;
}
