import type { Clock } from '../../../base/clock.js';
import { ignore, StoreUnavailableError } from '../../../base/errors.js';
import type { Claim, JobRecord } from '../../store.js';
import type { ClaimData } from './format.js';

/** A claim of any process, as it was read. */
export interface FoundClaim extends ClaimData {
  remove(): Promise<unknown>;
}

/** A node in a lock's queue. */
export interface Entry {
  path: string;
  permits: number;
}

/** Where a claim stands in its queue. */
export interface Position {
  /** Oldest first. */
  ahead: Entry[];
  fence: bigint;
}

/** One claim's node. When `enqueue` or `stands` resolves, the session lives for its `leaseMs` from the call. */
export interface Ticket {
  /** Makes the node unless it is there, and reads the queue. */
  enqueue(): Promise<Position>;
  /** Wakes the claim when one of these nodes changes or goes, or has done so since `enqueue`. */
  watch(entries: Entry[]): void;
  unwatch(): void;
  stands(): Promise<boolean>;
  downgrade(): Promise<boolean>;
  writeJob(record: JobRecord, retainMs: number): Promise<boolean>;
  /** If this fails, the session's heartbeat removes the node later. */
  remove(): Promise<void>;
}

const IDLE_MS = 60_000;

/** A ZooKeeper session or an etcd lease: the nodes of many claims, which go together when its heartbeats stop. */
export abstract class Session {
  readonly claims = new Set<Claim>();
  /** The timeout that was asked for. The server may grant another. */
  readonly askedMs: number;
  /** How long one request or attempt to connect may take. */
  readonly patienceMs: number;
  protected readonly clock: Clock;
  usedAt: number;
  ended = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(askedMs: number, clock: Clock) {
    this.clock = clock;
    this.usedAt = clock.now();
    this.askedMs = askedMs;
    this.patienceMs = Math.min(Math.max(askedMs / 8, 1000), 4000);
    this.scheduleBeat(askedMs / 16);
  }

  /** The part of the granted timeout that a holder can count on. */
  abstract get leaseMs(): number;
  abstract ticket(claim: Claim): Ticket;
  /** Every claim under a lock's node name, oldest first. */
  abstract readQueue(name: string): Promise<FoundClaim[]>;
  /** The next node names of locks, in order, that begin with `start` and come after `after`. None at the end. */
  abstract lockNames(start: string, after: string | undefined): Promise<string[]>;
  abstract readJob(key: string): Promise<JobRecord | undefined>;
  protected abstract get beatMs(): number;
  /** Keeps the session alive, and removes nodes that no claim owns. */
  protected abstract beat(): Promise<void>;
  /** Ends the session on the server, in bounded time. */
  protected abstract dispose(): Promise<void>;

  /** Its claims learn of it before the server is told. Never rejects. */
  async end(cause: Error = new StoreUnavailableError('The session was closed')): Promise<void> {
    if (this.ended) return;
    this.ended = true;
    clearTimeout(this.#timer);
    for (const claim of this.claims) claim.lose(cause);
    await this.dispose().catch(ignore);
  }

  protected scheduleBeat(delayMs: number): void {
    clearTimeout(this.#timer);
    if (!this.ended) this.#timer = setTimeout(() => this.#tick(), Math.min(delayMs, IDLE_MS)).unref();
  }

  async #tick(): Promise<void> {
    const startedAt = this.clock.now();
    if (this.claims.size === 0 && startedAt - this.usedAt > IDLE_MS) return this.end();
    await this.beat().catch(ignore);
    this.scheduleBeat(Math.max(1, startedAt + this.beatMs - this.clock.now()));
  }
}
