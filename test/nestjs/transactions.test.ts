// needs: postgres
import { Inject, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { ClsPluginTransactional, Propagation, Transactional, TransactionHost } from '@nestjs-cls/transactional';
import { Invalidates, Locked, SINGLE_FLIGHT_LOCKS, SingleFlight, SingleFlightModule } from 'herdgate/nestjs';
import { ClsModule } from 'nestjs-cls';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { gate } from '../support/gate.js';
import { type PostgresServer, startPostgres } from '../support/postgres.js';

let postgres: PostgresServer;
beforeAll(async () => {
  postgres = await startPostgres();
  await postgres.query('CREATE TABLE prices (price int)');
});
afterAll(() => postgres?.stop());

/** An adapter of @nestjs-cls/transactional for a `pg` pool. */
const adapterFor = (connection) => ({
  connection,
  optionsFactory: (pool) => ({
    getFallbackInstance: () => pool,
    async wrapWithTransaction(_options, work, setClient) {
      const client = await pool.connect();
      try {
        await client.query('BEGIN');
        setClient(client);
        const result = await work();
        await client.query('COMMIT');
        return result;
      } catch (error) {
        await client.query('ROLLBACK');
        throw error;
      } finally {
        client.release();
      }
    },
  }),
});

class Prices {
  @Inject(TransactionHost) transactions;
  reads = 0;

  @SingleFlight()
  async find() {
    this.reads++;
    return (await this.transactions.tx.query('SELECT price FROM prices')).rows[0].price;
  }

  @Locked({ key: 'price' })
  @Invalidates({ methods: { find: () => [] } })
  async set(price) {
    await this.transactions.tx.query('UPDATE prices SET price = $1', [price]);
  }

  @Transactional()
  async atomically(work) {
    return work();
  }

  @Transactional(Propagation.Supports)
  async maybeAtomically(work) {
    return work();
  }
}

describe.each(['first', 'last'])('beside @nestjs-cls/transactional, imported %s', (place) => {
  async function start() {
    await postgres.query('TRUNCATE prices; INSERT INTO prices VALUES (1)');
    const plugins = [new ClsPluginTransactional({ adapter: adapterFor(postgres.pool()) })];
    const imports = [SingleFlightModule.forRoot(), ClsModule.forRoot({ global: true, plugins })];
    @Module({ imports: place === 'first' ? imports : imports.toReversed(), providers: [Prices] })
    class Root {}
    const app = await Test.createTestingModule({ imports: [Root] }).compile();
    onTestFinished(() => app.close());
    return { prices: app.get(Prices), locks: app.get(SINGLE_FLIGHT_LOCKS) };
  }

  test.each([
    ['commit', 2],
    ['rollback', 1],
  ])('a transaction sees its own write, and nobody else does before the %s', async (end, finalPrice) => {
    const { prices, locks } = await start();
    const [written, resume] = [gate(), gate()];
    expect(await prices.find()).toBe(1);
    const transaction = prices.atomically(async () => {
      await prices.set(2);
      written.open(await prices.find());
      await resume.opened;
      if (end === 'rollback') throw new Error('refused');
    });
    expect([await written.opened, await prices.find()]).toEqual([2, 1]);
    expect((await locks.inspect('price')).holders).toEqual([]);
    resume.open();
    await transaction.catch(() => {});
    expect(await prices.find()).toBe(finalPrice);
  });

  test('a propagation that opens no transaction keeps the cache', async () => {
    const { prices } = await start();
    await prices.maybeAtomically(() => prices.find());
    expect([await prices.find(), prices.reads]).toEqual([1, 1]);
  });
});
