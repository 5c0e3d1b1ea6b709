import type { CacheStats } from '../../events.js';
import type { Write } from '../../local/write-log.js';
import type { Claim, ClaimRequest, CommitTerms, Committed, Draft, Ending, ReadRequest, Store } from '../store.js';
import { Claims, type RedisLease } from './claims.js';
import { Commits } from './commits.js';
import { Connection, type RedisStoreParts } from './connection.js';
import { FleetSlots, SLOTS_ID } from './fleet-slots.js';
import { Reader } from './reader.js';
import { WriteSender } from './writer.js';

/** The shared tier, on Redis. */
export class RedisStore implements Store {
  readonly subscription: Connection;
  readonly fleet: FleetSlots | undefined;
  readonly #reader: Reader;
  readonly #claims: Claims;
  readonly #commits: Commits;
  readonly #sender: WriteSender;

  constructor(parts: RedisStoreParts) {
    const { listener, clock, maxFleetLoads, leaseMs } = parts;
    const onWake = (id: string): void => (id === SLOTS_ID ? this.fleet?.sync() : listener.onWake(id));
    const connection = new Connection({ ...parts, listener: { ...listener, onWake } });
    this.fleet = maxFleetLoads ? new FleetSlots(connection, clock, maxFleetLoads, leaseMs) : undefined;
    const isTrusted = (): boolean => this.isTrusted;
    this.subscription = connection;
    this.#reader = new Reader(connection, isTrusted);
    this.#claims = new Claims(connection, this.#reader, parts.leaseMs, isTrusted);
    this.#commits = new Commits(connection, this.#claims);
    this.#sender = new WriteSender(connection);
  }

  get isTrusted(): boolean {
    return this.#sender.unconfirmed === 0;
  }

  get isDown(): boolean {
    return this.subscription.link.isDown;
  }

  get isSlow(): boolean {
    return this.subscription.link.isSlow;
  }

  get state(): CacheStats['redis'] {
    const { link, subscriber, isLive } = this.subscription;
    return {
      commands: link.isDown ? 'down' : 'up',
      subscriber: subscriber === undefined ? 'idle' : isLive ? 'up' : 'down',
      unconfirmedWrites: this.#sender.unconfirmed,
    };
  }

  read(request: ReadRequest): void {
    this.#reader.post(request);
  }

  claim(request: ClaimRequest): Promise<Claim> {
    return this.#claims.claim(request);
  }

  renew(lease: RedisLease): Promise<boolean> {
    return this.#claims.renew(lease);
  }

  commit(lease: RedisLease, draft: Draft, terms: CommitTerms): Promise<Committed | 'refused' | 'unproven'> {
    return this.#commits.commit(lease, draft, terms);
  }

  release(lease: RedisLease, ending: Ending): Promise<boolean> {
    return this.subscription.unlessSlow(this.#claims.release(lease, ending));
  }

  reclaim(lease: RedisLease): Promise<boolean> {
    return this.#claims.reclaim(lease);
  }

  isLeased(id: string): Promise<boolean> {
    return this.#claims.isLeased(id);
  }

  invalidate(write: Write): Promise<void> {
    return this.#sender.invalidate(write);
  }

  set(write: Write, draft: Draft, isOvertaken: () => boolean): Promise<Committed | undefined> {
    this.subscription.listen();
    return this.#sender.set(write, draft, isOvertaken);
  }

  replayed(): Promise<void> {
    return this.#sender.replayed();
  }

  async ready(): Promise<void> {
    const connection = this.subscription;
    connection.listen();
    await connection.stamps.read([]);
    await connection.subscriber?.settled();
  }

  async close(askedAt: number): Promise<void> {
    const lost = await this.#sender.close(askedAt);
    await this.fleet?.close();
    this.subscription.close();
    if (lost > 0) this.subscription.reporter.writesLost(lost);
  }
}
