import type { Change, Session } from './database.js';
import { Draft } from './draft.js';

/**
 * Changes a draft and gives the caller's answer. It is repeated on a fresh draft until its write is confirmed or it
 * changes nothing. `firstNow` is the clock of its first draft: times that count from it are the same in each repeat.
 */
export type Edit<T> = (draft: Draft, firstNow: number) => T;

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

  constructor(onHandOver: (message: string) => void) {
    this.#onHandOver = onHandOver;
  }

  /** Settles the requests that it can. The others are to be repeated. */
  async run(session: Pick<Session, 'reserve' | 'read' | 'write'>, batch: Request[]): Promise<void> {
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
    if (starved.length > 0) await session.reserve(starved, this.#reserveUntil);

    const startedAt = performance.now();
    const { micros, rows } = await session.read(names);
    const found = new Map(rows.map((row) => [row.name, row]));
    const changes: Change[] = [];
    this.heldBack = false;
    for (const name of names) {
      const row = found.get(name);
      const isReserved = row !== undefined && row.reservedUntil > micros;
      const isOurs = isReserved && row.reservedUntil === this.#reserveUntil;
      try {
        const draft = new Draft(name, row, micros);
        draft.mustWrite = isOurs;
        for (const request of open.get(name) as Request[]) {
          request.firstNow ??= draft.now;
          request.answer = request.edit(draft, request.firstNow);
        }
        const change = draft.toChange();
        if (!change) settle(name);
        else if (isReserved && !isOurs) this.heldBack = true;
        else changes.push(change);
      } catch (error) {
        // A row that cannot be read fails its own lock only.
        settle(name, ({ reject }) => reject(error));
      }
    }

    const written = changes.length > 0 ? await session.write(changes, micros + CREATE_WITHIN_MS * 1000) : [];
    for (const { name, handOvers } of written) {
      settle(name);
      for (const message of handOvers) this.#onHandOver(message);
    }
    for (const { name } of changes) for (const request of open.get(name) ?? []) request.losses++;
    // From this read to the next batch's write there are four statements. A batch that held back has timed one.
    const reserveMs = Math.min(MIN_RESERVE_MS + (performance.now() - startedAt) * 5, MAX_RESERVE_MS);
    this.#reserveUntil = micros + Math.round(reserveMs * 1000);
  }
}
