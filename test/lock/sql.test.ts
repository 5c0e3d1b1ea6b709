import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { mysqlStore, mysqlTableSql } from 'herdgate/lock/mysql';
import { postgresStore, postgresTableSql } from 'herdgate/lock/postgres';
import mysql from 'mysql2';
import pg from 'pg';
import { expect, test } from 'vitest';

// None of these connects until it is used.
const pgPool = new pg.Pool({ host: '127.0.0.1' });
const callbackPool = mysql.createPool({ host: '127.0.0.1' });

test('postgresStore refuses what is not a pool, and names the package', () => {
  for (const wrong of [undefined, new pg.Client(), callbackPool.promise(), { host: '127.0.0.1' }]) {
    expect(() => postgresStore(wrong)).toThrow(/takes a pool.*npm install pg/);
  }
  expect(() => postgresStore(new pg.Client())).toThrow('an instance of Client');
});

test('mysqlStore refuses what is not a promise pool, and names the fix', () => {
  for (const wrong of [undefined, pgPool, { host: '127.0.0.1' }]) {
    expect(() => mysqlStore(wrong)).toThrow(/takes a pool.*npm install mysql2/);
  }
  expect(() => mysqlStore(callbackPool)).toThrow('pool.promise()');
});

test('a URL in place of a pool is not repeated in the error', () => {
  for (const store of [postgresStore, mysqlStore]) {
    expect(() => store('sql://user:secret@127.0.0.1/db')).toThrow(/was given a string\. Pass/);
  }
});

test('a table name cannot carry SQL', () => {
  for (const table of ['', 'a"; DROP TABLE b; --', 'a`b', 'a.b.c', 'x'.repeat(53)]) {
    expect(() => postgresStore(pgPool, { table })).toThrow('Option table');
    expect(() => mysqlStore(callbackPool.promise(), { table })).toThrow('Option table');
    expect(() => postgresTableSql(table)).toThrow('Option table');
    expect(() => mysqlTableSql(table)).toThrow('Option table');
  }
});

test('importing herdgate, its locks or the SQL stores loads no driver', async () => {
  // The drivers are CommonJS, so they show in the require cache however they are loaded. Importing pg proves that.
  const script = `
    import { createRequire } from 'node:module';
    const drivers = () => [...new Set(Object.keys(createRequire(process.cwd() + '/').cache)
      .flatMap((path) => /node_modules.(pg|mysql2|etcd3|@grpc|[\\w-]*zookeeper[\\w-]*)[/\\\\]/.exec(path)?.[1] ?? []))];
    for (const name of ['', '/lock', '/lock/postgres', '/lock/mysql']) await import('herdgate' + name);
    const before = drivers();
    await import('pg');
    console.log(JSON.stringify([before, drivers()]));`;
  const { stdout } = await promisify(execFile)(process.execPath, ['--import=tsx', '--input-type=module', '-e', script]);
  expect(JSON.parse(stdout)).toEqual([[], ['pg']]);
});
