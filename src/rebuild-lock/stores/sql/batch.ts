import type { Clock } from '../../../base/clock.js';
import type { Change, PooledConnection } from './database.js';
import { LockRow } from './lock-row.js';

/**
 * Changes a row and gives the caller's answer. It is repeated on a fresh read until its write is confirmed or it
 * changes nothing. `firstNow` is the clock of its first read: times that count from it are the same in each repeat.
 */
export type Edit<T> = (row: LockRow, firstNow: number) => T;

/** An edit of one row, from its call to its answer. */
export interface Request {
  name: string;
  edit: Edit<unknown>;
  firstNow?: number;
  answer?: unknown;
  /** An edit that was answered must not run again: its claim may have been released since. */
  settled?: boolean;
  /** How many of its writes were not confirmed. */
  losses: number;
  /** When it first had to be repeated, on this process's clock. */
  repeatedAt?: number;
  resolve(answer: unknown): void;
  reject(error: unknown): void;
}

/** How long a free lock's row stays. The database's clock can step back this far without a fence going back. */
export const KEEP_MS = 60_000;
/** A row that was read as absent may be created this long after. Any later, another could have come and been swept. */
const CREATE_WITHIN_MS = KEEP_MS / 3;
const LOSSES_BEFORE_RESERVING = 3;
const MIN_RESERVE_MS = 20;
/** The longest that a process which stalls can hold up a row. */
const MAX_RESERVE_MS = 1000;

/**
 * Runs batches: one statement reads the rows, and one writes those whose version is still the same.
 *
 * On a busy row, a process that is distant or slow would lose that race for ever. So after a few losses it reserves
 * the row, and the others hold back. Unlike a row lock, a reservation runs out by itself and blocks no statement.
 * Only fairness rests on it.
 */
export class BatchRunner {
  /** Whether the latest batch held back for another process. */
  heldBack = false;
  readonly #onHandOver: (message: string) => void;
  /** When a reservation made right after the latest batch should end. */
  #reserveUntil = 0;

  readonly #clock: Clock;

  constructor(clock: Clock, onHandOver: (message: string) => void) {
    this.#clock = clock;
    this.#onHandOver = onHandOver;
  }

  /** Settles the requests that it can. The others are to be repeated. */
  async run(connection: Pick<PooledConnection, 'reserve' | 'read' | 'write'>, batch: Request[]): Promise<void> {
    const open = new Map<string, Request[]>();
    for (const request of batch) open.get(request.name)?.push(request) ?? open.set(request.name, [request]);
    const settle = (name: string, how = (request: Request): void => request.resolve(request.answer)): void => {
      for (const request of open.get(name) ?? []) {
        request.settled = true;
        how(request);
      }
      open.delete(name);
    };
    const names = [...open.keys()].sort();
    const starved = batch.filter(({ losses }) => losses >= LOSSES_BEFORE_RESERVING).map(({ name }) => name);
    if (starved.length > 0) await connection.reserve(starved, this.#reserveUntil);

    const startedAt = this.#clock.now();
    const { micros, rows } = await connection.read(names);
    const found = new Map(rows.map((row) => [row.name, row]));
    const changes: Change[] = [];
    this.heldBack = false;
    for (const name of names) {
      const stored = found.get(name);
      const isReserved = stored !== undefined && stored.reservedUntil > micros;
      const isOurs = isReserved && stored.reservedUntil === this.#reserveUntil;
      try {
        const row = new LockRow(name, stored, micros);
        row.mustWrite = isOurs;
        for (const request of open.get(name) as Request[]) {
          request.firstNow ??= row.now;
          request.answer = request.edit(row, request.firstNow);
        }
        const change = row.toChange();
        if (!change) settle(name);
        else if (isReserved && !isOurs) this.heldBack = true;
        else changes.push(change);
      } catch (error) {
        // A row that cannot be read fails its own lock only.
        settle(name, ({ reject }) => reject(error));
      }
    }

    const written = changes.length > 0 ? await connection.write(changes, micros + CREATE_WITHIN_MS * 1000) : [];
    for (const { name, handOvers } of written) {
      settle(name);
      for (const message of handOvers) this.#onHandOver(message);
    }
    for (const { name } of changes) for (const request of open.get(name) ?? []) request.losses++;
    // A reservation has to last from this read to the next batch's write, which is up to four statements. This batch
    // has timed at least one, so five times its duration is enough.
    const reserveMs = Math.min(MIN_RESERVE_MS + (this.#clock.now() - startedAt) * 5, MAX_RESERVE_MS);
    this.#reserveUntil = micros + Math.round(reserveMs * 1000);
  }
}
