// biome-ignore lint/suspicious/noExplicitAny: a loader can throw anything
type Thrown = any;

/** By what the errors hold, where the library takes their `name` from a class that a minifier renames. */
const SIGNS: ((error: Thrown) => boolean)[] = [
  // Prisma: findUniqueOrThrow and findFirstOrThrow
  (error) => error.code === 'P2025' && 'clientVersion' in error,
  // TypeORM: findOneOrFail and getOneOrFail
  (error) => error.name === 'EntityNotFoundError' || ('entityClass' in error && 'criteria' in error),
  // Sequelize: rejectOnEmpty
  (error) => error.name === 'SequelizeEmptyResultError',
  // Mongoose: orFail
  (error) => error.name === 'DocumentNotFoundError',
  // MikroORM: findOneOrFail
  (error) => typeof error.getEntity === 'function' && 'findOneFailed' in error.constructor,
];

/** Whether an ORM threw this to say that there is no such row. That is an answer of a healthy database, as a 404 is. */
export function isNotFound(error: unknown): boolean {
  return typeof error === 'object' && error !== null && SIGNS.some((isSign) => isSign(error));
}
