import { StoreUnavailableError } from '../base/errors.js';
import type { RedisDriver } from './driver.js';
import { unavailable } from './errors.js';
import { detectTopology, type Topology } from './topology.js';

/** No command goes out before this check: a ready client may be in the wrong database, or before many servers. */
export class ConnectionCheck {
  topology: Topology | undefined;
  readonly #driver: RedisDriver;
  /** The connection that has passed. */
  #passed: unknown;
  #running: { connection: unknown; result: Promise<void> } | undefined;

  constructor(driver: RedisDriver) {
    this.#driver = driver;
    this.topology = driver.nodes && 'slots';
  }

  get hasEverPassed(): boolean {
    return this.#passed !== undefined;
  }

  get hasPassed(): boolean {
    return this.#passed !== undefined && this.#passed === this.#driver.connection;
  }

  /**
   * Checks the client's connection, which must be ready. Rejects if Redis cannot be used, with the cause.
   * If the connection is lost meanwhile it resolves, and the next one has to be checked.
   */
  run(sampleKey: string): Promise<void> {
    const { connection } = this.#driver;
    if (this.#running !== undefined && this.#running.connection === connection) return this.#running.result;
    const result = this.#check(connection, sampleKey).finally(() => {
      if (this.#running?.result === result) this.#running = undefined;
    });
    this.#running = { connection, result };
    return result;
  }

  async #check(connection: unknown, sampleKey: string): Promise<void> {
    const driver = this.#driver;
    try {
      await driver.confirmDatabase();
      if (driver.connection !== connection) return;
      await this.#findTopology(sampleKey);
      if (driver.connection === connection) this.#passed = connection;
    } catch (error) {
      if (driver.connection !== connection) return;
      throw error instanceof StoreUnavailableError ? error : unavailable('Redis failed a command', error as Error);
    }
  }

  /** An address that led to one server may lead to several after a reconnect. Commands for shards work everywhere. */
  async #findTopology(sampleKey: string): Promise<void> {
    if (this.topology !== undefined && this.topology !== 'single') return;
    this.topology = await detectTopology(this.#driver, sampleKey).catch((error: Error) => {
      // A master that has become a replica takes no marker, but still serves reads.
      if (this.topology === 'single' && this.#driver.isReply(error)) return this.topology;
      throw error;
    });
  }
}
