import { setTimeout as sleep } from 'node:timers/promises';
import { ignore, StoreUnavailableError, UsageError } from '../../../base/errors.js';
import { backoffMs } from '../../lease/sleeper.js';
import { within } from '../within.js';
import { BatchRunner, type Edit, KEEP_MS, type Request } from './batch.js';
import type { Database, Fault, Session } from './database.js';
import { rowName } from './draft.js';

const MAX_BATCH = 256;
const HOLD_BACK_MS = 4;
const SWEEP_EVERY_MS = 10_000;
/** Above `MAX_BATCH`, so that sweeping outruns the making of rows. */
const SWEEP_ROWS = 1000;

/** Applies edits to the lock table in batches, on one borrowed connection at a time. */
export class LockTable {
  readonly #database: Database;
  readonly #timeoutMs: number;
  readonly #runner: BatchRunner;
  #requests: Request[] = [];
  #running = false;
  /** Takes the next connection that the pool gives, while a batch waits for one. */
  #take: ((session: Session) => void) | undefined;
  #sweepAt = 0;

  constructor(database: Database, timeoutMs: number, onHandOver: (message: string) => void) {
    this.#database = database;
    this.#timeoutMs = timeoutMs;
    this.#runner = new BatchRunner(onHandOver);
  }

  edit<T>(key: string, edit: Edit<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#requests.push({ name: rowName(key), edit, losses: 0, resolve, reject });
      if (!this.#running) this.#run();
    });
  }

  async #run(): Promise<void> {
    this.#running = true;
    while (this.#requests.length > 0) {
      let session: Session | undefined;
      let batch: Request[] = [];
      try {
        // Lets the callers that were just answered join this batch.
        await (this.#runner.heldBack ? sleep(backoffMs(0, HOLD_BACK_MS, HOLD_BACK_MS)) : new Promise(setImmediate));
        session = await this.#borrow();
        batch = this.#requests.splice(0, MAX_BATCH);
        this.#repeat(await this.#apply(session, batch));
      } catch (cause) {
        // It may be dead, or lead to a server that has become a replica.
        session?.destroy();
        const error = this.#explain(cause);
        for (const { reject } of [...batch, ...this.#requests.splice(0)]) reject(error);
        continue;
      }
      if (performance.now() < this.#sweepAt) session.release();
      else await this.#sweep(session);
    }
    this.#running = false;
  }

  /** A wait that timed out keeps its place in a busy pool's queue, and its connection serves a later batch. */
  async #borrow(): Promise<Session> {
    const borrowed = new Promise<Session>((resolve, reject) => {
      this.#take = resolve;
      this.#database.connect().then((session) => {
        if (this.#take) this.#take(session);
        else session.release();
        this.#take = undefined;
      }, reject);
    });
    try {
      return await this.#timed(borrowed, 'the pool gave no connection');
    } finally {
      this.#take = undefined;
    }
  }

  /** Returns the requests to repeat. */
  async #apply(session: Session, batch: Request[]): Promise<Request[]> {
    const unlessClash = (error: unknown): void => {
      if (this.#faultOf(error) !== 'clash') throw error;
    };
    const timed: Parameters<BatchRunner['run']>[0] = {
      reserve: (names, until) => this.#timed(session.reserve(names, until)),
      read: (names) => this.#timed(session.read(names)),
      write: (changes, before) => this.#timed(session.write(changes, before)),
    };
    try {
      await this.#runner.run(timed, batch);
    } catch (error) {
      // Creating it only now spares a user without that right, whose table exists.
      if (this.#faultOf(error) === 'no table') await this.#timed(session.createTable()).catch(unlessClash);
      else unlessClash(error);
    }
    return batch.filter(({ settled }) => !settled);
  }

  #repeat(requests: Request[]): void {
    const now = performance.now();
    const inTime = requests.filter((request) => {
      request.repeatedAt ??= now;
      if (now - request.repeatedAt < this.#timeoutMs) return true;
      request.reject(this.#explain(new Error(`others kept changing the lock's row for ${this.#timeoutMs} ms`)));
      return false;
    });
    this.#requests.unshift(...inTime);
  }

  /** Ends the session. A sweep that fails concerns no caller, and is made up for by the next. */
  async #sweep(session: Session): Promise<void> {
    const swept = await this.#timed(session.sweep(KEEP_MS, SWEEP_ROWS)).catch(ignore);
    if (swept !== SWEEP_ROWS) this.#sweepAt = performance.now() + SWEEP_EVERY_MS;
    if (swept === undefined) session.destroy();
    else session.release();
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
