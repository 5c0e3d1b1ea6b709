import { setTimeout as sleep } from 'node:timers/promises';
import type { Clock } from '../../../base/clock.js';
import { ignore, StoreUnavailableError, UsageError } from '../../../base/errors.js';
import { backoffMs } from '../../../base/lease/sleeper.js';
import { within } from '../within.js';
import { BatchRunner, type Edit, KEEP_MS, type Request } from './batch.js';
import type { Database, Fault, PooledConnection, Snapshot } from './database.js';
import { rowName } from './lock-row.js';

const MAX_BATCH = 256;
const HOLD_BACK_MS = 4;
const SWEEP_EVERY_MS = 10_000;
/** Above `MAX_BATCH`, so that sweeping outruns the making of rows. */
const SWEEP_ROWS = 1000;
const NO_CONNECTION = 'the pool gave no connection';

/** Applies edits to the lock table in batches, on one borrowed connection at a time. */
export class LockTable {
  readonly #database: Database;
  readonly #clock: Clock;
  readonly #timeoutMs: number;
  readonly #runner: BatchRunner;
  #requests: Request[] = [];
  #running = false;
  /** Takes the next connection that the pool gives, while a batch waits for one. */
  #take: ((connection: PooledConnection) => void) | undefined;
  #sweepAt = 0;

  constructor(database: Database, clock: Clock, timeoutMs: number, onHandOver: (message: string) => void) {
    this.#database = database;
    this.#clock = clock;
    this.#timeoutMs = timeoutMs;
    this.#runner = new BatchRunner(clock, onHandOver);
  }

  edit<T>(key: string, edit: Edit<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#requests.push({ name: rowName(key), edit, losses: 0, resolve, reject });
      if (!this.#running) this.#run();
    });
  }

  /** Reads on a connection of its own, so that a long scan holds up no batch. */
  async readHeld(from: string, to: string, limit: number): Promise<Snapshot> {
    const connecting = this.#database.connect();
    try {
      const connection = await this.#timed(connecting, NO_CONNECTION);
      const snapshot = await this.#timed(connection.readHeld(from, to, limit));
      connection.release();
      return snapshot;
    } catch (cause) {
      connecting.then((connection) => connection.destroy(), ignore);
      if (this.#faultOf(cause) === 'no table') return { micros: 0, rows: [] };
      throw this.#explain(cause);
    }
  }

  async #run(): Promise<void> {
    this.#running = true;
    while (this.#requests.length > 0) {
      let connection: PooledConnection | undefined;
      let batch: Request[] = [];
      try {
        // Lets the callers that were just answered join this batch.
        await (this.#runner.heldBack ? sleep(backoffMs(0, HOLD_BACK_MS, HOLD_BACK_MS)) : new Promise(setImmediate));
        connection = await this.#borrow();
        batch = this.#requests.splice(0, MAX_BATCH);
        this.#repeat(await this.#apply(connection, batch));
      } catch (cause) {
        // It may be dead, or lead to a server that has become a replica.
        connection?.destroy();
        const error = this.#explain(cause);
        for (const { reject } of [...batch, ...this.#requests.splice(0)]) reject(error);
        continue;
      }
      if (this.#clock.now() < this.#sweepAt) connection.release();
      else await this.#sweep(connection);
    }
    this.#running = false;
  }

  /** A wait that timed out keeps its place in a busy pool's queue, and its connection serves a later batch. */
  async #borrow(): Promise<PooledConnection> {
    const borrowed = new Promise<PooledConnection>((resolve, reject) => {
      this.#take = resolve;
      this.#database.connect().then((connection) => {
        if (this.#take) this.#take(connection);
        else connection.release();
        this.#take = undefined;
      }, reject);
    });
    try {
      return await this.#timed(borrowed, NO_CONNECTION);
    } finally {
      this.#take = undefined;
    }
  }

  /** Returns the requests to repeat. */
  async #apply(connection: PooledConnection, batch: Request[]): Promise<Request[]> {
    const unlessClash = (error: unknown): void => {
      if (this.#faultOf(error) !== 'clash') throw error;
    };
    const timed: Parameters<BatchRunner['run']>[0] = {
      reserve: (names, until) => this.#timed(connection.reserve(names, until)),
      read: (names) => this.#timed(connection.read(names)),
      write: (changes, before) => this.#timed(connection.write(changes, before)),
    };
    try {
      await this.#runner.run(timed, batch);
    } catch (error) {
      // The table is created only when it is found missing, so that a user who may not create tables can use one.
      if (this.#faultOf(error) === 'no table') await this.#timed(connection.createTable()).catch(unlessClash);
      else unlessClash(error);
    }
    return batch.filter(({ settled }) => !settled);
  }

  #repeat(requests: Request[]): void {
    const now = this.#clock.now();
    const inTime = requests.filter((request) => {
      request.repeatedAt ??= now;
      if (now - request.repeatedAt < this.#timeoutMs) return true;
      request.reject(this.#explain(new Error(`others kept changing the lock's row for ${this.#timeoutMs} ms`)));
      return false;
    });
    this.#requests.unshift(...inTime);
  }

  /** Gives the connection back afterwards. A sweep that fails concerns no caller, and is made up for by the next. */
  async #sweep(connection: PooledConnection): Promise<void> {
    const swept = await this.#timed(connection.sweep(KEEP_MS, SWEEP_ROWS)).catch(ignore);
    if (swept !== SWEEP_ROWS) this.#sweepAt = this.#clock.now() + SWEEP_EVERY_MS;
    if (swept === undefined) connection.destroy();
    else connection.release();
  }

  #timed<T>(pending: Promise<T>, what = 'it did not answer'): Promise<T> {
    return within(this.#timeoutMs, what, pending);
  }

  #faultOf(error: unknown): Fault | undefined {
    return this.#database.faults[(error as { code: string }).code];
  }

  #explain(cause: unknown): Error {
    const { name } = this.#database;
    const { message, code } = cause as NodeJS.ErrnoException;
    if (this.#faultOf(cause) !== 'setup') {
      return new StoreUnavailableError(`${name} is unavailable: ${message || code}`, { cause });
    }
    const hint = "Check the pool's settings, and that the lock table exists and is open to its user";
    return new UsageError('INVALID_ARGUMENT', `${name} refused the lock store: ${message}. ${hint}`, { cause });
  }
}
