import { createHash } from 'node:crypto';
import { UsageError } from '../../../base/errors.js';
import type { JobRecord } from '../../store.js';
import { ClaimQueue, type QueuedClaim } from '../claim-queue.js';
import type { Change, Row } from './database.js';

const FORMAT = 1;
const MAX_NAME = 255;
const HASH_LENGTH = 64;
/** How much of its key a shortened name keeps. */
const KEPT = MAX_NAME - HASH_LENGTH - 1;

interface State {
  format: number;
  claims: QueuedClaim[];
  /** For `list`: the whole key, percent-encoded, while a row with a shortened name has claims. */
  key?: string | undefined;
  job?: (JobRecord & { expiresAt: number }) | undefined;
}

const EMPTY = JSON.stringify({ format: FORMAT, claims: [] });

/** A primary key that fits every index and encoding. Only a shortened one has a space, so none can be mistaken. */
export function rowName(key: string): string {
  const name = encodeURI(key);
  if (name.length <= MAX_NAME) return name;
  return `${name.slice(0, KEPT)} ${createHash('sha256').update(key).digest('hex')}`;
}

/** The names from `from` and before `to` include those of all keys that start with `prefix`. Names are printable ASCII. */
export function nameRange(prefix: string): { from: string; to: string } {
  const from = encodeURI(prefix).slice(0, KEPT);
  return { from, to: `${from}\x7f` };
}

const isShortened = (name: string): boolean => name.includes(' ');

/** One lock's row between a read and the write that may follow it. */
export class LockRow {
  /** The database's clock at the read, in milliseconds. */
  readonly now: number;
  readonly queue: ClaimQueue;
  /** The claims that were live at the read, by token. */
  readonly found: Map<string, QueuedClaim>;
  job: State['job'];
  #wholeKey: string | undefined;
  /** Makes `toChange` give a new version even if the state is the same. */
  mustWrite = false;
  readonly #row: Row;
  #version: number;

  constructor(name: string, row: Row = { name, version: 0, state: EMPTY, reservedUntil: 0 }, micros: number) {
    const { format, claims, job, key }: State = JSON.parse(row.state);
    if (format !== FORMAT) {
      throw new UsageError('UNSUPPORTED', `The lock is stored in format ${format}. Upgrade herdgate`, { key: name });
    }
    this.now = Math.floor(micros / 1000);
    this.queue = new ClaimQueue(claims);
    this.found = new Map(claims.filter(({ expiresAt }) => expiresAt > this.now).map((entry) => [entry.token, entry]));
    this.job = job && job.expiresAt > this.now ? job : undefined;
    this.#row = row;
    this.#wholeKey = key;
    // With the clock in it, the version also grows past that of a row that was swept, or lost in a failover.
    this.#version = Math.max(row.version, micros);
  }

  /** The lock's key. A row with a shortened name knows it only if `rememberKey` was called. */
  get key(): string | undefined {
    const encoded = isShortened(this.#row.name) ? this.#wholeKey : this.#row.name;
    return encoded && decodeURI(encoded);
  }

  rememberKey(key: string): void {
    if (isShortened(this.#row.name)) this.#wholeKey = encodeURI(key);
  }

  nextVersion(): number {
    return ++this.#version;
  }

  /** What to write, or nothing if the row is already as it should be. */
  toChange(): Change | undefined {
    const claims = this.queue.toJSON();
    const key = claims.length > 0 ? this.#wholeKey : undefined;
    const state = JSON.stringify({ format: FORMAT, claims, job: this.job, key } satisfies State);
    if (state === this.#row.state && !this.mustWrite) return undefined;
    const version = this.nextVersion();
    // The row also stays until the clock has passed its version.
    const least = Math.max(Math.ceil(version / 1000), this.job?.expiresAt ?? 0);
    const expiresAt = claims.reduce((latest, claim) => Math.max(latest, claim.expiresAt), least);
    const handOvers = this.queue.takeAdmitted().map(({ token, fence, askedAt }) => `${token} ${fence} ${askedAt}`);
    return { name: this.#row.name, version, state, previous: this.#row.version, expiresAt, handOvers };
  }
}
