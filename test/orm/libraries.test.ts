// needs: redis, postgres, mariadb
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { promisify } from 'node:util';
import { prismaTypes, sequelizeTypes } from 'herdgate/orm';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { isNotFound } from '../../src/cache-aside/values/not-found.js';
import { useCaches } from '../support/caches.js';
import { type MariaDbServer, startMariaDb } from '../support/mariadb.js';
import { type PostgresServer, startPostgres } from '../support/postgres.js';
import { importRelease } from '../support/release.js';
import { startWorker, type Worker } from '../support/worker.js';
import { view } from './view.js';

/** Each library, and the line that the error for its first case has to name. */
const LIBRARIES = {
  drivers: undefined,
  prisma: 'prismaTypes(Prisma)',
  typeorm: 'typeormTypes(dataSource)',
  sequelize: 'sequelizeTypes(sequelize)',
  'sequelize-mysql': 'sequelizeTypes(sequelize)',
  mongoose: 'mongooseTypes(mongoose)',
};

const suite = useCaches();
const opened = {};
let postgres: PostgresServer;
let mariadb: MariaDbServer;
let worker: Worker;
let urls: Record<string, string>;

/** With these settings Prisma neither downloads an engine nor reports to its makers. */
async function generatePrisma() {
  const env = { ...process.env, CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: process.execPath };
  const run = (program, ...args) => promisify(execFile)(program, args, { cwd: 'test/orm/prisma', env });
  if (!existsSync('test/orm/prisma/node_modules/.package-lock.json')) await run('npm', 'ci', '--no-audit', '--no-fund');
  await run('node_modules/.bin/prisma', 'generate', '--no-hints');
}

beforeAll(async () => {
  const starting = [startPostgres(), startMariaDb(), startWorker(new URL('worker.ts', import.meta.url))];
  [postgres, mariadb, worker] = await Promise.all([...starting, generatePrisma()]);
  urls = { postgres: postgres.url, mariadb: mariadb.url, redis: suite.server.url };
  for (const library in LIBRARIES) {
    opened[library] = await (await import(`./libraries/${library}.ts`)).open(urls);
    await opened[library].seed?.();
  }
}, 180_000);

afterAll(async () => {
  await Promise.all([worker?.kill(), ...Object.values(opened).map(({ close }) => close())]);
  await Promise.all([postgres?.stop(), mariadb?.stop()]);
});

describe.each(Object.entries(LIBRARIES))('%s', (library, line) => {
  test('values are the same from the loader, from memory, in another process and when cached again', async () => {
    const { types, cases } = opened[library];
    const [cache, sharing] = [await suite.open({ types }), await suite.open({ types, shareValues: true })];
    for (const [name, query] of Object.entries(cases)) {
      const expected = await view(query, await query.load());
      const read = () => cache.getOrRebuild(name, query.load);
      await cache.set(`${name} again`, await read());
      for (let hit = 0; hit < 3; hit++) expect.soft(await view(query, await read()), name).toEqual(expected);
      expect.soft(await view(query, await cache.get(`${name} again`)), `${name} again`).toEqual(expected);
      expect.soft(await view(query, await sharing.get(name)), `${name} shared`).toEqual(expected);
      expect.soft(await worker.call('read', library, urls, suite.namespace, name), name).toEqual(expected);
    }
    expect(cache.stats().loads.success).toBe(Object.keys(cases).length);
  });

  test('the release, which lacks the types, takes the entries for misses', async () => {
    const { types, cases } = opened[library];
    const cache = await suite.open({ types });
    const old = (await importRelease()).createCache({
      redis: urls.redis,
      namespace: suite.namespace,
      storeTimeoutMs: 1e4,
    });
    await old.ready();
    await cache.set('plain', 'a hit');
    for (const [name, { load }] of Object.entries(cases)) await cache.getOrRebuild(name, load);
    const found = await Promise.all(
      ['plain', ...Object.keys(cases)].map((name) => old.getOrRebuild(name, () => 'a miss')),
    );
    await old.close();
    expect(found).toEqual(['a hit', ...Object.keys(cases).map(() => 'a miss')]);
  });

  // The drivers need no line, and have no such error.
  if (!line) return;

  test('the error names the line to add, also when the classes are listed one by one', async () => {
    const { cases, listed = [] } = opened[library];
    const { load } = Object.values(cases)[0];
    for (const types of [[], listed]) {
      await expect(suite.open({ types }).then((cache) => cache.getOrRebuild('key', load))).rejects.toThrow(line);
    }
  });

  test('"not found" is an answer', async () => {
    const error = await Promise.resolve(opened[library].notFound()).catch((thrown) => thrown);
    expect(isNotFound(error)).toBe(true);
  });
});

test('other errors of the ORMs are no answers', async () => {
  const { prisma, typeorm, sequelize } = opened;
  const queries = [prisma.db.$queryRaw`SELECT 1/0`, typeorm.db.query('SELECT 1/0'), sequelize.db.query('SELECT 1/0')];
  const errors = await Promise.all(queries.map((query) => query.catch((error) => error)));
  expect([...errors, null, 'P2025', Object.create(null)].filter(isNotFound)).toEqual([]);
});

describe('a Sequelize row from the cache', () => {
  const copyOf = async (row, types = opened.sequelize.types) =>
    (await suite.open({ types })).getOrRebuild('key', () => row);

  test('saves its changes to the schema that it was read from', async () => {
    const { db } = opened.sequelize;
    const Note = db.define('memo', { text: 'text' });
    await db.createSchema('tenant');
    for (const model of [Note, Note.schema('tenant')]) await (await model.sync()).create({ text: 'old' });
    await (await copyOf(await Note.schema('tenant').findByPk(1))).update({ text: 'new' });
    expect([(await Note.findByPk(1)).text, (await Note.schema('tenant').findByPk(1)).text]).toEqual(['old', 'new']);
  });

  test.each(['scope', 'separate and filtered'])('does not reload more than its query allowed: %s', async (name) => {
    const row = await copyOf(await opened.sequelize.cases[name].load());
    await expect(row.reload()).rejects.toThrow('Run the query again');
  });

  test('belongs to its own database where a cache has two', async () => {
    const [one, other] = [opened.sequelize, opened['sequelize-mysql']];
    await expect(suite.open({ types: [one.types, other.types] })).rejects.toThrow('a name as its second argument');
    const row = await copyOf(await other.cases.scope.load(), [one.types, sequelizeTypes(other.db, 'other')]);
    expect(row.sequelize).toBe(other.db);
  });

  test('is a miss where its model has become that of another table', async () => {
    const { db, types } = opened.sequelize;
    await copyOf(db.define('t', {}, { tableName: 'one' }).build());
    db.define('t', {}, { tableName: 'other' });
    expect(await (await suite.open({ types })).get('key')).toBeUndefined();
  });

  test('is refused while it and its included rows are unsaved', async () => {
    const { User, bill } = opened.sequelize.db.models;
    const user = User.build({ bills: [{}] }, { include: bill });
    await expect(copyOf(user)).rejects.toThrow('Save it first');
    expect((await copyOf(await user.save())).toJSON()).toEqual(user.toJSON());
  });
});

describe('Mongoose', () => {
  test("a document comes back on its own tenant's connection", async () => {
    const { db, types } = opened.mongoose;
    const models = ['a', 'b'].map((name) => db.connection.useDb(name).model('Tenant', new db.Schema({})));
    const cache = await suite.open({ types });
    const copies = await cache.getOrRebuild('key', () =>
      models.map((model) => model.hydrate({ _id: new db.Types.ObjectId() })),
    );
    expect(copies.map((copy) => copy.db.name)).toEqual(['a', 'b']);
  });

  test('what would not come back the same is refused, and its toJSON() is not', async () => {
    const { db, types, cases } = opened.mongoose;
    const schema = new db.Schema({ text: String });
    schema.post('init', (document) => document.set('text', `decrypted ${document.text}`));
    const hiding = schema.clone().set('toJSON', { transform: () => ({}) });
    const twins = [1, 2].map(() => db.createConnection().model('Twin', new db.Schema({})));
    const sale = cases.hydrated.load();
    const cache = await suite.open({ types });
    for (const value of [
      db.model('Hiding', hiding).hydrate({ text: 'a' }),
      db.model('Hooked', schema).hydrate({ text: 'a' }),
      new twins[1](),
      sale.main,
      sale.labels,
    ]) {
      await expect(cache.set('key', value)).rejects.toThrow('toJSON()');
      await cache.set('key', value.toJSON());
      expect(JSON.stringify(await cache.get('key'))).toBe(JSON.stringify(value));
    }
  });

  test('a model that this process lacks is a miss', async () => {
    const { db, types } = opened.mongoose;
    await (await suite.open({ types })).set('key', new (db.model('Gone', new db.Schema({})))());
    db.deleteModel('Gone');
    expect(await (await suite.open({ types })).getOrRebuild('key', () => 'a miss')).toBe('a miss');
  });
});

test('a helper says what it takes', () => {
  expect(() => prismaTypes(opened.sequelize.db)).toThrow('prismaTypes takes the Prisma namespace');
  expect(() => sequelizeTypes(undefined)).toThrow('takes a Sequelize instance, but was given undefined');
});
