import { typeormTypes } from 'herdgate/orm';
import { DataSource, EntitySchema, getMetadataArgsStorage } from 'typeorm';

class Address {
  label() {
    return `in ${this.city}`;
  }
}
class Author {
  get shout() {
    return this.name.toUpperCase();
  }
}
class Post {}
class Note {}

const id = { type: 'bigint', primary: true, generated: true };
const entities = [
  new EntitySchema({
    name: 'Author',
    target: Author,
    columns: { id, name: { type: String }, profile: { type: 'jsonb' }, away: { type: 'interval' } },
    relations: {
      posts: { type: 'one-to-many', target: 'Post', inverseSide: 'author', cascade: true },
      notes: { type: 'one-to-many', target: 'Note', inverseSide: 'author', lazy: true },
    },
  }),
  ...[Post, Note].map(
    (target) =>
      new EntitySchema({
        name: target.name,
        target,
        columns: { id, fee: { type: 'numeric' }, at: { type: 'timestamptz', createDate: true } },
        relations: { author: { type: 'many-to-one', target: 'Author' } },
      }),
  ),
];

export async function open(urls) {
  // What `@Column(() => Address)` and `@Column()` do.
  class Shop {}
  const storage = getMetadataArgsStorage();
  storage.tables.push({ target: Shop, type: 'regular' });
  storage.columns.push({ target: Shop, propertyName: 'id', mode: 'regular', options: { type: Number, primary: true } });
  storage.columns.push({ target: Address, propertyName: 'city', mode: 'regular', options: { type: String } });
  storage.embeddeds.push({ target: Shop, propertyName: 'address', isArray: false, type: () => Address });

  const db = new DataSource({ type: 'postgres', url: urls.postgres, entities: [...entities, Shop] });
  const types = typeormTypes(db);
  await db.initialize();
  const cases = {
    relations: {
      load: () => db.manager.findOne(Author, { where: { id: 1 }, relations: { posts: true } }),
      use: async (author) => [
        author.shout,
        author.away.toPostgres(),
        author.posts[0] instanceof Post,
        await author.notes,
      ],
    },
    embedded: { load: () => db.manager.findAndCount(Shop), use: ([[shop]]) => shop.address.label() },
  };
  async function seed() {
    await db.synchronize();
    const author = await db.manager.save(Author, {
      name: 'a',
      profile: { a: [1] },
      away: '3 days',
      posts: [{ fee: '1.10' }],
    });
    await db.manager.save(Note, { fee: '2', author });
    await db.manager.save(Shop, { id: 1, address: { city: 'Oslo' } });
  }
  return {
    types,
    cases,
    seed,
    db,
    notFound: () => db.manager.findOneByOrFail(Post, { id: 404 }),
    close: () => db.destroy(),
  };
}
