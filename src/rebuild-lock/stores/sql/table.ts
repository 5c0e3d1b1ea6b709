import { ignore, StoreUnavailableError, UsageError } from '../../../base/errors.js';
import type { Change, Database, Fault, Session } from './database.js';
import { Draft, rowName } from './draft.js';

/**
 * Changes a draft and gives the caller's answer. It is repeated on a fresh draft until its write is confirmed or it
 * changes nothing. `firstNow` is the clock of its first draft: times that count from it are the same in each repeat.
 */
export type Edit<T> = (draft: Draft, firstNow: number) => T;

interface Request {
  name: string;
  edit: Edit<unknown>;
  firstNow?: number;
  /** When it first had to be repeated, on this process's clock. */
  repeatedAt?: number;
  answer?: unknown;
  resolve(answer: unknown): void;
  reject(error: unknown): void;
}

const MAX_BATCH = 256;
/** How long a free lock's row stays. The database's clock can step back this far without a fence going back. */
const KEEP_MS = 60_000;
/** A row that was read as absent may be created this long after. Any later, another could have come and been swept. */
const CREATE_WITHIN_MS = KEEP_MS / 3;
const SWEEP_EVERY_MS = 10_000;
/** Above `MAX_BATCH`, so that sweeping outruns the making of rows. */
const SWEEP_ROWS = 1000;

/**
 * Applies edits to the lock table in batches, on one borrowed connection at a time: one statement reads the rows, and
 * one writes those whose version is still the same. The edits of the other rows join the next batch.
 */
export class LockTable {
  readonly #database: Database;
  readonly #timeoutMs: number;
  readonly #onHandOver: (message: string) => void;
  #requests: Request[] = [];
  #running = false;
  /** Takes the next connection that the pool gives, while a batch waits for one. */
  #take: ((session: Session) => void) | undefined;
  #sweepAt = 0;

  constructor(database: Database, timeoutMs: number, onHandOver: (message: string) => void) {
    this.#database = database;
    this.#timeoutMs = timeoutMs;
    this.#onHandOver = onHandOver;
  }

  edit<T>(key: string, edit: Edit<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#requests.push({ name: rowName(key), edit, resolve, reject });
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
        await new Promise(setImmediate);
        session = await this.#borrow();
        batch = this.#requests.splice(0, MAX_BATCH);
        this.#repeat(await this.#apply(session, batch).catch(this.#recovery(session, batch)));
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

  /** Answers what it can, and returns the requests to repeat. */
  async #apply(session: Session, batch: Request[]): Promise<Request[]> {
    const byName = new Map<string, Request[]>();
    for (const request of batch) byName.get(request.name)?.push(request) ?? byName.set(request.name, [request]);
    const names = [...byName.keys()].sort();
    const { micros, rows } = await this.#timed(session.read(names));
    const found = new Map(rows.map((row) => [row.name, row]));
    const answer = (name: string): void => {
      for (const request of byName.get(name) ?? []) request.resolve(request.answer);
      byName.delete(name);
    };

    const changes: Change[] = [];
    for (const name of names) {
      const requests = byName.get(name) as Request[];
      try {
        const draft = new Draft(name, found.get(name), micros);
        for (const request of requests) {
          request.firstNow ??= draft.now;
          request.answer = request.edit(draft, request.firstNow);
        }
        const change = draft.toChange();
        if (change) changes.push(change);
        else answer(name);
      } catch (error) {
        // A row that cannot be read fails its own lock only.
        for (const { reject } of requests) reject(error);
        byName.delete(name);
      }
    }
    if (changes.length === 0) return [];

    for (const { name, handOvers } of await this.#timed(session.write(changes, micros + CREATE_WITHIN_MS * 1000))) {
      answer(name);
      for (const message of handOvers) this.#onHandOver(message);
    }
    return [...byName.values()].flat();
  }

  /** Handles the failures after which a batch can simply be repeated. */
  #recovery(session: Session, batch: Request[]): (error: unknown) => Promise<Request[]> {
    const unlessClash = (error: unknown): void => {
      if (this.#faultOf(error) !== 'clash') throw error;
    };
    return async (error) => {
      // Creating it only now spares a user without that right, whose table exists.
      if (this.#faultOf(error) === 'no table') await this.#timed(session.createTable()).catch(unlessClash);
      else unlessClash(error);
      return batch;
    };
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
    return new Promise((resolve, reject) => {
      const giveUp = (): void => reject(new Error(`${what} within ${this.#timeoutMs} ms`));
      // After a blocked event loop the answer can be waiting in the socket, which is read before immediates run.
      const timer = setTimeout(() => setImmediate(giveUp), this.#timeoutMs).unref();
      pending.then(resolve, reject).finally(() => clearTimeout(timer));
    });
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
