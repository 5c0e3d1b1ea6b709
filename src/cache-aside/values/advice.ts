// What to tell a user about an object that cannot be stored. Following it has to work at the first try.
import { CODEC_FIX, hasHiddenState, hasStateElsewhere } from './classes.js';
import type { Any, Class } from './kind.js';
import { Refusal } from './refusal.js';

const useOrm = (call: string): string => `Put ${call} from 'herdgate/orm' in the cache's \`types\``;

/** How to know a library's value without the library. */
const ORM_FIXES: [covers: (value: Any) => boolean, fix: string][] = [
  [(value) => '_initValues' in value, useOrm('sequelizeTypes(sequelize)')],
  [(value) => '$isSubdocument' in value || '$isMongooseMap' in value, 'Cache its whole document, or its toJSON()'],
  [(value) => '$isMongooseDocumentPrototype' in value, useOrm('mongooseTypes(mongoose)')],
  [(value) => '_bsontype' in value, `${useOrm('mongooseTypes(mongoose)')}. Without Mongoose: ${CODEC_FIX}`],
  [
    (value) => value[Symbol.toStringTag] === 'Decimal',
    `${useOrm('prismaTypes(Prisma)')}. Without Prisma: ${CODEC_FIX}`,
  ],
  [(value) => '__helper' in value && '__meta' in value, "Cache MikroORM's wrap(entity).toObject() in its place"],
];

/** The fix for a value of a library whose classes do not work when they are simply listed. */
export function ormFixFor(value: object): string | undefined {
  return ORM_FIXES.find(([covers]) => covers(value))?.[1];
}

/** For an object of a class that no kind covers. */
export function refusalOf(value: object): Refusal {
  const prototype = Object.getPrototypeOf(value);
  const type = prototype.constructor;
  if (type?.name === 'Promise') return new Refusal('a Promise', 'Await it');
  if (type?.prototype !== prototype && !ormFixFor(value)) {
    return new Refusal('an object with a prototype of its own', 'Turn it into plain data');
  }
  const what = `an instance of ${value.constructor?.name || 'a class without a name'}`;
  return new Refusal(what, () => ormFixFor(value) ?? fixFor(value, type));
}

function fixFor(instance: object, type: Class): string {
  if ('then' in instance && 'catch' in instance) return 'Await it';
  const fields = Object.values(Object.getOwnPropertyDescriptors(instance));
  const hasOwnMethods = fields.some(({ value }) => typeof value === 'function');
  if (hasOwnMethods || hasHiddenState(type) || hasStateElsewhere(instance, type)) return CODEC_FIX;
  const fix = `List ${type.name || 'it'} in the cache's \`types\`, or turn it into plain data`;
  // TypeORM's entities are ordinary classes. It leaves this global behind once it has seen one.
  return 'typeormMetadataArgsStorage' in globalThis
    ? `${fix}. For an entity: ${useOrm('typeormTypes(dataSource)')}`
    : fix;
}
