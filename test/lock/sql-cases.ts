// What the SQL stores must do beyond the contract.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import fc from 'fast-check';
import { createLocks, LockLostError, type LockStore, type LocksOptions } from 'herdgate/lock';
import type { SqlStoreOptions } from 'herdgate/lock/postgres';
import { beforeEach, type TestContext, test } from 'vitest';
import type { Database } from '../../src/rebuild-lock/stores/sql/database.js';
import { gate } from '../support/gate.js';
import { type ProxiedConnection, startProxy } from '../support/proxy.js';
import { until } from '../support/server.js';

export interface SqlSpec<Pool> {
  server(): { port: number; kill(): Promise<void>; start(): Promise<void>; query(sql: string): Promise<unknown> };
  pool(options: { size?: number; port?: number; user?: string; isolation?: string }): Pool;
  store(pool: Pool, options: SqlStoreOptions): LockStore;
  borrow(pool: Pool): Promise<{ query(sql: string): Promise<unknown>; release(): void }>;
  database(pool: Pool, table: string): Database;
  tableSql(table: string): string;
  /** The statements that make a user who may change the rows of `table`, and nothing else. */
  limitedUser(user: string, table: string): string[];
  /** The database or schema that the pools use. */
  schema: string;
  isolationLevels: string[];
}

export const isWrite = (request: string) => /INSERT|UPDATE `/.test(request);

const times = <T>(length: number, make: (at: number) => T) => Array.from({ length }, (_, at) => make(at));

/** Each test gets a table of its own. Returns the helpers, for the cases of one dialect. */
export function sqlCases<Pool extends { end(): Promise<void> }>(spec: SqlSpec<Pool>) {
  let table: string;
  beforeEach(() => {
    table = `locks_${randomBytes(6).toString('hex')}`;
  });
  const query = (sql: string) => spec.server().query(sql) as Promise<Record<string, unknown>[]>;
  const names = async () => (await query(`SELECT name FROM ${table} ORDER BY name`)).map(({ name }) => String(name));

  /** It ends the pool after the test. */
  function open({ onTestFinished }: TestContext, pool = spec.pool({}), given: LocksOptions & SqlStoreOptions = {}) {
    const { table: name = table, timeoutMs, ...options } = given;
    const locks = createLocks({
      store: spec.store(pool, { table: name, timeoutMs }),
      waitMs: 30_000,
      logger: false,
      ...options,
    });
    onTestFinished(async () => {
      await locks.close({ graceMs: 0 });
      await pool.end();
    });
    return locks;
  }

  async function proxied(context: TestContext, options: LocksOptions & SqlStoreOptions = {}) {
    const proxy = await startProxy(spec.server().port);
    context.onTestFinished(() => proxy.stop());
    const locks = open(context, spec.pool({ port: proxy.port }), options);
    await locks.withLock('warm-up', () => {});
    return { proxy, locks };
  }

  test('1,000 locks are held and renewed on a pool of 4, with a waiter behind each', async (context) => {
    const { expect } = context;
    const pool = spec.pool({ size: 4 });
    const [holder, waiter] = [open(context, pool, { leaseMs: 6000 }), open(context, spec.pool({ size: 4 }))];
    const leases = await Promise.all(times(1000, (at) => holder.acquire(`k${at}`)));
    let entered = 0;
    const waiting = Promise.all(times(1000, (at) => waiter.withLock(`k${at}`, () => entered++)));
    await until(() => holder.stats().renewals >= 1000);
    const connections = await Promise.all(times(4, () => spec.borrow(pool)));
    for (const connection of connections) connection.release();

    for (const lease of leases) lease.assertHeld();
    expect(entered).toBe(0);
    await Promise.all(leases.map((lease) => lease.release()));
    await waiting;
    expect(entered).toBe(1000);
  });

  test('a pool of one serves a holder, its work and a waiter', async (context) => {
    const pool = spec.pool({ size: 1 });
    const holder = open(context, pool);
    const waiter = createLocks({ store: spec.store(pool, { table }) });
    context.onTestFinished(() => waiter.close());
    let waiting: Promise<string>;
    await holder.withLock('k', async () => {
      waiting = waiter.withLock('k', () => 'in');
      await until(async () => (await holder.inspect('k')).waiters === 1);
      (await spec.borrow(pool)).release();
    });
    context.expect(await waiting).toBe('in');
  });

  test('an exhausted pool is named as the cause, and the store recovers', async (context) => {
    const pool = spec.pool({ size: 1 });
    const locks = open(context, pool, { timeoutMs: 500 });
    const connection = await spec.borrow(pool);
    const error = await locks.tryAcquire('k').catch((error) => error);
    connection.release();
    context
      .expect(error)
      .toMatchObject({ code: 'STORE_UNAVAILABLE', message: context.expect.stringContaining('pool') });
    context.expect(await locks.withLock('k', () => 'in')).toBe('in');
  });

  test('a connection that was returned inside a transaction grants nothing', async (context) => {
    const pool = spec.pool({ size: 1 });
    const [locks, other] = [open(context, pool), open(context)];
    await locks.withLock('k', () => {});
    const connection = await spec.borrow(pool);
    await connection.query('BEGIN');
    connection.release();
    await locks.acquire('k');
    context.expect((await other.inspect('k')).holders).toHaveLength(1);
  });

  test('stores that race to create the table all succeed, and one gets the lock', async (context) => {
    const pools = times(8, () => spec.pool({ size: 1 }));
    for (const pool of pools) {
      (await spec.borrow(pool)).release();
      context.onTestFinished(() => pool.end());
    }
    for (let round = 0; round < 5; round++) {
      const options = { table: `${table}_${round}`, timeoutMs: 20_000 };
      const rivals = pools.map((pool) => createLocks({ store: spec.store(pool, options) }));
      const leases = await Promise.all(rivals.map((locks) => locks.tryAcquire('k')));
      await Promise.all(rivals.map((locks) => locks.close()));
      context.expect(leases.filter(Boolean)).toHaveLength(1);
    }
  });

  test('a user who cannot create tables works on a migrated one, and is told when it is missing', async (context) => {
    const { expect } = context;
    for (const sql of [spec.tableSql(table), spec.tableSql(table), ...spec.limitedUser(table, table)]) await query(sql);
    expect(await open(context, spec.pool({ user: table })).withLock('k', () => 'in')).toBe('in');
    const missing = open(context, spec.pool({ user: table }), { table: 'missing' });
    await expect(missing.acquire('k')).rejects.toMatchObject({
      name: 'UsageError',
      message: expect.stringMatching(/denied.*lock table exists/),
    });
  });

  test('the table can have a schema, capitals or a reserved word for a name', async (context) => {
    await open(context, spec.pool({}), { table: `${spec.schema}.Order` }).acquire('k');
    context.expect(await open(context, spec.pool({}), { table: 'Order' }).tryAcquire('k')).toBeNull();
  });

  test('names that differ are different locks, and a name is one lock', async (context) => {
    const [a, b] = [open(context), open(context)];
    const awkward = fc.constantFrom(...`aA %'"\\?:$;,\0éß`, 'ss', '%20', '\ud800', 'x'.repeat(245));
    const name = fc.oneof(fc.string({ unit: 'binary' }), fc.string({ unit: awkward, maxLength: 3 }));
    const property = fc.asyncProperty(fc.uniqueArray(name, { minLength: 50, maxLength: 100 }), async (keys) => {
      const leases = await Promise.all(keys.map((key) => a.tryAcquire(key)));
      const again = await Promise.all(keys.map((key) => b.tryAcquire(key)));
      await Promise.all(leases.map((lease) => lease?.release()));
      context.expect(leases).not.toContain(null);
      context.expect(again.filter(Boolean)).toEqual([]);
    });
    await fc.assert(property, { seed: 6, numRuns: 10 });
  });

  test.for(spec.isolationLevels)('batches that overlap stay exact under %s', async (isolation, context) => {
    const counts = times(20, () => ({ value: 0, fence: 0n }));
    const rivals = times(4, () => open(context, spec.pool({ isolation })));
    const add = (locks: (typeof rivals)[0], at: number) =>
      locks.withLock(`k${at}`, async ({ fence }) => {
        const seen = counts[at];
        context.expect(fence).toBeGreaterThan(seen.fence);
        await new Promise(setImmediate);
        counts[at] = { value: seen.value + 1, fence };
      });
    await Promise.all(
      rivals.flatMap((locks, odd) => times(100, (at) => add(locks, odd % 2 ? at % 20 : 19 - (at % 20)))),
    );
    context.expect(counts.map(({ value }) => value)).toEqual(times(20, () => 20));
  });

  test('the rows of free locks are swept, and their fences go on growing', async (context) => {
    const { expect } = context;
    const first = open(context);
    await Promise.all(times(2500, (at) => first.withLock(`old${at}`, () => {})));
    const fence = await first.withLock('old0', (lease) => lease.fence);
    await first.acquire('held', { leaseMs: 600_000 });
    await first.runOnce('job', 1, () => {});
    await query(`UPDATE ${table} SET expires_at = expires_at - 120000`);

    const second = open(context);
    await until(() => second.withLock('recent', async () => (await names()).length === 3));
    expect(await names()).toEqual(['default:held', 'default:job@1', 'default:recent']);
    expect(await second.withLock('old0', (lease) => lease.fence)).toBeGreaterThan(fence);
  });

  test('a write that is so late that a row could have come and gone creates none', async (context) => {
    const pool = spec.pool({});
    context.onTestFinished(() => pool.end());
    await query(spec.tableSql(table));
    const session = await spec.database(pool, table).connect();
    const { micros } = await session.read(['k']);
    const change = { name: 'k', version: 1, state: '', previous: 0, expiresAt: 0, handOvers: [] };
    const written = [await session.write([change], micros), await session.write([change], micros + 60e6)];
    session.release();
    context.expect(written).toEqual([[], [change]]);
  });

  test('a fence grows past a version that is ahead of the clock', async (context) => {
    const locks = open(context);
    const fence = await locks.withLock('k', (lease) => lease.fence);
    await query(`UPDATE ${table} SET version = version + 3600000000`);
    context.expect(await locks.withLock('k', (lease) => lease.fence)).toBeGreaterThan(fence + 3_600_000_000n);
  });

  test('rows of format 1 are read, and one of a later format fails its own lock only', async (context) => {
    const { expect } = context;
    const expiresAt = Date.now() + 600_000;
    const claim = `{"token":"t","permits":1,"fence":5,"expiresAt":${expiresAt},"askedAt":1,"host":"h","pid":7,"since":9}`;
    await query(spec.tableSql(table));
    await query(`INSERT INTO ${table} (name, version, state, expires_at) VALUES
      ('default:a%20b', 6, '{"format":1,"claims":[${claim}]}', ${expiresAt}),
      ('default:job@1', 6, '{"format":1,"claims":[],"job":{"attempts":1,"done":true,"expiresAt":${expiresAt}}}', ${expiresAt}),
      ('default:later', 6, '{"format":2}', ${expiresAt})`);
    const locks = open(context);
    const [later, info] = await Promise.all([locks.acquire('later').catch((error) => error), locks.inspect('a b')]);
    expect(later).toMatchObject({ code: 'UNSUPPORTED' });
    expect(info.holders).toEqual([{ host: 'h', pid: 7, since: new Date(9), permits: 1 }]);
    expect(await locks.runOnce('job', 1, () => {})).toEqual({ ran: false, reason: 'done' });
  });

  test.for(['k', 'warm-up'])(
    'a write for %s that arrives after its release brings nothing back',
    async (key, context) => {
      const { proxy, locks } = await proxied(context, { timeoutMs: 1000 });
      const held = gate<ProxiedConnection>();
      proxy.onData = (direction, chunk, connection) => {
        if (direction !== 'request' || !isWrite(chunk.toString('latin1'))) return;
        proxy.onData = undefined;
        connection.hold();
        held.open(connection);
      };
      await context.expect(locks.tryAcquire(key)).rejects.toMatchObject({ code: 'STORE_UNAVAILABLE' });
      await locks.close();
      const late = await held.opened;
      const answered = gate();
      proxy.onData = (direction, _, connection) => direction === 'reply' && connection === late && answered.open();
      late.resume();
      await Promise.race([answered.opened, until(() => !proxy.connections.has(late))]);
      context.expect(await open(context).inspect(key)).toEqual({ holders: [], waiters: 0 });
    },
  );

  test('a process that stalls between its read and its write holds up nobody, and overwrites nobody', async (context) => {
    const { proxy, locks } = await proxied(context, { timeoutMs: 20_000 });
    const stalled = gate();
    proxy.onData = (direction, chunk) => {
      if (direction !== 'request' || !isWrite(chunk.toString('latin1'))) return;
      proxy.onData = undefined;
      proxy.blackHole();
      stalled.open();
    };
    const trying = Promise.all([locks.tryAcquire('warm-up'), locks.tryAcquire('new')]);
    await stalled.opened;
    await open(context).acquire(['warm-up', 'new']);
    proxy.heal();
    context.expect(await trying).toEqual([null, null]);
  });

  test.for([
    ['a mutex', {}],
    ['readers', { mode: 'read' }],
  ] as const)(
    'a distant process gets its turn while near ones keep changing the row of %s',
    async ([, kind], context) => {
      const { proxy, locks: distant } = await proxied(context, { timeoutMs: 10_000 });
      proxy.onData = (direction, _, connection) => {
        if (direction === 'reply') return;
        connection.hold();
        setTimeout(connection.resume, 40);
      };
      let busy = true;
      const near = times(3, async () => {
        for (const locks = open(context); busy; ) await locks.withLock('warm-up', () => {}, kind);
      });
      const lease = await distant.acquire('warm-up', { waitMs: 15_000 }).catch((error) => error);
      await lease.release?.();
      busy = false;
      await Promise.all(near);
      context.expect(lease).not.toBeInstanceOf(Error);
    },
  );

  test('connections that stay silent for ever are replaced', async (context) => {
    const { proxy, locks } = await proxied(context, { timeoutMs: 500 });
    for (const connection of proxy.connections) connection.hold();
    context.expect(await locks.withLock('k', () => 'in')).toBe('in');
  });

  test('a server crash keeps a lease that outlasts it, and ends one that does not before anyone enters', async (context) => {
    const { expect } = context;
    const [holder, successor] = [open(context), open(context)];
    const long = await holder.acquire('long', { leaseMs: 120_000 });
    const behindLong = successor.withLock('long', ({ fence }) => fence);
    await until(async () => (await holder.inspect('long')).waiters === 1);
    const short = await holder.acquire('short', { leaseMs: 1500 });
    const aborted = once(short.signal, 'abort');
    const behindShort = successor.withLock('short', ({ fence }) => ({ fence, aborted: short.signal.aborted }));

    await spec.server().kill();
    await aborted;
    expect(short.signal.reason).toBeInstanceOf(LockLostError);
    await expect(holder.tryAcquire('free')).rejects.toMatchObject({ code: 'STORE_UNAVAILABLE' });
    await spec.server().start();

    expect((await behindShort).aborted).toBe(true);
    expect((await behindShort).fence).toBeGreaterThan(short.fence);
    expect(await holder.withLock('free', () => 'recovered')).toBe('recovered');
    long.assertHeld();
    expect(await holder.inspect('long')).toMatchObject({ holders: { length: 1 }, waiters: 1 });
    await long.release();
    expect(await behindLong).toBeGreaterThan(long.fence);
  });

  return { open, proxied };
}
